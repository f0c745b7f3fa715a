"""Promise 8: failures, retries, timeouts, worker threads and `around`."""

import threading
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from itertools import pairwise

import anyio
import pytest
import trio.testing

from stepstream import (
    START,
    Command,
    GraphError,
    NodeTimeoutError,
    Retry,
    Send,
    StateGraph,
    StepstreamError,
    UpdateError,
    get_runtime,
)
from tests.engine.steps.kit import Notes, chain, collect, final, raises, returns, says, side_by_side


def only(node, **options):
    return StateGraph(Notes).add_node("a", node, **options).add_edge(START, "a")


def in_virtual_time(main, *args):
    """Run `main` on a clock that jumps ahead whenever every task is asleep."""
    return trio.run(main, *args, clock=trio.testing.MockClock(autojump_threshold=0))


async def hang(_):
    await anyio.sleep_forever()


def attempt_times(error, retry):
    """When each attempt of a node that always raises `error` began."""
    times = []

    async def failing(_):
        times.append(anyio.current_time())
        raise error

    with pytest.raises(type(error)):
        in_virtual_time(only(failing, retry=retry).compile().invoke, {})
    return times


async def test_a_failure_cancels_its_siblings_and_raises_the_nodes_own_exception():
    error, events, waiting = KeyError("mine"), [], anyio.Event()

    async def fail(_):
        await waiting.wait()
        raise error

    async def sibling(_):
        waiting.set()
        try:
            await anyio.sleep_forever()
        finally:
            events.append("cancelled")

    with pytest.raises(KeyError, match="node 'fail' in step 1") as caught:
        await side_by_side(Notes, fail=fail, sibling=sibling).compile().invoke({})
    assert caught.value is error
    assert events == ["cancelled"]


@pytest.mark.parametrize("max_concurrency", [1, 8])
async def test_on_error_finish_lets_the_siblings_end_but_starts_no_further_step(max_concurrency):
    ended = []

    async def slow(_, rt):
        await anyio.sleep(0.001)
        ended.append(rt.node)

    graph = side_by_side(Notes, a=raises(KeyError()), b=slow, c=raises(OSError("too")), d=slow)
    graph.add_node("later", slow).add_edge("b", "later")
    with pytest.raises(KeyError, match=r"Node 'c' failed too: OSError\('too'\)"):
        await graph.compile(on_error="finish", max_concurrency=max_concurrency).invoke({})
    assert sorted(ended) == ["b", "d"]


async def excuse(state, error):
    return {"log": [f"{state.n} {error}"]}


@pytest.mark.parametrize(
    "on_failure",
    [excuse, lambda s, error: {"log": [f"{s.n} {error}"]}, lambda s, error, rt: excuse(s, error)],
    ids=["async", "plain", "with-runtime"],
)
async def test_on_failure_gives_the_result_once_the_retries_are_spent(on_failure):
    async def failing(state, rt):
        state.n = 99
        raise ConnectionError(f"attempt {rt.attempt}")

    graph = only(failing, retry=Retry(attempts=2, delay=0), on_failure=on_failure)
    graph.add_node("sibling", says("sibling")).add_edge(START, "sibling")
    graph.add_node("next", says("next")).add_edge("a", "next")
    assert (await graph.compile().invoke({"n": 1})).state.log == ["1 attempt 2", "sibling", "next"]


def test_on_failure_may_jump():
    escape = Command(goto="rescue", follow_edges=False)
    graph = only(raises(KeyError()), on_failure=lambda *_: escape)
    graph.add_node("rescue", says("rescue")).add_node("next", says("next")).add_edge("a", "next")
    assert final(graph)["log"] == ["rescue"]


def test_on_failure_of_a_sent_task_gets_the_sends_argument():
    graph = StateGraph(Notes).add_node(
        "a", raises(KeyError()), on_failure=lambda w, _: {"log": [w]}
    )
    graph.add_conditional_edges(START, lambda _: [Send("a", "x"), Send("a", "y")])
    assert final(graph)["log"] == ["x", "y"]


def test_an_on_failure_that_raises_fails_the_run_and_is_not_retried():
    calls = []

    def give_up(_, error):
        calls.append(error)
        raise ConnectionError("second")

    with pytest.raises(ConnectionError, match="second"):
        final(only(raises(KeyError()), on_failure=give_up, retry=Retry(delay=0)))
    assert len(calls) == 1


def test_an_on_failure_that_raises_keeps_the_first_error_as_context():
    first = KeyError("first")
    with pytest.raises(ZeroDivisionError) as caught:
        final(only(raises(first), on_failure=lambda state, _: 1 / state.n))
    assert caught.value.__context__ is first


def test_a_node_is_tried_once_unless_it_has_a_retry():
    assert len(attempt_times(ConnectionError(), None)) == 1


def test_the_default_retry_makes_three_attempts_from_half_a_second():
    first, second, third = attempt_times(ConnectionError(), Retry())
    assert 0.5 <= second - first <= 0.625
    assert 1 <= third - second <= 1.25


def test_the_wait_doubles_with_jitter_up_to_the_cap():
    times = attempt_times(ConnectionError(), Retry(attempts=6, delay=1, max_delay=6))
    waits = [later - earlier for earlier, later in pairwise(times)]
    stretches = [wait / base for wait, base in zip(waits, [1, 2, 4], strict=False)]
    assert all(1 <= stretch <= 1.25 for stretch in stretches)
    assert len(set(stretches)) > 1
    assert waits[3:] == pytest.approx([6, 6])


def test_an_errors_retry_after_is_the_least_wait():
    error = ConnectionError()
    error.retry_after = 30
    first, second = attempt_times(error, Retry(attempts=2))
    assert second - first == pytest.approx(30)


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        *((cls(), 3) for cls in (ConnectionError, TimeoutError, RuntimeError)),
        *((cls(), 1) for cls in (TypeError, ValueError, KeyError, AttributeError, UpdateError)),
        (ExceptionGroup("", [OSError()]), 3),
        (ExceptionGroup("", [OSError(), TypeError()]), 1),
    ],
    ids=repr,
)
def test_the_default_retry_passes_over_programming_errors(error, attempts):
    assert len(attempt_times(error, Retry())) == attempts


@pytest.mark.parametrize("on", [KeyError, (KeyError, EOFError), lambda e: type(e) is KeyError])
def test_on_chooses_what_is_retried(on):
    assert len(attempt_times(KeyError(), Retry(on=on))) == 3
    assert len(attempt_times(ConnectionError(), Retry(on=on))) == 1


def test_a_nodes_own_retry_and_timeout_win_over_the_graphs():
    async def slow(_, rt):
        await anyio.sleep(50 if rt.attempt < 3 else 5)
        return {"n": rt.attempt, "log": [rt.task_id]}

    graph = only(slow, retry=Retry(attempts=3), timeout=10)
    app = graph.compile(retry=Retry(attempts=1), timeout=1)
    assert in_virtual_time(app.invoke, {}).state == Notes(n=3, log=["1:a"])


@pytest.mark.parametrize("node", [hang, chain(Notes, b=hang).compile()], ids=["node", "subgraph"])
async def test_a_timeout_names_the_node(node):
    with pytest.raises(NodeTimeoutError, match=r"Node 'a'.*timeout of 0.01 s"):
        await only(node).compile(timeout=0.01).invoke({})


async def chatty(_, rt):
    for i in range(10):
        await rt.emit(i)
        await anyio.sleep(1)


async def calls_chatty(_):
    await chain(Notes, b=chatty).compile().invoke({})


@pytest.mark.parametrize("node", [chatty, calls_chatty, chain(Notes, b=chatty).compile()])
def test_waiting_on_a_slow_reader_does_not_count_toward_a_timeout(node):
    async def read_slowly(timeout):
        stream = only(node, timeout=timeout).compile().stream({}, modes="custom", buffer=1)
        async for _ in stream:
            await anyio.sleep(100)
        return stream.result.status

    assert in_virtual_time(read_slowly, 11) == "completed"
    with pytest.raises(NodeTimeoutError):
        in_virtual_time(read_slowly, 9)


def test_waiting_for_a_turn_does_not_count_toward_a_timeout():
    async def nap(_):
        await anyio.sleep(4)

    app = side_by_side(Notes, a=nap, b=nap, c=nap).compile(timeout=5, max_concurrency=1)
    assert in_virtual_time(app.invoke, {}).status == "completed"


async def test_plain_nodes_run_side_by_side_in_worker_threads():
    count = 50  # more than anyio's shared limiter would allow
    barrier, threads = threading.Barrier(count, timeout=20), set()

    def meet(_):
        threads.add(threading.get_ident())
        barrier.wait()

    graph = StateGraph(Notes).add_node(meet)
    await graph.add_conditional_edges(START, lambda _: [Send("meet")] * count).compile().invoke({})
    assert len(threads - {threading.get_ident()}) == count


class Stuck:
    """A plain node that blocks until it is released, and then tries to emit."""

    def __init__(self):
        self.started, self._released, self._ended = (threading.Event() for _ in range(3))
        self._error = None

    def __call__(self, _, rt):
        self.started.set()
        self._released.wait(20)
        try:
            rt.sync.emit("late")
        except StepstreamError as error:
            self._error = error
        self._ended.set()
        return {"log": ["late"]}

    def release(self):
        """Let the node end, and return the error that it got."""
        self._released.set()
        self._ended.wait(20)
        return self._error


async def test_a_plain_node_that_times_out_is_abandoned():
    stuck = Stuck()
    graph = only(stuck, timeout=0.01, on_failure=lambda _, error: {"log": [type(error).__name__]})
    graph.add_node("b", lambda _: {"log": [str(stuck.release())]}).add_edge("a", "b")
    first, refusal = (await graph.compile().invoke({})).state.log
    assert first == "NodeTimeoutError"
    assert refusal.startswith("Node 'a' was cancelled, failed or timed out")


async def test_a_plain_node_that_is_cancelled_is_abandoned():
    stuck = Stuck()
    async with anyio.create_task_group() as group:
        group.start_soon(only(stuck).compile().invoke, {})
        await anyio.to_thread.run_sync(stuck.started.wait)
        group.cancel_scope.cancel()
    assert "can no longer be used" in str(await anyio.to_thread.run_sync(stuck.release))


def tracer(name, events):
    @contextmanager
    def span(rt):
        events.append(f"{name} enters {rt.task_id} #{rt.attempt}")
        try:
            yield
        except Exception as error:
            events.append(f"{name} sees {type(error).__name__}")
            raise
        events.append(f"{name} leaves")

    return span


async def test_around_wraps_every_attempt_with_the_first_function_outermost():
    async def slow_at_first(state, rt):
        if rt.attempt == 1:
            await hang(state)

    events = []
    graph = only(slow_at_first, timeout=0.01, retry=Retry(delay=0))
    await graph.compile(around=[tracer("x", events), tracer("y", events)]).invoke({})
    assert events == [
        *(
            "x enters 1:a #1",
            "y enters 1:a #1",
            "y sees NodeTimeoutError",
            "x sees NodeTimeoutError",
        ),
        *("x enters 1:a #2", "y enters 1:a #2", "y leaves", "x leaves"),
    ]


def test_around_reaches_into_subgraphs_and_wraps_each_task_once():
    events = []
    span = tracer("x", events)
    final(only(chain(Notes, b=returns(None)).compile(around=span)), around=span)
    assert events == ["x enters 1:a #1", "x enters 1:a/1:b #1", "x leaves", "x leaves"]


async def test_around_may_be_async_and_set_a_context_variable_for_the_node():
    current = ContextVar("span")

    @asynccontextmanager
    async def span(rt):
        token = current.set(rt.node)
        await anyio.lowlevel.checkpoint()
        yield
        current.reset(token)

    def tell(_):
        return {"log": [current.get()]}

    result = await side_by_side(Notes, a=tell, b=tell).compile(around=span).invoke({})
    assert result.state.log == ["a", "b"]


def test_around_must_give_a_context_manager():
    with pytest.raises(GraphError, match="around"):
        final(only(says("a")), around=lambda rt: None)


async def test_get_runtime_works_only_below_a_node():
    def tell(_):
        return {"log": [get_runtime().node]}

    parts = await collect(chain(Notes, a=tell).compile().stream({}))
    assert parts[0].data == {"a": {"log": ["a"]}}
    with pytest.raises(StepstreamError, match="only in code that a node has called"):
        get_runtime()
