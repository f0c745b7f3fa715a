"""Listings hold a page at a time: reading several times as much takes no more memory."""

import gc
import tracemalloc

import anyio
import pytest

from stepstream import END, START, StateGraph, open_store
from stepstream.checkpoint.commit import head_cache
from stepstream.testing.workload import Notes, counter
from tests.engine.durable.graphs import count, line


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def peak_of(listing, length):
    tracemalloc.start()
    try:
        count = 0
        async for _ in listing:
            count += 1
        assert count == length
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


async def count_down(store, records):
    async def count(state):
        return {"left": state.left - 1}

    graph = StateGraph(Notes)
    graph.add_node("count", count)
    graph.add_edge(START, "count")
    graph.add_conditional_edges("count", lambda state: "count" if state.left else END)
    app = graph.compile(store=store, max_steps=records)
    await app.invoke({"left": records - 1}, thread=str(records), durability="exit")
    return app


async def test_history_takes_flat_memory(store):
    app = await count_down(store, 700)
    await count_down(store, 2800)
    short = await peak_of(app.history("700"), 700)
    assert await peak_of(app.history("2800"), 2800) < 1.5 * short


async def test_changes_takes_flat_memory(where):
    async with open_store(where) as store:
        await count_down(store, 2000)
        short = await peak_of(store.changes(), 2000)
        await count_down(store, 4000)
        assert await peak_of(store.changes(), 6000) < 1.5 * short


async def test_threads_takes_flat_memory(store):
    app, peaks = counter(store), []
    for start, stop in [(0, 520), (520, 1560)]:
        async with anyio.create_task_group() as group:
            for _ in range(start, stop):
                group.start_soon(app.invoke, {})
        peaks.append(await peak_of(store.threads(), stop))
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.no_reloading
async def test_finished_runs_are_cached_by_the_memory_that_their_states_take(monkeypatch):
    monkeypatch.setattr(head_cache, "_MOST_BYTES", 1_000_000)
    async with open_store(":memory:") as store:
        app = line(count=count).compile(store=store)
        await app.invoke({})
        tracemalloc.start()
        try:
            for _ in range(20):  # each is 3 kB in the store, and 100 times that in memory
                await app.invoke({"value": [{} for _ in range(3000)]})
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < 3_000_000
