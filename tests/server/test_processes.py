"""Real server processes: killed, told to stop, and started again."""

import os
import random
import signal
import socket
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import islice
from pathlib import Path

import httpx
import pytest

from tests.runs.kit import check_seqs
from tests.server import graphs
from tests.server.support import ROOT, Process, finish, frames, parts, start, until

pytestmark = pytest.mark.slow

ECHO = "tests.server.graphs:echo"


class Hosted(Process):
    command = (sys.executable, "-m", "tests.server.hosts")


def test_a_client_that_drops_and_rejoins_through_sigkills_sees_each_part_once(tmp_path):
    chance, gate, seen = random.Random(5), tmp_path / "gate", []
    kills = {2, 5}  # in these rounds a writer is held halfway through its message
    for round in set(range(graphs.ROUNDS)) - kills:
        Path(f"{gate}-{round}").touch()

    def read(count):
        """Join, and drop after `count` parts. Returns False once the run has no more."""
        headers = {"last-event-id": str(seen[-1]["seq"])} if seen else {}
        with server.client.stream("GET", url, headers=headers) as response:
            for part in islice(parts(response), count):
                seen.append(part)
                round = next((r for r in kills if is_held(part, r)), None)
                if round is not None:
                    kills.remove(round)
                    server.stop(signal.SIGKILL)
                    Path(f"{gate}-{round}").touch()
                    server.start()
                    break
            return response.status_code != 204

    def is_held(part, round):
        return part["type"] == "messages" and (
            (part["data"]["message_id"], part["data"]["text"])
            == (f"{round}.{graphs.WRITERS - 1}", f"{graphs.WORDS // 2} ")
        )

    with Process("tests.server.graphs:book", "--store", tmp_path / "runs.db") as server:
        body = {"input": {"gate": str(gate)}, "modes": ["messages", "updates", "values"]}
        run = start(server.client, "book", **body)["run"]
        url = f"/runs/{run}/stream"
        while read(chance.randint(1, 12)):
            pass
        journal = list(parts(server.client.get(url)))
        result = server.client.get(f"/runs/{run}").json()

    pages = [f"{r}.{w}" for r in range(graphs.ROUNDS) for w in range(graphs.WRITERS)]
    assert (kills, result["status"], result["state"]["pages"]) == (set(), "completed", pages)
    check_seqs(seen)
    assert [part for part in seen if part in journal] == journal
    assert all(part["type"] == "messages" for part in seen if part not in journal)
    updates = [part for part in seen if part["type"] == "updates"]
    assert Counter(part["node"] for part in updates if part["namespace"]) == {"write": len(pages)}
    assert len({part["task"] for part in updates}) == len(updates) == 2 * len(pages) + graphs.ROUNDS
    shown, chunks = defaultdict(str), [part["data"] for part in seen if part["type"] == "messages"]
    for chunk in chunks:
        id = chunk["message_id"]
        shown[id] = "" if chunk["kind"] == "discard" else shown[id] + chunk["text"]
    assert shown == dict.fromkeys(pages, "".join(f"{word} " for word in range(graphs.WORDS)))
    assert {"2.2", "5.2"} <= {chunk["message_id"] for chunk in chunks if chunk["kind"] == "discard"}


def is_stopping(server, root):
    try:
        return server.client.get(f"{root}/health").status_code == 503
    except httpx.TransportError:
        return True


@pytest.mark.parametrize("host", ["serve", "uvicorn"])
def test_sigterm_pauses_at_the_barrier_and_the_next_start_continues(tmp_path, host):
    gate, store = tmp_path / "gate", tmp_path / "runs.db"
    server, root = (
        (Process(ECHO, "--store", store), "") if host == "serve" else (Hosted(host, store), "/api")
    )
    with server:
        body = {"input": {"gate": str(gate)}, "modes": ["messages", "updates"]}
        run = server.client.post(f"{root}/graphs/echo/runs", json=body).json()["run"]
        url = f"{root}/runs/{run}/stream"
        with server.client.stream("GET", url) as response:
            stream = frames(response)
            next(stream)
            server.process.terminate()
            until(lambda: is_stopping(server, root))
            gate.touch()
            said, last = stream
        assert '"node":"say"' in said
        assert last == ": rejoin"
        assert server.process.wait(60) == (0 if host == "serve" else -signal.SIGTERM)
        assert "Traceback" not in server.log

        server.start()
        rest = parts(server.client.get(url, headers={"last-event-id": "1"}))
        assert [(part["seq"], part["node"]) for part in rest] == [(2, "sign")]


def test_hypercorns_trio_worker_serves_and_hands_over(tmp_path):
    gate = tmp_path / "gate"
    with Hosted("hypercorn", tmp_path / "runs.db") as server:
        client = server.client
        client.base_url = f"{server.url}/api"
        assert finish(client, "echo", input={}, thread="a/b")["status"] == "completed"
        assert client.get("/threads/a%2Fb").json()["thread"] == "a/b"
        run = start(client, "echo", input={"gate": str(gate)}, modes=["messages", "updates"])["run"]
        with client.stream("GET", f"/runs/{run}/stream") as response:
            assert next(parts(response))["type"] == "messages"
        server.process.terminate()
        gate.touch()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.log
        server.start()
        nodes = [part["node"] for part in parts(client.get(f"/runs/{run}/stream"))]
        assert nodes == ["say", "say", "sign"]


def test_serve_takes_its_options_and_does_not_wait_past_the_grace(tmp_path):
    module, origin = graphs.__name__, "https://app.example"
    options = ["--auth", f"{module}:user_in_header", "--context", f"{module}:greeting"]
    options += ["--grace", "0", "--allow-origin", origin]
    env = os.environ | {"STEPSTREAM_TOKEN": "sesame", "PYTHONPATH": str(ROOT)}
    with Process(ECHO, f"{module}:ask", *options, env=env, cwd=tmp_path) as server:
        client = server.client
        assert client.get("/graphs", headers={"x-user": "ada"}).status_code == 401
        client.headers = {"x-user": "ada", "authorization": "Bearer sesame", "origin": origin}
        listed = client.get("/graphs")
        assert [graph["name"] for graph in listed.json()["graphs"]] == ["echo", "ask"]
        assert listed.headers["access-control-allow-origin"] == origin
        run = finish(client, "echo", input={}, thread="t")
        assert run["state"]["log"][-1] == "signed ada on t for None"
        start(client, "echo", input={"gate": str(tmp_path / "never")})
        assert server.stop(signal.SIGINT) == 0
    assert [path.name for path in tmp_path.iterdir()] == ["stepstream.db"]


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        (["--host", "0.0.0.0"], 2, "STEPSTREAM_TOKEN"),
        ([ECHO], 2, "Two graphs are named 'echo'"),
        (["--store", "tests", "--port", "0"], 1, "is a folder"),
        (["--store", ":memory:", "--port", "{taken}"], 1, "Cannot listen"),
    ],
)
def test_serve_refuses_to_start(arguments, status, told):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        given = [argument.format(taken=taken.getsockname()[1]) for argument in arguments]
        command = [*Process.command, ECHO, *given]
        ended = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=60)
    assert (ended.returncode, "Traceback" in ended.stderr) == (status, False)
    assert told in ended.stderr
