"""Pages and metadata have limits in bytes, and nothing that is stored goes out of reach."""

import tracemalloc

import pytest

from stepstream import GraphError, open_store
from stepstream.checkpoint.sql import history, search
from stepstream.runs import InputError
from stepstream.server import create_app
from stepstream.server.http import limits
from tests.server import heavy
from tests.server.support import calling, finish, serving
from tests.servers import postgres_url as postgres_url

LIMIT = 64 * 1024


@pytest.fixture(scope="module")
def app():
    return create_app(heavy.ALL, store=":memory:")


@pytest.fixture(scope="module")
def client(app):
    with serving(app) as client:
        yield client


@pytest.fixture(params=["sqlite", "postgres"])
def location(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else ":memory:"


def pages(client, url, name, parameter, key, **query):
    while True:
        page = client.get(url, params=query).json()
        yield page[name]
        if not page["more"]:
            return
        query[parameter] = page[name][-1][key]


@pytest.mark.parametrize(
    ("page_bytes", "limit", "lengths"),
    [(35_000, 20, [3, 3, 1]), (100, 20, [1] * 7), (10**6, 7, [7]), (10**6, 6, [6, 1])],
)
def test_every_checkpoint_is_reached_a_page_at_a_time(
    client, monkeypatch, page_bytes, limit, lengths
):
    monkeypatch.setattr(limits, "PAGE_BYTES", page_bytes)
    thread = finish(client, "data", input={"text": "x" * 10_000, "steps": 6})["thread"]
    url = f"/threads/{thread}/history"
    found = list(pages(client, url, "checkpoints", "before", "checkpoint_id", limit=limit))
    assert list(map(len, found)) == lengths
    assert [each["state"]["steps"] for page in found for each in page] == list(range(7))


def test_pages_of_threads_and_of_runs_are_limited_too(client, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_BYTES", 25_000)
    text = "x" * 10_000
    made = [finish(client, "growing", input={}, metadata={"a": text})["thread"] for _ in range(3)]
    found = list(pages(client, "/threads", "threads", "after", "cursor", graph="growing"))
    assert [[each["thread"] for each in page] for page in found] == [made[:0:-1], made[:1]]

    asked = {"input": {"text": text}, "thread": "asked", "abandon": True}
    runs = [finish(client, "asking", **asked)["run"] for _ in range(3)]
    page = client.get("/threads/asked/runs").json()
    assert ([each["run"] for each in page["runs"]], page["more"]) == (runs[:0:-1], True)
    page = client.get("/threads/asked/runs", params={"after": page["cursor"]}).json()
    assert [each["run"] for each in page["runs"]] == runs[:1]
    assert (page["more"], page["cursor"]) == (False, None)


@pytest.mark.parametrize("is_clock_stuck", [False, True])
async def test_every_run_is_reached_once_while_runs_start_and_expire(location, is_clock_stuck):
    app = create_app({"data": heavy.data}, store=location)

    async def run():
        started = await app.runs.start("data", {}, thread="t")
        return (await app.runs.wait(started.run)).run

    async def execute(statement, *parameters):
        await app.runs.store.write(lambda sql: sql.run(statement, *parameters))

    async with calling(app) as client:
        made = [await run() for _ in range(5)]
        if is_clock_stuck:
            await execute("UPDATE stepstream_runs SET created = 1000")
        listed, query = [], {"limit": 2}
        for _ in range(3):
            page = (await client.get("/threads/t/runs", params=query)).json()
            listed += [each["run"] for each in page["runs"]]
            query["after"] = page["cursor"]
            await run()
            await execute("DELETE FROM stepstream_runs WHERE id = ?", listed[-1])
        assert not page["more"]
        assert listed == (sorted(made) if is_clock_stuck else made)[::-1]
        refusal = (await client.get("/threads/t/runs?after=nan_x")).json()
        assert (refusal["status"], "`cursor`" in refusal["message"]) == (422, True)


async def test_a_history_of_large_states_is_read_with_few_of_them_in_memory(monkeypatch):
    size, steps = 1_000_000, 150
    monkeypatch.setattr(history, "_PAGE_BYTES", 4 * size)
    async with open_store(":memory:") as store:
        graph = heavy.growing.with_store(store)
        await graph.invoke({"text": "x" * size, "steps": steps}, thread="t")
        tracemalloc.start()
        try:
            lengths = [len(past.state.text) - size async for past in graph.history("t")]
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert lengths == list(reversed(range(steps + 1)))
    assert peak < 30 * size


async def test_metadata_is_limited_as_a_whole_and_a_refusal_changes_nothing(store):
    graph = heavy.data.with_store(store)
    full = {"a": "é" * ((LIMIT - len('{"a":""}')) // 2)}
    with pytest.raises(GraphError, match="65,538 bytes of JSON, and the limit is 65,536"):
        await graph.invoke({}, thread="t", metadata={"a": full["a"] + "é"})
    assert await store.info("t") is None
    await graph.invoke({}, thread="t", metadata=full)
    before = await store.info("t")
    with pytest.raises(GraphError, match="limit is 65,536"):
        await graph.invoke({}, thread="t", metadata={"b": 1})
    assert await store.info("t") == before
    await graph.invoke({}, thread="t", metadata={"a": None, "b": 1})
    assert (await store.info("t")).metadata == {"a": None, "b": 1}


@pytest.mark.parametrize("if_busy", ["reject", "wait"])
def test_a_run_with_too_much_metadata_is_refused_before_it_is_accepted(client, if_busy):
    thread = finish(client, "data", input={}, metadata={"a": "x" * 40_000})["thread"]
    for size in (40_000, 1_000_000):
        body = {"input": {}, "thread": thread, "if_busy": if_busy, "metadata": {"b": "x" * size}}
        refusal = client.post("/graphs/data/runs", json=body).json()
        assert (refusal["status"], "metadata" in refusal["message"]) == (422, True)
    assert len(client.get(f"/threads/{thread}/runs").json()["runs"]) == 1


async def test_a_thread_stored_with_more_metadata_still_runs_but_cannot_grow(store, monkeypatch):
    app, large = create_app({"data": heavy.data}, store=store), {"old": "x" * 1_000_000}
    with monkeypatch.context() as unlimited:
        unlimited.setattr(search, "MAX_METADATA_BYTES", 10**9)
        await app.runs.graph("data").invoke({}, thread="t", metadata=large)
    async with app.lifespan():
        labels = {"graph": "data", "turn": 2}
        run = await app.runs.start("data", {}, thread="t", metadata=labels)
        assert (await app.runs.wait(run.run)).status == "completed"
        assert (await store.info(await store.fork("t"))).metadata == large | labels
        with pytest.raises(InputError, match="metadata"):
            await app.runs.start("data", {}, thread="t", metadata={"more": "x" * 60_000})
