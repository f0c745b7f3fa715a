"""Every way to leave a stream stops its run, and frees its thread."""

from contextlib import suppress

import anyio
import pytest

from stepstream import StepstreamError, open_store
from tests.engine.streams.graphs import (
    PLACES,
    Sleeper,
    chain,
    collect,
    count,
    cycle,
    data,
    fan_out,
    logs,
    turns,
)


async def leave_block(stream):
    async with stream:
        await anext(stream)


async def raise_in_block(stream):
    with suppress(KeyError):
        async with stream:
            await anext(stream)
            raise KeyError


async def cancel_block(stream):
    with anyio.CancelScope() as scope:
        async with stream:
            async for _ in stream:
                scope.cancel()


async def call_aclose(stream):
    await anext(stream)
    await stream.aclose()


async def close_generator(generator):
    """Start `generator` in one task and close it in another, as a web framework does."""
    for call in (generator.__anext__, generator.aclose):

        async def run(call=call):
            await call()

        async with anyio.create_task_group() as group:
            group.start_soon(run)


async def close_generator_with_block(stream):
    async def response():
        async with stream:
            async for part in stream:
                yield part

    await close_generator(response())


async def break_loop(stream):
    async for _ in stream:
        break


async def peek_then_break_loop(stream):
    with anyio.fail_after(10):
        first = await anext(stream)
    assert first.seq == 0
    async for _ in stream:
        break


async def raise_in_loop(stream):
    try:
        async for _ in stream:
            raise KeyError
    except KeyError as error:
        return error  # its traceback keeps this frame alive


async def cancel_loop_in_read(stream):
    with anyio.CancelScope() as scope:
        async for _ in stream:
            scope.cancel()


async def cancel_loop_in_body(stream):
    with anyio.CancelScope() as scope:
        async for _ in stream:
            scope.cancel()
            await anyio.sleep_forever()


async def close_generator_with_loop(stream):
    async def response():
        async for part in stream:
            yield part

    await close_generator(response())


WAITING_EXITS = [leave_block, raise_in_block, cancel_block, call_aclose, close_generator_with_block]
BARE_EXITS = [
    break_loop,
    raise_in_loop,
    cancel_loop_in_read,
    cancel_loop_in_body,
    close_generator_with_loop,
]


@pytest.mark.parametrize("leave", WAITING_EXITS)
@pytest.mark.parametrize("place", PLACES)
async def test_leaving_a_block_stops_every_task_first(place, leave):
    node = Sleeper()
    stream = PLACES[place](node).compile().stream({}, modes="custom")
    await leave(stream)
    assert node.stopped.is_set()
    assert (stream.result.status, stream.result.reason) == ("paused", "cancelled")


@pytest.mark.parametrize("leave", BARE_EXITS)
@pytest.mark.parametrize("place", PLACES)
async def test_leaving_a_bare_loop_stops_the_run_though_the_stream_is_held(place, leave):
    node = Sleeper()
    stream = PLACES[place](node).compile().stream({}, modes="custom")
    _held = await leave(stream)
    await turns()
    assert node.stopped.is_set()


async def test_a_bare_loop_after_a_first_read_stops_the_run_too():
    node = Sleeper()
    stream = chain(node=node).compile().stream({}, modes=["values", "custom"])
    await peek_then_break_loop(stream)
    await turns()
    assert node.stopped.is_set()


async def test_dropping_a_stream_that_was_read_by_hand_stops_the_run():
    node = Sleeper()
    await anext(chain(node=node).compile().stream({}, modes="custom"))
    await node.wait_until_stopped()


async def test_a_stream_that_is_never_read_runs_nothing(store):
    app = chain(a=count).compile(store=store)
    _held = app.stream({}, thread="t")
    await turns()
    assert (await app.get_state("t")).status == "new"


async def test_a_stream_that_was_closed_unread_cannot_start_its_run():
    stream = chain(a=count).compile().stream({})
    await stream.aclose()
    with pytest.raises(StepstreamError, match="only once"):
        await collect(stream)


@pytest.mark.parametrize("leave", WAITING_EXITS + BARE_EXITS)
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_the_thread_can_be_continued_at_once(leave, durability, store):
    app = chain(a=logs("a"), b=Sleeper()).compile(store=store)
    stream = app.stream({}, modes="custom", thread="t", durability=durability)
    _held = await leave(stream)
    assert (await app.invoke(None, thread="t")).state.log == ["a", "woke"]


async def test_the_state_after_a_break_is_that_of_the_stopped_run(store):
    app = chain(a=count, b=Sleeper()).compile(store=store)
    await break_loop(app.stream({}, modes="custom", thread="t", durability="exit"))
    result = await app.get_state("t")
    assert (result.state.n, result.next, result.reason) == (1, ("b",), "cancelled")


@pytest.mark.parametrize("leave", [leave_block, break_loop])
async def test_no_node_starts_after_the_reader_has_left(leave):
    started = []

    async def turn(state):
        started.append(state.n)
        return {"n": state.n + 1}

    await leave(cycle(turn, until=1000).compile().stream({}))
    before = len(started)
    await turns()
    assert len(started) == before < 1000


async def test_leaving_stops_a_whole_fan_out_of_writers_that_wait_for_room():
    running = set()

    async def flood(index, rt):
        running.add(index)
        try:
            await turns(20)
            while True:
                await rt.emit(index)
        finally:
            running.remove(index)

    async with fan_out(flood, range(50)).compile().stream({}, modes="custom", buffer=1) as parts:
        await anext(parts)
        assert len(running) == 50
    assert running == set()


async def test_a_node_that_swallows_its_cancellation_does_not_keep_the_run_going():
    async def stubborn(state, rt):
        await rt.emit("started")
        with suppress(anyio.get_cancelled_exc_class()):
            await anyio.sleep_forever()

    later = Sleeper()
    await leave_block(chain(a=stubborn, b=later).compile().stream({}, modes="custom"))
    assert not later.asleep.is_set()


async def test_a_node_that_leaves_a_stream_stops_only_that_graph():
    inner = Sleeper()

    async def peek(state):
        await break_loop(chain(inner=inner).compile().stream({}, modes="custom"))

    result = await chain(peek=peek, after=count).compile().invoke({})
    assert inner.stopped.is_set()
    assert (result.status, result.state.n) == ("completed", 1)


async def test_inside_a_block_a_break_stops_nothing():
    async with cycle(count, until=40).compile().stream({}) as parts:
        await break_loop(parts)
        assert [part.step for part in await collect(parts)] == list(range(2, 41))


async def test_closing_a_stream_ends_the_read_of_another_task():
    node, read = Sleeper(), []
    stream = chain(node=node).compile().stream({}, modes="custom")

    async def reader():
        read.extend(await collect(stream))

    async with anyio.create_task_group() as group:
        group.start_soon(reader)
        await node.asleep.wait()
        await turns()
        await stream.aclose()
    assert data(read) == ["asleep"]


def test_a_stream_that_is_left_running_does_not_outlive_its_event_loop(anyio_backend, tmp_path):
    held = []

    async def main():
        held.append(node := Sleeper())
        app = chain(a=logs("a"), b=node).compile(store=store)
        held.append(stream := app.stream({}, modes="custom", thread="t"))
        await anext(stream)
        return app

    async def finish():
        async with store:
            return await app.invoke(None, thread="t")

    store = open_store(tmp_path / "runs.db")
    app = anyio.run(main, backend=anyio_backend)
    assert held[0].stopped.is_set()
    assert anyio.run(finish, backend=anyio_backend).state.log == ["a", "woke"]
