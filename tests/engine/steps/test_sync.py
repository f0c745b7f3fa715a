"""`app.sync` and `rt.sync`. An async test stands for a notebook: its thread runs a loop."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import anyio
import pytest

from stepstream import StepstreamError, open_store
from tests.engine.steps.kit import Notes, chain, collect, final, raises, returns, says

two_steps = chain(Notes, a=says("a"), b=lambda _: {"log": ["b"]}).compile()


def use_every_call():
    app = two_steps.with_store(open_store(":memory:")).sync
    parts = list(app.stream({}, thread="t", steps=1))
    assert [part.type for part in parts] == ["updates", "interrupt"]
    assert app.get_state("t").next == ("b",)
    assert app.fork("t", to="copy").state.log == ["a"]
    app.update_state("t", {"log": ["edit"]})
    assert app.invoke(None, thread="t").state.log == ["a", "edit", "b"]
    assert [len(at.state.log) for at in app.history("t")] == [3, 2, 1, 0]


def test_every_call_works_in_a_script():
    use_every_call()


async def test_every_call_works_while_the_thread_runs_a_loop():
    use_every_call()


def test_many_threads_may_call_at_once():
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(two_steps.sync.invoke, [{"n": n} for n in range(40)]))
    assert [result.state for result in results] == [Notes(n, ["a", "b"]) for n in range(40)]


def test_context_variables_flow_through_a_blocking_call():
    user = ContextVar("user")
    user.set("ada")
    app = chain(Notes, a=lambda _: {"log": [user.get()]}).compile()
    assert app.sync.invoke({}).state.log == ["ada"]
    assert [part.data for part in app.sync.stream({})] == [{"a": {"log": ["ada"]}}]


def test_a_blocking_stream_raises_after_its_error_part():
    with chain(Notes, a=raises(KeyError("mine"))).compile().sync.stream({}) as parts:
        assert next(parts).type == "error"
        with pytest.raises(KeyError, match="mine"):
            next(parts)


@pytest.mark.parametrize("entered", [True, False], ids=["with", "bare"])
def test_leaving_a_blocking_stream_stops_the_run(entered):
    stopped = threading.Event()

    async def endless(_, rt):
        try:
            await rt.emit("first")
            await anyio.sleep_forever()
        finally:
            stopped.set()

    stream = chain(Notes, endless=endless).compile().sync.stream({}, modes="custom")
    if entered:
        with stream:
            next(stream)
    else:
        for _ in stream:
            break
    assert stopped.is_set()


def count_aloud(_, rt):
    for i in range(50):
        rt.sync.emit(i)


def test_a_blocking_reader_gets_every_part_through_a_small_buffer():
    parts = chain(Notes, a=count_aloud).compile().sync.stream({}, modes="custom", buffer=2)
    assert [part.data for part in parts] == list(range(50))


async def test_a_plain_node_emits_through_rt_sync():
    app = chain(Notes, a=count_aloud).compile()
    parts = await collect(app.stream({}, modes="custom", buffer=2))
    assert [part.data for part in parts] == list(range(50))


async def test_rt_sync_on_the_event_loop_says_to_await():
    async def node(_, rt):
        rt.sync.emit("x")

    with pytest.raises(StepstreamError, match=r"Node 'a'.*await rt\.emit"):
        await chain(Notes, a=node).compile().invoke({})


async def test_app_sync_in_an_async_node_says_to_await():
    async def node(_):
        two_steps.sync.invoke({})

    with pytest.raises(StepstreamError, match=r"Node 'a'.*await app\.invoke"):
        await chain(Notes, a=node).compile().invoke({})


def test_a_plain_node_that_starts_its_own_loop_is_told_to_use_app_sync():
    graph = chain(Notes, a=lambda _: asyncio.run(two_steps.invoke({})), b=returns(None))
    with pytest.raises(StepstreamError, match=r"app\.sync\.invoke"):
        final(graph)


def test_blocking_calls_nest_through_plain_nodes():
    def calling(inner):
        return chain(Notes, a=lambda _: {"log": inner.sync.invoke({}).state.log}).compile()

    parts = list(calling(calling(two_steps)).sync.stream({}))
    assert [part.namespace for part in parts] == [("a", "a"), ("a", "a"), ("a",), ()]
    assert parts[-1].data == {"a": {"log": ["a", "b"]}}
