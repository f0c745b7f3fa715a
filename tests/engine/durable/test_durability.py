"""When a step is stored, under each durability."""

import sqlite3
from contextlib import closing

import anyio
import pytest

from stepstream import GraphError
from tests.engine.durable.graphs import (
    Boom,
    answering,
    as_node,
    count,
    line,
    logs,
    loop,
    side_by_side,
)

DURABILITIES = ["sync", "async", "exit"]


@pytest.fixture
def on_disk(tmp_path):
    """The kinds of the records that another process could read right now."""

    def read():
        with closing(sqlite3.connect(tmp_path / "runs.db")) as database:
            rows = database.execute("SELECT kind FROM stepstream_log ORDER BY position")
            return [kind for (kind,) in rows]

    return read


def watching(on_disk, seen):
    async def tick(state):
        seen.append(len(on_disk()) - 1)  # not counting the input
        return {"n": state.n + 1}

    return tick


async def test_by_default_a_step_starts_once_the_one_before_is_stored(store, on_disk):
    seen = []
    await loop(watching(on_disk, seen), 5).compile(store=store).invoke({})
    assert seen == [0, 1, 2, 3, 4]


async def test_a_subgraphs_step_starts_once_the_one_before_is_stored(store, on_disk):
    seen = []
    await line(child=as_node(loop(watching(on_disk, seen), 3))).compile(store=store).invoke({})
    assert seen == [1, 2, 3]


async def test_no_part_tells_of_a_step_that_is_not_yet_stored(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.db", isolation_level=None)) as other:

        async def block_the_store(state, rt):
            other.execute("BEGIN IMMEDIATE")
            await rt.emit("blocked")

        app = line(block=block_the_store).compile(store=store)
        async with app.stream({}, modes=["custom", "updates", "values", "checkpoints"]) as parts:
            while (await anext(parts)).type != "custom":
                pass
            with anyio.move_on_after(0.05) as waited:
                await anext(parts)
            other.execute("ROLLBACK")
            assert waited.cancelled_caught
            assert {part.type async for part in parts} == {"updates", "values", "checkpoints"}


async def test_a_parallel_task_is_stored_and_shown_before_its_step_ends(store, on_disk):
    shown = anyio.Event()

    async def slow(state):
        await shown.wait()

    app = side_by_side(fast=logs("fast"), slow=slow).compile(store=store)
    async with app.stream({}) as parts:
        assert (await anext(parts)).node == "fast"
        assert on_disk() == ["input", "result"]
        shown.set()


async def test_async_runs_ahead_of_a_stalled_store_but_only_so_far(store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "runs.db", isolation_level=None)) as other:
        ran = []

        async def tick(state):
            if not ran:
                other.execute("BEGIN IMMEDIATE")
            ran.append(state.n)
            return {"n": state.n + 1}

        app = loop(tick, 200).compile(store=store)
        async with app.stream({}, thread="t", durability="async", buffer=500) as parts:
            for _ in range(10):
                await anext(parts)
            await anyio.sleep(0.05)
            ahead = len(ran)
            other.execute("ROLLBACK")
            async for _ in parts:
                pass
    assert 10 <= ahead <= 33
    assert (await app.get_state("t")).state.n == 200


async def test_exit_stores_only_the_input_until_the_run_stops(store, on_disk):
    seen = []
    await loop(watching(on_disk, seen), 3).compile(store=store).invoke({}, durability="exit")
    assert seen == [0, 0, 0]
    assert on_disk() == ["input", "step", "step", "step"]


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_a_pause_is_stored_before_the_run_returns(store, on_disk, durability):
    await loop(count, 9).compile(store=store).invoke({}, steps=2, durability=durability)
    assert on_disk() == ["input", "step", "step"]


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_the_steps_before_an_error_are_stored(store, on_disk, durability):
    app = line(a=logs("a"), b=logs("b", fails=1)).compile(store=store)
    with pytest.raises(Boom):
        await app.invoke({}, durability=durability)
    assert on_disk() == ["input", "step", "failure"]


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_the_steps_before_a_cancel_are_stored(store, on_disk, durability):
    async def cancel(state):
        scope.cancel()
        await anyio.sleep_forever()

    app = line(a=logs("a"), cancel=cancel).compile(store=store)
    with anyio.CancelScope() as scope:
        await app.invoke({}, durability=durability)
    assert on_disk() == ["input", "step"]


@pytest.mark.parametrize("durability", DURABILITIES)
async def test_answers_and_once_results_are_stored_at_once(store, on_disk, durability):
    latest = []

    async def pay(state, rt):
        await rt.interrupt("sure")
        latest.append(on_disk()[-1])
        await rt.once("pay", str)
        latest.append(on_disk()[-1])

    app = line(pay=pay).compile(store=store)
    waiting = await app.invoke({}, thread="t", durability=durability)
    await app.invoke(answering(waiting, sure=True), thread="t", durability=durability)
    assert latest == ["answer", "once"]


async def test_a_misspelt_durability_is_refused(store):
    with pytest.raises(GraphError, match="Did you mean 'async'"):
        await loop(count, 1).compile(store=store).invoke({}, durability="asinc")
