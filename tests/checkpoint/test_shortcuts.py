"""A lone run's commits take shortcuts, none of which may show."""

import sqlite3
import threading
from contextlib import closing

import anyio
import pytest

from stepstream import ThreadConflictError, open_store
from tests.engine.durable.graphs import count, loop
from tests.servers import query


def from_outside(where, statement):
    if where.startswith("postgresql://"):
        query(where, f"{statement} RETURNING 1")
        return
    with closing(sqlite3.connect(where)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize("change", ["owner = 'another'", "epoch = epoch + 1", "digest = 'other'"])
async def test_every_commit_notices_that_its_row_has_changed(where, change):
    async def tick(state):
        if state.n == 5:
            from_outside(where, f"UPDATE stepstream_threads SET {change}")
        return {"n": state.n + 1}

    async with open_store(where) as store:
        with pytest.raises(ThreadConflictError):
            await loop(tick, 10).compile(store=store).invoke({}, thread="t")
        assert [each.record.kind for each in await store.changes()] == ["input", *["step"] * 5]


async def test_a_commit_does_not_bring_back_a_row_that_is_gone(where):
    async def tick(state):
        if state.n == 5:
            from_outside(where, "DELETE FROM stepstream_threads")
        return {"n": state.n + 1}

    async with open_store(where) as store:
        with pytest.raises(ThreadConflictError):
            await loop(tick, 10).compile(store=store).invoke({}, thread="t")
        assert await store.threads() == []


async def test_another_stores_commits_do_not_disturb_a_run(where):
    async def tick(state):
        if state.n % 3 == 0:
            await anyio.to_thread.run_sync(lambda: other.sync.invoke({}, thread=f"t{state.n}"))
        return {"n": state.n + 1}

    async with open_store(where) as store, open_store(where) as rival:
        other = loop(count, 2).compile(store=rival)
        app = loop(tick, 10).compile(store=store)
        await app.invoke({}, thread="t")
        assert [past.state.n for past in await other.history("t")] == list(range(10, -1, -1))
        assert len(await store.threads()) == 5


@pytest.mark.parametrize("call", ["invoke", "get_state"])
async def test_a_caller_that_never_sleeps_lets_other_tasks_run(call):
    async def note_a_turn():
        turns.append(True)

    turns = []
    async with open_store(":memory:") as store, anyio.create_task_group() as group:
        app = loop(count, 1).compile(store=store)
        await app.invoke({}, thread="t")
        for expected in range(1, 6):
            group.start_soon(note_a_turn)
            for _ in range(500):
                await (app.invoke({}, thread="t") if call == "invoke" else app.get_state("t"))
                if len(turns) == expected:
                    break
            assert len(turns) == expected


async def test_a_store_that_is_closed_and_dropped_does_not_open_its_file_again(tmp_path):
    for number in range(30):
        path = tmp_path / f"{number}.db"
        async with open_store(path) as store:
            await store.threads()
        del store
        path.unlink()
    await anyio.sleep(0.05)
    assert list(tmp_path.iterdir()) == []


async def test_a_run_starts_after_a_deletion_that_was_asked_for_before_it(tmp_path):
    def stall(sql):
        is_stalled.set()
        go_on.wait(10)

    async def resume():
        await anyio.sleep(0.02)
        go_on.set()

    is_stalled, go_on = threading.Event(), threading.Event()
    async with open_store(tmp_path / "runs.db") as store, anyio.create_task_group() as group:
        app = loop(count, 1).compile(store=store)
        await app.invoke({"log": ["old"]}, thread="t")
        group.start_soon(store.read, stall)
        await anyio.to_thread.run_sync(is_stalled.wait)
        with anyio.move_on_after(0.01):
            await store.delete("t")
        group.start_soon(resume)
        assert (await app.invoke({"log": ["new"]}, thread="t")).state.log == ["new"]
