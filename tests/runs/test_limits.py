"""How many runs a store and a user may have, and what a long queue of them costs."""

import sqlite3
from collections import Counter
from functools import partial

import pytest

from stepstream import GraphError, open_store
from stepstream.runs import Runs, TooManyRunsError, upkeep

from .kit import play, together


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def accepted(runs, count, **options):
    results = await together(*[partial(play, runs, "hold", **options)] * count)
    kinds = Counter(type(result).__name__ for result in results)
    assert set(kinds) <= {"RunInfo", "TooManyRunsError"}
    return kinds["RunInfo"]


@pytest.mark.parametrize(
    "size", [100, *(pytest.param(size, marks=pytest.mark.slow) for size in (2000, 20_000))]
)
@pytest.mark.timeout(400)  # the largest takes 20 s on an idle machine
async def test_one_user_may_have_nine_tenths_of_the_room(make_runs, size):
    runs = await make_runs(max_runs=size)
    assert await accepted(runs, size, user="ann", thread="t", if_busy="wait") == size * 9 // 10
    with pytest.raises(TooManyRunsError, match=f"This user has {size * 9 // 10} unfinished"):
        await play(runs, "a", user="ann")
    assert (await runs.wait((await play(runs, "a", user="bob")).run)).status == "completed"


@pytest.mark.parametrize(("user", "options"), [(None, {}), ("service", {"user_share": 1})])
async def test_with_no_user_or_a_whole_share_every_place_can_be_used(make_runs, user, options):
    assert await accepted(await make_runs(max_runs=20, **options), 25, user=user) == 20


async def test_the_last_place_is_open_to_a_user_who_has_none(make_runs):
    assert await accepted(await make_runs(max_runs=1), 2, user="ann") == 1


@pytest.mark.parametrize("share", [0, 1.5, -1, "half", True, float("nan")])
def test_a_share_must_be_a_fraction(share):
    with pytest.raises(GraphError, match="user_share must be"):
        Runs({}, open_store(":memory:"), user_share=share)


@pytest.mark.parametrize("if_busy", ["wait", "replace"])
async def test_the_stores_work_grows_in_line_with_a_queue(make_runs, stage, monkeypatch, if_busy):
    work = Counter()

    def connect(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: work.update(["instructions"]), 100)
        return connection

    async def work_for(size):
        work.clear()
        runs = await make_runs(store=open_store(":memory:"))
        options = {"thread": "t", "user": "ann", "metadata": {"graph": "play"}}
        await play(runs, hold := f"hold{size}", **options)
        queued = await together(*[partial(play, runs, "a", if_busy=if_busy, **options)] * size)
        stage.release(hold)
        last = max(queued, key=lambda run: run.created)
        assert (await runs.wait(last.run)).status == "completed"
        await runs.close()
        return work["instructions"]

    monkeypatch.setattr(sqlite3, "connect", connect)
    monkeypatch.setattr(upkeep, "_TICK_SECONDS", 60)  # what is done by the clock does not count
    assert 0 < await work_for(600) < 6 * await work_for(150)
