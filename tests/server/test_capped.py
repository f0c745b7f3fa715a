"""The real limits, on a real server whose memory and processor time are capped.

Each load is tried at its limit and at ten times that, or at ten times what users usually bring.
"""

import select
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.server import heavy
from tests.server.heavy import compact, connect, head
from tests.server.support import finish, start
from tests.server.ui.support import body

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

BOB = {"x-user": "bob"}
RUNS = "/graphs/data/runs"
STALL_SECONDS = 8  # several times what an idle machine shows, and far below a freeze


@pytest.fixture
def server(tmp_path):
    with heavy.Capped(tmp_path) as server:
        yield server
        assert server.process.poll() is None
        assert "Traceback" not in server.log
        assert "ERROR" not in server.log


def serves_bob(server):
    given = {"input": {"text": "x" * 5_000_000}, "modes": "values", "stream": True}
    return server.client.post(RUNS, json=given, headers=BOB).text.endswith(": end\n\n")


@pytest.mark.parametrize(("size", "steps"), [(200_000, 900), (9_900_000, 25)])
def test_the_whole_history_of_large_states(server, size, steps):
    thread = finish(server.client, "growing", input={"text": "x" * size, "steps": steps})["thread"]
    url, query, seen = f"/threads/{thread}/history", {"limit": 1000}, []
    while True:
        response = server.client.get(url, params=query)
        assert len(response.content) < 16_100_000
        page = response.json()
        seen += [checkpoint["state"]["steps"] for checkpoint in page["checkpoints"]]
        if not page["more"]:
            break
        query["before"] = page["checkpoints"][-1]["checkpoint_id"]
    assert seen == list(range(steps + 1))
    assert server.megabytes() < 600


@pytest.mark.parametrize("count", [20, 200])
def test_unfinished_bodies(server, count):
    sent = head("POST", RUNS, "Content-Length: 10000000") + b" " * 9_900_000
    with ExitStack() as connections:
        for _ in range(count):
            with suppress(ConnectionError):
                connections.enter_context(connect(server.port, sent))
        assert serves_bob(server)
    assert server.megabytes() < 500


def test_slow_requests_are_closed_after_30_seconds(server):
    began = time.monotonic()
    starts = [b"GET /hea", head("POST", RUNS, "Content-Length: 100") + b"{"] * 200
    with ExitStack() as connections:
        sockets = [connections.enter_context(connect(server.port, sent)) for sent in starts]
        select.select(sockets[:1], [], [], 60)
        assert 29 < time.monotonic() - began < 45
        assert {raw.recv(12) for raw in sockets} == {b"HTTP/1.1 408"}


@pytest.mark.parametrize(
    ("url", "count"),
    [("stream", 25), ("stream", 250), ("stream?after=0", 250), ("history", 150)],
)
def test_readers_that_read_nothing(server, tmp_path, url, count):
    gate = tmp_path / "gate"
    given = {"text": "x" * 5_000_000, "steps": 9, "gate": str(gate)}
    run = start(server.client, "data", input=given, modes="values", thread="t")["run"]
    if url != "stream?after=0":
        gate.touch()
        server.client.get(f"/runs/{run}/stream")
    sent = head("GET", "/threads/t/history" if url == "history" else f"/runs/{run}/{url}")
    with ExitStack() as connections, server.health_checks() as waits:
        for _ in range(count):
            connections.enter_context(connect(server.port, sent))
        assert serves_bob(server)
        assert server.client.get("/threads/t").status_code == 200  # in turn, after all of them
    assert server.megabytes() < 750
    assert max(waits) < STALL_SECONDS


def test_metadata_at_its_limit_and_far_beyond(server):
    for size, status in (65_000, 200), (650_000, 422), (9_900_000, 422):
        given = {"input": {}, "metadata": {"a": "x" * size}}
        assert server.client.post(RUNS, json=given).status_code == status
    for _ in range(300):
        start(server.client, "data", input={}, metadata={"a": "x" * 65_000})
    page = server.client.get("/threads", params={"limit": 1000})
    assert (len(page.content) < 16_100_000, page.json()["more"]) == (True, True)


def run_on(**input):
    return RUNS, {"input": input, "stream": True}


def chat_of(protocol, count):
    messages = [(str(n), "user", "x") for n in range(count)]
    return f"/graphs/chat/{protocol}", body(protocol, "t", *messages)


BODIES = {
    "long key": lambda size: run_on(scores={"k" * (size // 2): [0] * (size // 4)}),
    "many keys": lambda size: run_on(scores={str(n): [] for n in range(size // 12)}),
    "models": lambda size: run_on(points=[{"x": 12345}] * (size // 12)),
    "empty lists": lambda size: run_on(anything=[[]] * (size // 10)),
    "huge numbers": lambda size: run_on(anything=[10**4000] * (size // 4002)),
    "pydantic": lambda size: run_on(report={"scores": {"k": [0] * (size // 2)}}),
    "ag-ui": lambda size: chat_of("ag-ui", size // 46),
    "ai-sdk": lambda size: chat_of("ai-sdk", size // 71),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_body_at_the_limit_costs_ten_times_a_tenth_of_it(server, name):
    costs = []
    for size in (990_000, 9_900_000):
        url, given = BODIES[name](size)
        content, before = compact(given), server.processor_seconds()
        with server.health_checks() as waits:
            assert server.client.post(url, content=content, timeout=300).status_code == 200
        costs.append(server.processor_seconds() - before)
        server.client.delete("/threads/t")
        assert max(waits) < STALL_SECONDS
    assert costs[1] < 30 * costs[0] + 1  # quadratic would be 100 times


def test_many_costly_bodies_at_once(server):
    content = compact({"input": {"anything": [[]] * 999_000}, "thread": "absent", "resume": {}})
    with ThreadPoolExecutor(15) as pool, server.health_checks() as waits:
        posts = [pool.submit(server.client.post, RUNS, content=content) for _ in range(15)]
        assert serves_bob(server)
        assert {post.result().status_code for post in posts} == {422}
    assert server.megabytes() < 1500
    assert max(waits) < STALL_SECONDS


@pytest.mark.parametrize(("count", "statuses"), [(999_000, {200, 429}), (3_000_000, {413})])
def test_many_users_send_a_body_full_of_objects_at_once(server, tmp_path, count, statuses):
    """The runs never end, so each that is taken keeps its state."""
    content = compact({"input": {"anything": [{}] * count, "gate": str(tmp_path / "gate")}})

    def post(user):
        return server.client.post(RUNS, content=content, headers={"x-user": user}, timeout=300)

    with ThreadPoolExecutor(16) as pool:
        assert {each.status_code for each in pool.map(post, map(str, range(16)))} == statuses
    assert serves_bob(server)
    assert server.megabytes() < 1800


@pytest.mark.parametrize("method", ["POST", "PATCH"])
def test_bodies_full_of_objects_leave_no_memory_behind(server, method):
    dense, peaks = {"anything": [{}] * 400_000}, []
    for number in range(12):
        if method == "POST":
            response = server.client.post(RUNS, json={"input": dense, "stream": True})
        else:
            finish(server.client, "data", input={}, thread=str(number))
            response = server.client.patch(f"/threads/{number}", json={"update": dense})
        assert response.status_code == 200
        peaks.append(server.megabytes())
    assert peaks[-1] - peaks[2] < 200  # each state that stayed would add about 50
