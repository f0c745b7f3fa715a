"""`make_runs` is the seam of the suite: each call stands for one more process on the same store."""

from contextlib import AsyncExitStack

import pytest

from stepstream import open_store
from stepstream.runs import Runs, upkeep

from .kit import Stage

pytest.register_assert_rewrite("tests.runs.suite")


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(upkeep, "_TICK_SECONDS", 0.01)


@pytest.fixture
def location(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
async def stage():
    return Stage()


@pytest.fixture
async def make_runs(location, stage):
    async with AsyncExitStack() as stack:

        async def make(graphs=None, store=None, **options):
            store = await stack.enter_async_context(store or open_store(location))
            runs = Runs(graphs or stage.graphs, store, **options)
            stack.push_async_callback(runs.close, grace=0)
            await runs.open()
            return runs

        yield make


@pytest.fixture
async def runs(make_runs):
    return await make_runs()
