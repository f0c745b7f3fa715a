"""A commit of one record is stored by one statement, which must do all that a transaction does."""

import subprocess

import pytest

from stepstream import START, StateGraph, ThreadConflictError, open_store
from tests.checkpoint.postgres.kit import Notes, notebook, notes_of, noting, write
from tests.engine.durable.graphs import count, loop

ROW = (
    "SELECT position, status, reason, metadata, owner, copied, floor, backlog, snapshot_size, "
    "format, updated > created FROM stepstream_threads WHERE thread = ?"
)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own thread does the work


def watch_appends(store):
    """A list that gets the database's answer to each offer of appends."""
    database, answers = store.queue.database, []
    append = database.append
    database.append = lambda appends: answers.append(append(appends)) or answers[-1]
    return answers


async def rows_after_each_run(store, thread):
    app, rows = loop(count, 150).compile(store=store, max_steps=200), []
    for given, options in [
        ({}, {"steps": 3}),
        (None, {"steps": 100}),
        (None, {"durability": "async", "steps": 5}),
        ({"n": 149}, {"metadata": {"user": "ada"}}),
        ({"n": 149}, {}),
    ]:
        await app.invoke(given, thread=thread, **options)
        rows += await store.read(lambda sql: sql.run(ROW, thread))
    return rows


async def test_appends_leave_the_row_that_transactions_do(where):
    async with open_store(where) as store:
        await write(store, "first")
        answers = watch_appends(store)
        appended = await rows_after_each_run(store, "a")
        assert answers.count(True) > 100
        store.queue.database.append = lambda appends: False
        assert appended == await rows_after_each_run(store, "b")


@pytest.mark.parametrize("exists", [False, True], ids=["new", "stored"])
async def test_a_first_commit_is_refused_if_another_store_came_first(where, exists):
    async def route(state):
        await write(rival, "t", "theirs")
        return "node"

    graph = StateGraph(Notes).add_node("node", noting("ours"))
    graph.add_conditional_edges(START, route, ["node"])
    async with open_store(where) as store, open_store(where) as rival:
        before = await write(store, "t" if exists else "other")
        rival.queue.database.identity = object()  # as if it were another process
        answers = watch_appends(store)
        with pytest.raises(ThreadConflictError):
            await graph.compile(store=store).invoke({}, thread="t")
        assert answers == [False]
        assert await notes_of(store, "t") == [*(before if exists else []), "theirs", "seen"]


async def test_a_claim_that_an_append_takes_keeps_other_stores_out(where):
    async def intrude(state):
        assert (await rival.info("t")).running
        with pytest.raises(ThreadConflictError):
            await write(rival, "t")

    async with open_store(where) as store, open_store(where) as rival:
        await write(store, "t")
        rival.queue.database.identity = object()
        answers = watch_appends(store)
        await notebook(store, intrude).invoke({}, thread="t")
        assert answers == [True, True]
        assert not (await rival.info("t")).running


async def test_a_wal_that_was_grown_ahead_is_recovered_whole(tmp_path):
    (live := tmp_path / "live").mkdir()
    async with open_store(live / "runs.db") as store:
        await loop(count, 14).compile(store=store).invoke({}, thread="t")
        # By another process, as closing a file here would drop this one's locks.
        subprocess.run(["cp", live / "runs.db", live / "runs.db-wal", tmp_path], check=True)
    assert (tmp_path / "runs.db-wal").read_bytes().endswith(bytes(64 * 1024))
    async with open_store(tmp_path / "runs.db") as store:
        assert (await loop(count, 14).compile(store=store).get_state("t")).state.n == 14
