"""`app.sync.stream` and `app.sync.invoke`, for code that is not async."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import anyio
import pytest

from stepstream import StepstreamError, UpdateError, open_store
from tests.engine.streams.graphs import chain, collect, count, cycle, data, logs, raises


class Sleeper:
    """Like the one in `graphs`, but made and watched outside the event loop."""

    def __init__(self):
        self.stopped = threading.Event()

    async def __call__(self, state, rt):
        if self.stopped.is_set():
            return
        try:
            await rt.emit("asleep")
            await anyio.sleep_forever()
        finally:
            self.stopped.set()


@pytest.fixture
def store():
    opened = open_store(":memory:")
    yield opened

    async def close():
        async with opened:
            pass

    anyio.run(close)


@pytest.mark.parametrize("buffer", [1, 16])
def test_a_blocking_stream_gives_the_parts_of_an_async_one(buffer):
    app, modes = cycle(count, until=100).compile(), ["values", "updates"]
    stream = app.sync.stream({}, modes=modes, buffer=buffer)
    assert list(stream) == anyio.run(collect, app.stream({}, modes=modes))
    assert stream.result.state.n == 100


def test_a_blocking_reader_holds_the_run_back():
    sent = []

    async def flood(state, rt):
        for number in range(200):
            await rt.emit(number)
            sent.append(number)

    for part in chain(flood=flood).compile().sync.stream({}, modes="custom", buffer=4):
        assert len(sent) - (part.seq + 1) <= 4 + 2
    assert len(sent) == 200


def test_leaving_a_with_block_stops_the_run_and_frees_the_thread(store):
    node = Sleeper()
    app = chain(a=logs("a"), b=node).compile(store=store)
    with app.sync.stream({}, modes="custom") as parts:
        assert next(parts).data == "asleep"
    assert node.stopped.is_set()
    assert parts.result.reason == "cancelled"
    assert app.sync.invoke(None, thread=parts.thread).status == "completed"


@pytest.mark.parametrize("peek", [False, True])
def test_break_stops_the_run_though_the_stream_is_held(peek, store):
    node = Sleeper()
    app = chain(b=node).compile(store=store)
    stream = app.sync.stream({}, modes=["values", "custom"], thread="t")
    if peek:
        assert next(stream).type == "values"
    for part in stream:
        if part.type == "custom":
            break
    assert node.stopped.is_set()
    assert app.sync.invoke(None, thread="t").status == "completed"


def test_the_error_part_is_followed_by_the_nodes_exception():
    error = ValueError("no luck")
    with chain(bad=raises(error)).compile().sync.stream({}) as parts:
        assert next(parts).type == "error"
        with pytest.raises(ValueError, match="no luck") as raised:
            next(parts)
    assert raised.value is error


def test_a_wrong_input_raises_with_no_part():
    with pytest.raises(UpdateError, match="'m'"):
        next(iter(chain(a=count).compile().sync.stream({"m": 1})))


def test_a_blocking_stream_cannot_be_read_twice():
    app = chain(a=count).compile()
    stream = app.sync.stream({})
    assert len(list(stream)) == 1
    with pytest.raises(StepstreamError, match="only once"):
        list(stream)
    with app.sync.stream({}) as stream:
        assert len(list(stream)) == 1
        with pytest.raises(StepstreamError, match="only once"):
            list(stream)


def test_a_blocking_stream_can_be_paused(store):
    app = cycle(count, until=500).compile(store=store)
    stream = app.sync.stream({})
    for part in stream:  # noqa: B007
        stream.pause()
    assert (part.type, part.reason) == ("interrupt", "requested")


def test_the_callers_context_variables_reach_the_nodes():
    user = ContextVar("user")

    def greet(state):
        return {"log": [user.get()]}

    user.set("Ada")
    assert data(chain(greet=greet).compile().sync.stream({})) == [{"greet": {"log": ["Ada"]}}]


def test_many_threads_stream_one_graph_at_once():
    app = cycle(count, until=50).compile()

    def read(start):
        return [part.data.n for part in app.sync.stream({"n": start}, modes="values", buffer=2)]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(8))) == [list(range(start, 51)) for start in range(8)]


def test_blocking_calls_work_under_a_running_loop_as_in_a_notebook(anyio_backend):
    async def nap(state):
        await anyio.sleep(0)
        return {"n": 1}

    async def cell():
        return app.sync.invoke({}).state.n, data(app.sync.stream({}))

    app = chain(nap=nap).compile()
    assert anyio.run(cell, backend=anyio_backend) == (1, [{"nap": {"n": 1}}])


async def test_blocking_calls_work_in_a_loops_worker_thread():
    app = chain(a=count).compile()
    parts = await anyio.to_thread.run_sync(lambda: list(app.sync.stream({})))
    assert data(parts) == [{"a": {"n": 1}}]


async def test_a_blocking_emit_on_the_event_loop_says_to_await():
    async def speak(state, rt):
        rt.sync.emit("hi")

    with pytest.raises(StepstreamError, match=r"await rt\.emit"):
        await chain(speak=speak).compile().invoke({})
