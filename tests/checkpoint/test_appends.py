"""A commit of one record is stored by one statement, which must do all that a transaction does."""

import subprocess
from typing import Annotated, TypedDict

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


@pytest.mark.parametrize("change", ["written", "deleted", "replaced", "pruned"])
async def test_a_run_that_assumed_its_cached_thread_follows_what_is_stored(where, change):
    async def note(state):
        seen.append(list(state.notes))

    seen = []
    async with open_store(where) as store, open_store(where) as rival:
        app = notebook(store, note)
        await app.invoke({"notes": ["a"]}, thread="t", metadata={"user": "ada"})
        if change in ("deleted", "replaced"):
            await rival.delete("t")
        if change in ("written", "replaced"):
            await write(rival, "t", "b")
        if change == "pruned":
            await rival.prune("t")
        expected = {"written": ["a", "b", "seen"], "replaced": ["b", "seen"], "pruned": ["a"]}
        stream = app.stream({"notes": ["c"]}, modes="checkpoints", thread="t", metadata={"day": 2})
        kinds = [part.data.kind async for part in stream]
        assert kinds == ["metadata", "input", "step"]
        assert seen[1:] == [[*expected.get(change, []), "c"]] == [await notes_of(rival, "t")]
        user = {} if change in ("deleted", "replaced") else {"user": "ada"}
        assert (await rival.info("t")).metadata == {**user, "day": 2}


async def test_a_cached_thread_is_not_read_and_yet_is_refused_while_another_runs_it(where):
    async def intrude(state):
        with pytest.raises(ThreadConflictError, match="in use"):
            await app.invoke({"notes": ["c"]}, thread="t")

    async with open_store(where) as store, open_store(where) as rival:
        app = notebook(store)
        await app.invoke({}, thread="t")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store.queue.database, "transact", None)
            await app.invoke({}, thread="t")
        rival.queue.database.identity = object()
        await notebook(rival, intrude).invoke({}, thread="t")
        assert (await app.invoke({}, thread="t")).state.notes == ["seen"] * 3


async def test_a_users_reducer_is_never_given_a_state_that_is_out_of_date(where):
    def add(old, new):
        calls.append([*old, *new])
        return [*old, *new]

    class State(TypedDict):
        notes: Annotated[list[str], add]

    calls = []
    graph = StateGraph(State).add_node("node", lambda state: None).add_edge(START, "node")
    async with open_store(where) as store, open_store(where) as rival:
        app = graph.compile(store=store)
        await app.invoke({"notes": ["a"]}, thread="t")
        await write(rival, "t", "b")
        calls.clear()
        await app.invoke({"notes": ["c"]}, thread="t")
    assert calls == [["a", "b", "seen", "c"]]


async def test_a_wal_that_was_grown_ahead_is_recovered_whole(tmp_path):
    (live := tmp_path / "live").mkdir()
    async with open_store(live / "runs.db") as store:
        await loop(count, 14).compile(store=store).invoke({}, thread="t")
        # By another process, as closing a file here would drop this one's locks.
        subprocess.run(["cp", live / "runs.db", live / "runs.db-wal", tmp_path], check=True)
    assert (tmp_path / "runs.db-wal").read_bytes().endswith(bytes(64 * 1024))
    async with open_store(tmp_path / "runs.db") as store:
        assert (await loop(count, 14).compile(store=store).get_state("t")).state.n == 14
