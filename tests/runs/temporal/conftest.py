"""The fixtures of `tests/runs`, with each `Runs` on Temporal and a worker beside it."""

import os
from contextlib import AsyncExitStack

import pytest

from stepstream import open_store
from stepstream.runs import Runs, upkeep
from stepstream.runs.temporal import Temporal, TemporalBackend, Worker, worker
from tests.runs.conftest import location as location, runs as runs, stage as stage
from tests.servers import temporal_server as temporal_server


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    """Quick ticks, and none of the Temporal settings of whoever runs the tests."""
    monkeypatch.setattr(upkeep, "_TICK_SECONDS", 0.025)
    monkeypatch.setattr(worker, "_TICK_SECONDS", 0.025)
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def temporal(temporal_server):
    return Temporal(temporal_server.address, task_queue=os.urandom(6).hex(), timeout=30)


class Machine(Runs):
    """A server and a worker that start and stop together, as one local process does."""

    def __init__(self, graphs, store, temporal, context=None, **options):
        super().__init__(graphs, store, backend=TemporalBackend(temporal), **options)
        self.worker = Worker(graphs, store, temporal, context=context)

    async def open(self):
        await self.worker.open()
        return await super().open()

    async def close(self, grace=20):
        await self.worker.close(grace)
        await super().close()


@pytest.fixture
async def stack():
    async with AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def make_runs(stack, location, stage, temporal):
    async def make(graphs=None, **options):
        store = await stack.enter_async_context(open_store(location))
        machine = Machine(graphs or stage.graphs, store, temporal, **options)
        stack.push_async_callback(machine.close, grace=0)
        await machine.open()
        return machine

    return make


@pytest.fixture
def make_server(stack, location, stage, temporal):
    """Makes a `Runs` with no worker."""

    async def make(on=temporal):
        store = await stack.enter_async_context(open_store(location))
        runs = Runs(stage.graphs, store, backend=TemporalBackend(on))
        return await stack.enter_async_context(runs)

    return make


@pytest.fixture
def make_worker(stack, location, stage, temporal):
    async def make(graphs=None, at=location, on=temporal, **options):
        store = await stack.enter_async_context(open_store(at))
        made = Worker(graphs or stage.graphs, store, on, **options)
        stack.push_async_callback(made.close, grace=0)
        await made.open()
        return made

    return make
