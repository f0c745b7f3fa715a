"""A cancellation at any moment loses no part, and leaves a thread that can be finished."""

import asyncio

import anyio
import pytest

from tests.engine.streams.graphs import (
    PLACES,
    Sleeper,
    State,
    chain,
    collect,
    count,
    data,
    logs,
    side_by_side,
    turns,
)

only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def trickle(state, rt):
    for number in range(60):
        await turns(number % 10)
        await rt.emit(number)


async def test_inside_a_block_a_cancelled_read_loses_nothing_and_stops_nothing():
    read, cancelled = [], 0

    async def cancel_after(count, scope):
        await turns(count)
        scope.cancel()

    async with chain(a=trickle).compile().stream({}, modes="custom", buffer=1) as parts:
        while len(read) < 60:
            before = len(read)
            async with anyio.create_task_group() as group:
                group.start_soon(cancel_after, (before + cancelled) % 3, group.cancel_scope)
                read.append(await anext(parts))
            cancelled += len(read) == before
    assert data(read) == list(range(60))
    assert cancelled


@only_asyncio
async def test_a_read_that_asyncio_cancels_loses_nothing_and_stops_nothing(anyio_backend):
    read, cancelled = [], 0
    async with chain(a=trickle).compile().stream({}, modes="custom", buffer=1) as parts:
        while len(read) < 60:
            task = asyncio.ensure_future(anext(parts))
            await turns(cancelled % 4)
            task.cancel()
            try:
                read.append(await task)
            except asyncio.CancelledError:
                cancelled += 1
    assert data(read) == list(range(60))
    assert cancelled


async def read_in_block(app, **options):
    async with app.stream({}, **options) as parts:
        await collect(parts)


async def read_bare(app, **options):
    await collect(app.stream({}, **options))


async def invoke(app, **options):
    await app.invoke({}, **options)


@only_asyncio
@pytest.mark.parametrize("run", [read_in_block, read_bare, invoke])
@pytest.mark.parametrize("place", PLACES)
async def test_cancelling_an_asyncio_task_stops_its_run(place, run, store, anyio_backend):
    node = Sleeper()
    app = PLACES[place](node).compile(store=store)
    task = asyncio.create_task(run(app, thread="t"))
    await node.asleep.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert node.stopped.is_set() or run is read_bare
    assert (await app.invoke(None, thread="t")).status == "completed"
    assert node.stopped.is_set()


@only_asyncio
async def test_asyncio_cancelling_the_exit_of_a_block_still_waits_for_its_tasks(anyio_backend):
    """A timeout can fall while the block is being left."""
    node = Sleeper()
    with pytest.raises(TimeoutError):  # noqa: PT012
        async with asyncio.timeout(None) as timeout:
            async with chain(node=node).compile().stream({}, modes="custom") as parts:
                await anext(parts)
                timeout.reschedule(0)
    assert node.stopped.is_set()


def busy_graph():
    """Lone steps, parallel tasks, a subgraph and a stream read by a node, in a few steps."""

    async def read(state):
        await collect(chain(x=count, y=count).compile().stream({}))

    child = side_by_side(b=logs("b"), c=logs("c"), read=read).compile()
    return chain(a=logs("a"), child=child, d=logs("d"))


async def assert_can_be_finished(app, thread):
    given = {} if (await app.get_state(thread)).status == "new" else None
    assert (await app.invoke(given, thread=thread)).state == State(0, ["a", "b", "c", "d"])


@pytest.mark.parametrize("run", [read_in_block, read_bare, invoke])
async def test_a_run_that_is_cancelled_at_any_turn_can_be_finished(run, store):
    app = busy_graph().compile(store=store)
    for delay in range(25):
        async with anyio.create_task_group() as group:
            group.start_soon(lambda t=str(delay): run(app, thread=t))
            await turns(delay**2 // 4)
            group.cancel_scope.cancel()
        await assert_can_be_finished(app, str(delay))


@only_asyncio
@pytest.mark.parametrize("run", [read_in_block, read_bare, invoke])
async def test_a_run_that_asyncio_cancels_again_and_again_can_be_finished(
    run, store, anyio_backend
):
    app = busy_graph().compile(store=store)
    for delay in range(25):
        task = asyncio.create_task(run(app, thread=str(delay)))
        await turns(delay**2 // 4)
        while task.cancel():
            await turns(1)
        assert task.cancelled() or task.exception() is None
        await assert_can_be_finished(app, str(delay))
