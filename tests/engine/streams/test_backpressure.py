"""A run never gets far ahead of its reader."""

import dataclasses
import threading
import tracemalloc

import anyio
import pytest

from stepstream import MessageChunk
from tests.engine.streams.graphs import (
    PLACES,
    chain,
    collect,
    count,
    cycle,
    data,
    fan_out,
    streaming,
    turns,
)


class Writer:
    """Nodes that emit `total` numbers each, and count the emits that have returned."""

    def __init__(self, total):
        self.total, self.sent = total, []

    async def on_loop(self, state, rt):
        for number in range(self.total):
            await rt.emit(number)
            self.sent.append(number)

    def in_thread(self, state, rt):
        for number in range(self.total):
            rt.sync.emit(number)
            self.sent.append(number)


async def read_slowly(stream, sent, pause=lambda: turns(10)):
    """A stream's parts, and the most by which the list `sent` was ever ahead of them."""
    parts, lead = [], 0
    async for part in stream:
        parts.append(part)
        await pause()
        lead = max(lead, len(sent) - len(parts))
    return parts, lead


@pytest.mark.parametrize("buffer", [0, 4])
@pytest.mark.parametrize("place", PLACES)
async def test_a_writer_at_any_depth_waits_for_the_reader(place, buffer):
    writer = Writer(30)
    stream = PLACES[place](writer.on_loop).compile().stream({}, modes="custom", buffer=buffer)
    parts, lead = await read_slowly(stream, writer.sent)
    assert data(parts) == list(range(30))
    assert buffer <= lead <= buffer + 2


@pytest.mark.parametrize("place", ["root", "sent subgraph of a subgraph", "streamed graph"])
async def test_a_writer_in_a_thread_waits_for_the_reader(place):
    writer = Writer(20)
    stream = PLACES[place](writer.in_thread).compile().stream({}, modes="custom", buffer=2)
    parts, lead = await read_slowly(stream, writer.sent, lambda: anyio.sleep(0.002))
    assert data(parts) == list(range(20))
    assert lead <= 2 + 2


async def test_the_default_buffer_is_sixteen_parts():
    writer = Writer(1000)
    async with chain(a=writer.on_loop).compile().stream({}, modes="custom"):
        await turns()
        assert 16 <= len(writer.sent) <= 16 + 2


@pytest.mark.parametrize("how", ["on_loop", "in_thread"])
@pytest.mark.parametrize("is_streamed_by_a_node", [False, True])
async def test_many_writers_share_one_buffer_and_each_keeps_its_order(how, is_streamed_by_a_node):
    writer = Writer(5)
    app = fan_out(getattr(writer, how), range(20)).compile()
    if is_streamed_by_a_node:
        app = chain(reader=streaming(app)).compile()
    parts, lead = await read_slowly(app.stream({}, modes="custom", buffer=3), writer.sent)
    by_task = {}
    for part in parts:
        by_task.setdefault(part.task, []).append(part.data)
    assert list(by_task.values()) == [[0, 1, 2, 3, 4]] * 20
    assert lead <= 3 + 2


async def test_many_writers_wait_for_a_node_that_reads_them_and_for_the_outer_reader():
    writer, leads = Writer(5), []
    child = fan_out(writer.on_loop, range(20)).compile()

    async def reader(state):
        stream = child.stream({}, modes="custom", buffer=3)
        leads.append((await read_slowly(stream, writer.sent, lambda: turns(30)))[1])

    async with chain(reader=reader).compile().stream({}, modes="custom", buffer=1) as parts:
        await turns()  # all the writers now wait for the outer stream
        assert len(await collect(parts)) == 100
    assert leads[0] <= 3 + 2


async def test_a_writer_that_never_rests_does_not_starve_another():
    async def write(total, rt):
        for _ in range(total):
            await rt.emit(total)

    parts = await collect(fan_out(write, [2000, 3]).compile().stream({}, modes="custom", buffer=2))
    assert data(parts)[:100].count(3) == 3


async def test_writers_that_give_up_waiting_send_nothing_and_block_nobody():
    sent = []

    async def write(index, rt):
        for number in range(10):
            with anyio.move_on_after(0 if (index + number) % 2 else None):
                await rt.emit((index, number))
                sent.append((index, number))

    stream = fan_out(write, range(8)).compile().stream({}, modes="custom", buffer=1)
    parts, _ = await read_slowly(stream, sent)
    assert data(parts) == sent
    assert 40 <= len(sent) < 80


@pytest.mark.parametrize("mode", ["values", "updates", "checkpoints", "tasks", "debug"])
async def test_steps_wait_for_the_reader_too(mode, store):
    taken = []

    async def turn(state):
        taken.append(state.n)
        return {"n": state.n + 1}

    app = cycle(turn, until=30).compile(store=store)
    async for part in app.stream({}, modes=mode, buffer=2, durability="exit"):
        await turns(5)
        assert len(taken) - part.step <= 2 + 2
    assert len(taken) == 30


async def test_a_fan_out_starts_no_task_while_the_buffer_is_full():
    started = []

    async def work(index):
        started.append(index)

    stream = fan_out(work, range(100)).compile().stream({}, buffer=2)
    parts, lead = await read_slowly(stream, started)
    assert len(parts) == 100
    assert lead <= 2 + 2


async def test_a_mode_that_nobody_asked_for_takes_no_room_and_no_copy():
    @dataclasses.dataclass
    class Watched:
        value: int = 0

        def __getattribute__(self, name):
            raise AssertionError("What nobody will read was looked at")

    async def chatter(state, rt):
        for _ in range(100):
            await rt.emit({"value": Watched()})
            await rt.emit(MessageChunk("m", "x"))
        done.set()

    done = anyio.Event()
    async with chain(chatter=chatter).compile().stream({}, modes="updates", buffer=1) as parts:
        await done.wait()
        assert [part.seq for part in await collect(parts)] == [0]


@pytest.mark.parametrize("place", ["root", "subgraph", "called graph"])
async def test_waiting_for_the_reader_does_not_count_toward_a_timeout(place):
    app = PLACES[place](Writer(3).on_loop).compile(timeout=0.2)
    async with app.stream({}, modes="custom", buffer=1) as parts:
        await anyio.sleep(0.25)
        assert data(await collect(parts)) == [0, 1, 2]


async def test_a_thread_that_waits_for_room_is_released_when_the_reader_leaves():
    full, released, errors = threading.Event(), threading.Event(), []

    def flood(state, rt):
        try:
            while True:
                rt.sync.emit("more")
                full.set()
        except Exception as error:
            errors.append(error)
            released.set()

    async with chain(flood=flood).compile().stream({}, modes="custom", buffer=1):
        await anyio.to_thread.run_sync(full.wait)
    assert await anyio.to_thread.run_sync(released.wait, 10)
    assert "cancelled" in str(errors[0])


async def flood(state, rt):
    for _ in range(3000):
        await rt.emit(bytes(1000))


@pytest.mark.parametrize(
    ("graph", "mode"),
    [(PLACES["subgraph"](flood), "custom"), (cycle(count, until=3000), "values")],
    ids=["emits", "steps"],
)
async def test_memory_is_flat(graph, mode):
    """Three thousand parts that piled up would take a megabyte or more."""
    async with graph.compile(max_steps=3000).stream({}, modes=mode) as parts:
        await anext(parts)
        tracemalloc.start()
        try:
            await turns(200)
            read = sum([1 async for _ in parts])
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert read >= 2999
    assert peak < 200_000
