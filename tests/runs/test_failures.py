"""Stores that fail, processes that are killed, and processes that race for one run."""

import random
import subprocess
import sys
from functools import partial

import anyio
import pytest

from stepstream import START, StateGraph, StoreError, ThreadConflictError, open_store
from stepstream.checkpoint.backends.sqlite import SqliteDatabase
from stepstream.checkpoint.store import Store
from stepstream.runs import NotFoundError, Runs
from tests import ROOT

from .kit import (
    Script,
    check_chorus,
    checked,
    chorus,
    count,
    done,
    messages,
    play,
    read,
    together,
    until,
)
from .suite import ALL


class Flaky(SqliteDatabase):
    """Fails the write that comes after `good` others. If `is_stored`, only its answer is lost."""

    good, is_stored = -1, False

    def transact(self, work, write):
        self.good -= write
        if not write or self.good != -1:
            return super().transact(work, write)
        if self.is_stored:
            super().transact(work, write)
        raise StoreError("The disk is full.")


async def with_each_write_failing(make_runs, location, is_stored, graphs, start):
    """The parts of one run for each write that can fail in it."""
    database = Flaky(location)
    runs = await make_runs(graphs, Store(database))
    await count(runs.store, "stepstream_runs")
    journals = []
    for good in range(2, 100):  # the first two are made while the caller waits
        database.good, database.is_stored = good, is_stored
        parts = await read(runs, await start(runs))
        if database.good >= 0:
            break
        journals.append(parts)
    assert journals
    return journals


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_run_goes_on_whichever_commit_fails(make_runs, location, is_stored):
    def start(runs):
        return runs.start("chorus", {"left": 1}, modes=ALL)

    for parts in await with_each_write_failing(make_runs, location, is_stored, chorus(0), start):
        check_chorus(parts, 1)


async def test_a_pause_holds_whichever_commit_is_lost(make_runs, location):
    def start(runs):
        return play(runs, "pause", "never")

    for parts in await with_each_write_failing(make_runs, location, False, None, start):
        assert (done(parts), parts[-1]["reason"]) == (["pause"], "command")


def nested(stage, depth):
    graph = stage.graphs["play"]
    for _ in range(depth):
        graph = StateGraph(Script).add_node("inner", graph).add_edge(START, "inner").compile()
    return {"play": graph}


@pytest.mark.parametrize("depth", [1, 2])
async def test_a_subgraphs_pause_holds_whichever_commit_is_lost(make_runs, location, stage, depth):
    def start(runs):
        return play(runs, "pause", "never")

    for parts in await with_each_write_failing(
        make_runs, location, False, nested(stage, depth), start
    ):
        assert (done(parts), parts[-1]["reason"]) == (["pause"], "command")


async def test_a_run_that_continues_past_a_subgraphs_pause_does_so_after_a_crash(make_runs, stage):
    first = await make_runs(nested(stage, 1))
    assert (
        await first.wait((await play(first, "pause", "hold", thread="t")).run)
    ).reason == "command"
    run = await first.start("play", thread="t")
    await stage.reached("hold")
    await first.close(grace=0)
    stage.release("hold")
    assert (await (await make_runs(nested(stage, 1))).wait(run.run)).status == "completed"


async def test_starts_that_come_together_share_writes(make_runs, location):
    runs = await make_runs(store=Store(database := Flaky(location)))
    starts = [partial(play, runs, "hold", thread=str(number % 50)) for number in range(60)]
    results = await together(*starts)
    assert sum(runs.is_here(run.run) for run in results if not isinstance(run, Exception)) == 50
    assert -database.good < 50


@pytest.mark.parametrize("good", [0, 1])
async def test_a_start_that_the_store_refuses_leaves_nothing(make_runs, location, stage, good):
    runs = await make_runs(store=Store(database := Flaky(location)))
    await count(runs.store, "stepstream_runs")
    database.good = good
    with pytest.raises(StoreError, match="disk is full"):
        await play(runs, "a", thread="t", key="k")
    assert done(await read(runs, await play(runs, "b", thread="t", key="k"))) == ["b"]
    assert stage.calls == ["b"]


@pytest.mark.parametrize("is_cancelled", [False, True])
async def test_an_overtaken_process_runs_nothing(runs, make_runs, stage, caplog, is_cancelled):
    looked, overtaken = anyio.Event(), anyio.Event()

    async def dawdle(_):
        looked.set()
        await overtaken.wait()

    run = await play(runs, "hold", "b", modes=ALL)
    await stage.reached("hold")
    await runs.close(grace=0)
    stage.release("hold")
    slow = await make_runs(context=dawdle)
    await looked.wait()
    if is_cancelled:
        await runs.cancel(run.run)
    else:
        disown = "UPDATE stepstream_runs SET owner = NULL"  # as when its lease has run out
        await runs.store.write(lambda sql: sql.run(disown))
        await make_runs()
    parts, info, calls = await read(runs, run), await runs.wait(run.run), list(stage.calls)
    overtaken.set()
    await slow.wait((await play(slow, "c", thread=run.thread, if_busy="wait")).run)
    await slow.close()
    assert (await read(slow, run), await slow.get(run.run)) == (parts, info)
    assert stage.calls == [*calls, "c"]
    assert not caplog.records


@pytest.mark.parametrize("if_busy", ["reject", "wait"])
async def test_a_thread_that_appears_as_a_run_starts_is_not_overwritten(make_runs, stage, if_busy):
    async def come_between(run):
        if not stage.calls:
            await runs.graph("play").invoke({"todo": ["between"]}, thread=run.thread)

    runs = await make_runs(context=come_between)
    [run] = await together(partial(play, runs, "a", thread="t", if_busy=if_busy))
    if if_busy == "reject":
        assert isinstance(run, ThreadConflictError)
    else:
        assert (await runs.wait(run.run)).status == "completed"
    state = (await runs.graph("play").get_state("t")).state
    assert state.done == ["between", "a"][: 1 if if_busy == "reject" else 2]


async def test_a_reader_misses_nothing_when_a_run_leaves_and_comes_back(runs, make_runs, stage):
    run = await play(runs, "hold1", "hold2", modes=ALL)
    follower = await runs.follow(run.run)
    await stage.reached("hold1")
    await runs.close(grace=0)
    stage.release("hold1")
    other = await make_runs()
    await stage.reached("hold2")
    await other.close(grace=0)
    stage.release("hold2")
    await runs.open()
    parts = checked([event async for events in follower for event in events])
    assert messages(parts) == (["hold1", "hold2"], ["hold1", "hold2"])


async def test_a_reader_is_told_if_its_run_is_removed(runs, stage):
    run = await play(runs, "hold", modes="messages")
    await stage.reached("hold")
    await runs.close(grace=0)
    follower = await runs.follow(run.run)
    await anext(follower)
    await runs.store.delete(run.thread)
    with pytest.raises(NotFoundError, match="removed"):
        await anext(follower)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_runs_come_through_kills_at_random_moments(location, anyio_backend):
    rounds, chance = 25, random.Random(5)
    async with open_store(location) as store:
        async with Runs(chorus(60), store) as runs:
            started = [await runs.start("chorus", {"left": rounds}, modes=ALL) for _ in range(4)]
            await runs.close(grace=0)
        live = await runs.follow(started[0].run)
        events = []
        for loop in ("asyncio", "trio", "asyncio"):
            goal = await count(store, "stepstream_log") + chance.randrange(10, 120)

            async def has_got_far(goal=goal):
                return await count(store, "stepstream_log") >= goal

            command = [sys.executable, "-m", "tests.runs.victim", location, loop]
            with subprocess.Popen(command, cwd=ROOT) as victim:
                try:
                    await until(has_got_far)
                    events += await anext(live)
                finally:
                    victim.kill()
        assert (await runs.get(started[0].run)).status == "running"
        async with Runs(chorus(0), store) as heir:
            journals = [await read(heir, run) for run in started]
            events += [event async for more in live for event in more]
    assert checked(events) == journals[0]
    discarded = [text for parts in journals for text in check_chorus(parts, rounds)]
    assert len(discarded) > 8  # the first close accounts for eight at most
