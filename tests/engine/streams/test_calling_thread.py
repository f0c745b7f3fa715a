"""Under `app.sync`, a lone plain node, and every router and reducer, runs in the calling thread."""

import asyncio
import gc
import operator
import sqlite3
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar, copy_context
from typing import Annotated, TypedDict

import anyio
import pytest
from starlette.concurrency import iterate_in_threadpool

from stepstream import (
    END,
    START,
    NodeTimeoutError,
    Resume,
    Retry,
    StateGraph,
    StepstreamError,
    open_store,
)

places = []


def note(what):
    """Record where the calling code runs. Django refuses a thread in which it sees a loop."""
    places.append((what, threading.get_ident(), asyncio._get_running_loop() is None))


def ran_here():
    """For each thing that was noted, whether it always ran in this thread, and saw no loop."""
    here = {}
    for what, thread, has_no_loop in places:
        here[what] = here.get(what, True) and thread == threading.get_ident() and has_no_loop
    return here


@pytest.fixture(autouse=True)
def _forget_places():
    places.clear()


def add(old, new):
    note("reducer")
    return old + new


class State(TypedDict):
    log: Annotated[list[str], add]


class Bare(TypedDict):
    log: Annotated[list[str], operator.add]


def plain(state):
    note("node")
    return {"log": ["plain"]}


async def awaiting(state):
    await anyio.sleep(0)
    return {"log": ["async"]}


def to(target):
    def route(state):
        note("router")
        return target

    return route


def routed(*bodies, state=State, **options):
    """A chain in which each edge is a router."""
    graph, names = StateGraph(state), [f"n{index}" for index in range(len(bodies))]
    for name, body in zip(names, bodies, strict=True):
        graph.add_node(name, body, **options)
    for source, target in zip([START, *names], [*names, END], strict=True):
        graph.add_conditional_edges(source, to(target))
    return graph


def side_by_side(*bodies):
    graph = StateGraph(State)
    for index, body in enumerate(bodies):
        graph.add_node(f"p{index}", body).add_edge(START, f"p{index}")
    return graph


inner = routed(plain).compile()
SEED = {"log": ["seed"]}


def invoking(state):
    return {"log": inner.sync.invoke(SEED).state["log"][1:]}


def streaming(state):
    return [part.data["n0"] for part in inner.sync.stream(SEED, buffer=1)][-1]


async def awaiting_a_graph(state):
    return {"log": (await inner.invoke({})).state["log"]}


def run(app, how):
    if how == "invoke":
        return app.sync.invoke(SEED).state["log"]
    with app.sync.stream(SEED, modes=["updates", "custom", "tasks"], buffer=1) as parts:
        numbers = [part.seq for part in parts]
    assert numbers == list(range(len(numbers)))
    return parts.result.state["log"]


@pytest.fixture(params=["invoke", "stream"])
def how(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["unstored", "stored"])
def store(request):
    if not request.param:
        yield None
        return
    opened = open_store(":memory:")
    yield opened
    anyio.run(opened.close)


@pytest.mark.parametrize("first", [plain, inner, invoking, streaming, awaiting_a_graph])
def test_nodes_routers_and_reducers_run_in_the_calling_thread(first, how, store):
    assert run(routed(first, plain).compile(store=store), how) == ["seed", "plain", "plain"]
    assert ran_here() == {"node": True, "router": True, "reducer": True}


def test_that_holds_around_async_nodes_and_parallel_steps(how, store):
    wide = side_by_side(awaiting, lambda _: {"log": ["worker"]}).compile()
    log = run(routed(plain, awaiting, plain, wide, plain).compile(store=store), how)
    assert log == ["seed", "plain", "async", "plain", "async", "worker", "plain"]
    assert ran_here() == {"node": True, "router": True, "reducer": True}


def test_that_holds_beside_an_async_router(how):
    async def choose(state):
        await anyio.sleep(0)
        return END

    app = routed(plain).add_conditional_edges("n0", choose).compile()
    assert run(app, how) == ["seed", "plain"]
    assert ran_here() == {"node": True, "router": True, "reducer": True}


def test_retries_fallbacks_and_middleware_keep_the_thread(how):
    def failing(state):
        note("node")
        raise ConnectionError

    async def through(call, proceed):
        return await proceed(call)

    options = {"retry": Retry(attempts=2, delay=0), "on_failure": lambda s, _: plain(s)}
    assert run(routed(failing, middleware=through, **options).compile(), how) == ["seed", "plain"]
    assert [what for what, *_ in places].count("node") == 3
    assert all(ran_here().values())


def test_parallel_tasks_overlap_in_workers_while_their_routers_stay(how):
    both = threading.Barrier(2, timeout=30)

    def meet(state):
        both.wait()
        return plain(state)

    branch = routed(meet).compile()
    assert run(side_by_side(branch, branch).compile(), how) == ["seed", "plain", "plain"]
    assert ran_here() == {"node": False, "router": True, "reducer": True}


def test_graphs_that_an_async_node_gathers_overlap_too():
    both = threading.Barrier(2, timeout=30)
    branch = routed(lambda _: {"log": [str(both.wait())]}).compile()

    async def gathering(state):
        results = await asyncio.gather(branch.invoke({}), branch.invoke({}))
        return {"log": sorted(result.state["log"][0] for result in results)}

    assert run(routed(gathering).compile(), "invoke") == ["seed", "0", "1"]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_node_under_a_timeout_can_still_be_abandoned(how, is_nested):
    release = threading.Event()

    def stuck(state):
        release.wait(30)

    app = routed(routed(stuck).compile() if is_nested else stuck, timeout=0.02).compile()
    with pytest.raises(NodeTimeoutError):
        run(app, how)
    release.set()


async def test_a_thread_whose_loop_is_running_is_not_used(how):
    assert run(routed(plain).compile(), how) == ["seed", "plain"]
    assert threading.get_ident() not in {thread for _, thread, _ in places}


def test_update_state_runs_its_reducers_here():
    app = routed(plain).compile(store=open_store(":memory:")).sync
    app.update_state("t", SEED)
    assert app.update_state("t", SEED).state["log"] == ["seed", "seed"]
    assert ran_here() == {"reducer": True}


def test_a_node_shares_the_callers_sqlite_transaction(how, store):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table notes (text)")
        connection.execute("insert into notes values ('uncommitted')")

        def read(state, rt):
            rt.sync.emit("reading")
            return {"log": [text for (text,) in connection.execute("select text from notes")]}

        assert run(routed(read).compile(store=store), how) == ["seed", "uncommitted"]


def test_context_variables_reach_a_node_and_go_no_further(how, store):
    user = ContextVar("user")
    user.set("caller")

    def change(state, rt):
        seen = user.get()
        user.set("node")
        rt.sync.emit("changed")
        return {"log": [seen, user.get()]}

    log = run(routed(change, change).compile(store=store), how)
    assert (log, user.get()) == (["seed", "caller", "node", "caller", "node"], "caller")


def test_async_nodes_of_all_threads_share_one_loop():
    async def which(state):
        return {"log": [str(id(asyncio.get_running_loop()))]}

    app = routed(plain, which).compile()
    with ThreadPoolExecutor(3) as pool:
        assert len({log[-1] for log in pool.map(run, [app] * 6, ["invoke", "stream"] * 3)}) == 1


def test_a_lambda_may_give_a_coroutine(how):
    assert run(routed(lambda s: awaiting(s), plain).compile(), how) == ["seed", "async", "plain"]
    assert all(ran_here().values())


def test_a_node_may_run_a_loop_of_its_own_which_the_reader_never_sees():
    def node(state, rt):
        async def speak():
            for word in "ab":
                await asyncio.sleep(0)
                rt.sync.emit(word)

        asyncio.run(speak())

    for _ in routed(node).compile().sync.stream({}, modes="custom"):
        note("reader")
    assert [has_no_loop for what, _, has_no_loop in places if what == "reader"] == [True, True]


@pytest.mark.parametrize("depth", ["root", "subgraph", "invoked", "streamed"])
def test_the_reader_has_each_part_before_the_node_goes_on(depth, store):
    events = []

    def speak(state, rt):
        for number in range(3):
            rt.sync.emit(number)
            events.append(f"sent {number}")

    speaker = routed(speak).compile()

    def read_all(state):
        assert [part.data for part in speaker.sync.stream({}, modes="custom")] == [0, 1, 2]

    bodies = {"root": speak, "subgraph": speaker, "streamed": read_all}
    body = bodies.get(depth, lambda _: speaker.sync.invoke({}) and None)
    for part in routed(body).compile(store=store).sync.stream({}, modes="custom"):
        events.append(f"read {part.data}")
    assert events == ["read 0", "sent 0", "read 1", "sent 1", "read 2", "sent 2"]


def test_the_reader_has_a_steps_update_before_the_next_node_begins(store):
    for _ in routed(plain, plain).compile(store=store).sync.stream({}):
        note("reader")
    order = [what for what, *_ in places if what in ("node", "reader")]
    assert order == ["node", "reader", "node", "reader"]


@pytest.mark.parametrize("helpers", [1, 3])
def test_a_node_may_wait_for_threads_that_emit_more_than_the_buffer_holds(helpers, store):
    def node(state, rt):
        def speak():
            for number in range(40):
                rt.sync.emit(number)

        with ThreadPoolExecutor(helpers) as pool:
            for future in [pool.submit(copy_context().run, speak) for _ in range(helpers)]:
                future.result(30)
        rt.sync.emit(40)

    parts = list(routed(node).compile(store=store).sync.stream({}, modes="custom", buffer=2))
    assert sorted(part.data for part in parts[:-1]) == sorted(list(range(40)) * helpers)
    assert (parts[-1].data, parts[-1].seq) == (40, 40 * helpers)


def test_a_slow_reader_holds_back_an_async_graph_that_a_node_calls():
    sent = []

    async def flood(state, rt):
        for number in range(100):
            await rt.emit(number)
            sent.append(number)

    flooding = routed(flood, state=Bare).compile()
    app = routed(lambda _: flooding.sync.invoke({}) and None).compile()
    for part in app.sync.stream({}, modes="custom", buffer=4):
        time.sleep(0.0005)
        assert len(sent) - (part.seq + 1) <= 4 + 2
    assert len(sent) == 100


def endless(events):
    def node(state, rt):
        try:
            while "again" not in events:
                rt.sync.emit("more")
        except BaseException as error:
            note("unwinding")
            events.append(type(error))
            raise

    return node


@pytest.mark.parametrize("is_called", [False, True])
def test_leaving_a_stream_unwinds_its_node_in_this_thread(is_called, store):
    events = []
    node = endless(events)
    called = routed(node).compile()
    app = routed((lambda _: called.sync.invoke({}) and None) if is_called else node, plain)
    stream = app.compile(store=store).sync.stream({}, modes="custom")
    for _ in stream:
        break
    assert (events, stream.result.reason) == ([StepstreamError], "cancelled")
    assert ran_here() == {"router": True, "unwinding": True}
    if store is not None:
        events.append("again")
        resumed = app.compile(store=store).sync.invoke(None, thread=stream.thread)
        assert resumed.state["log"] == ["plain"]


def test_leaving_between_steps_starts_no_other_node(store):
    with routed(plain, plain).compile(store=store).sync.stream({}) as parts:
        next(parts)
    assert [what for what, *_ in places].count("node") == 1
    assert parts.result.next == ("n1",)


def test_a_result_is_kept_if_the_reader_leaves_before_its_barrier():
    app = routed(awaiting, plain).compile(store=open_store(":memory:")).sync
    for part in app.stream({}, modes="tasks", thread="t"):
        if part.data.event == "finish":
            break
    modes = {"modes": "tasks", "thread": "t"}
    assert {part.node for part in app.stream(None, **modes)} == {"n1"}


def test_a_stream_that_is_dropped_unwinds_its_node(store):
    events = []
    stream = routed(endless(events)).compile(store=store).sync.stream({}, modes="custom")
    next(stream)
    del stream
    gc.collect()
    assert len(events) == 1


def test_a_run_that_has_ended_is_freed_without_the_cycle_collector():
    context = threading.Event()
    watched = weakref.ref(context)
    gc.disable()
    try:
        inner.sync.invoke({}, context=context)
        list(inner.sync.stream({}, context=context))
        del context
        assert watched() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("signal", [KeyboardInterrupt, SystemExit])
def test_what_unwinds_a_node_unwinds_its_caller(how, store, signal):
    def stop(state):
        raise signal

    with pytest.raises(signal):
        run(routed(stop, plain).compile(store=store), how)
    assert "node" not in ran_here()


def test_a_question_waits_for_a_stream_that_its_node_has_left_open():
    def speak(state, rt):
        for number in range(5):
            rt.sync.emit(number)
        return plain(state)

    speaker = routed(speak, plain).compile()
    asker = routed(lambda _, rt: {"log": [rt.sync.interrupt("name")]}).compile()

    def node(state):
        with speaker.sync.stream({}, modes="custom", buffer=1) as parts:
            next(parts)
            return asker.sync.invoke({}).state

    app = routed(node).compile(store=open_store(":memory:")).sync
    [question] = app.invoke({}, thread="t").interrupts
    assert [what for what, *_ in places].count("node") == 2
    assert question.key == "name"


def test_a_node_is_asked_and_answered_in_this_thread():
    def ask(state, rt):
        rt.sync.once("first", note, "once")
        return {"log": [rt.sync.interrupt("name")]}

    app = routed(ask).compile(store=open_store(":memory:")).sync
    [last] = app.stream({}, thread="t")
    assert app.invoke(Resume({last.data[0].id: "Ada"}), thread="t").state["log"] == ["Ada"]
    assert ran_here() == {"once": True, "router": True, "reducer": True}


def count(state, rt):
    for number in range(20):
        rt.sync.emit(number)


async def test_starlette_may_read_a_generator_in_any_thread_of_its_pool():
    app, read = routed(count).compile(), []

    def numbers():
        for part in app.sync.stream({}, modes="custom", buffer=1):
            yield part.data

    async def respond():
        read.append([number async for number in iterate_in_threadpool(numbers())])

    async with anyio.create_task_group() as group:
        for _ in range(6):
            group.start_soon(respond)
    assert read == [list(range(20))] * 6


async def test_a_plain_handler_in_that_pool_keeps_its_thread():
    def handler():
        list(routed(plain).compile().sync.stream({}))
        return ran_here()

    assert await anyio.to_thread.run_sync(handler) == dict.fromkeys(("router", "node"), True) | {
        "reducer": True
    }


def test_another_thread_may_read_on_between_nodes_but_not_inside_one():
    with ThreadPoolExecutor(1) as pool:
        with routed(plain, count).compile().sync.stream({}, modes=["updates", "custom"]) as parts:
            assert pool.submit(next, parts).result().type == "updates"
            assert next(parts).data == 0
            with pytest.raises(StepstreamError, match="Read a blocking stream in one thread"):
                pool.submit(next, parts).result()
    assert parts.result.reason == "cancelled"
