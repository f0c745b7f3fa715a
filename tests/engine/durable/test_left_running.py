"""What a node leaves running is stopped or finished before its result is recorded."""

import asyncio
import contextvars
import threading

import anyio
import pytest

from stepstream import START, NodeTimeoutError, Retry, StateGraph, StepstreamError
from tests.engine.durable.graphs import Boom, State, answering, kinds, line, logs

only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


class Slow:
    """A graph whose first node ends only once it is let go."""

    def __init__(self):
        self.has_begun, self.may_end, self.events = anyio.Event(), anyio.Event(), []
        self.app = line(wait=self._wait, then=logs("then", self.events)).compile()

    async def _wait(self, state):
        self.has_begun.set()
        try:
            await self.may_end.wait()
        finally:
            self.events.append("left")

    async def let_go(self, state):
        self.events.append("next step")
        self.may_end.set()
        await anyio.sleep(0.02)


async def assert_stopped_in_time(slow, app, restart):
    result = await app.invoke({}, thread="t")
    assert slow.events == ["left", "next step"]
    assert "substep" not in await kinds(app)
    assert (await (await restart(app)).get_state("t")).state == result.state == State(n=1)


@only_asyncio
async def test_gather_leaves_a_graph_behind_when_another_fails(store, restart):
    slow = Slow()

    async def fail(state):
        await slow.has_begun.wait()
        raise Boom

    async def gather(state):
        try:
            await asyncio.gather(line(fail=fail).compile().invoke({}), slow.app.invoke({}))
        except Exception:
            return {"n": 1}

    app = line(gather=gather, after=slow.let_go).compile(store=store)
    await assert_stopped_in_time(slow, app, restart)


async def read(app):
    async for _ in app.stream({}):
        pass


@pytest.mark.parametrize("call", [lambda app: app.invoke({}), read])
async def test_a_graph_in_a_task_of_the_programs_is_stopped_and_told_so(store, restart, call):
    slow, errors = Slow(), []

    async def in_background():
        with pytest.raises(StepstreamError) as caught:
            await call(slow.app)
        errors.append(str(caught.value))

    async def spawn(state):
        group.start_soon(in_background)
        await slow.has_begun.wait()
        return {"n": 1}

    async with anyio.create_task_group() as group:
        app = line(spawn=spawn, after=slow.let_go).compile(store=store)
        await assert_stopped_in_time(slow, app, restart)
    [error] = errors
    assert "Node 'spawn' ended while a graph that it had called was still running" in error


async def test_a_graph_in_a_thread_of_the_nodes_is_stopped(store, restart):
    slow, errors = Slow(), []

    def call():
        with pytest.raises(StepstreamError) as caught:
            slow.app.sync.invoke({})
        errors.append(caught.value)

    async def spawn(state):
        threads.append(threading.Thread(target=contextvars.copy_context().run, args=[call]))
        threads[0].start()
        await slow.has_begun.wait()
        return {"n": 1}

    threads = []
    app = line(spawn=spawn, after=slow.let_go).compile(store=store)
    await assert_stopped_in_time(slow, app, restart)
    await anyio.to_thread.run_sync(threads[0].join)
    assert len(errors) == 1


async def test_a_graph_that_a_failed_attempt_left_does_not_write_into_the_next(store, restart):
    slow = Slow()

    async def in_background():
        with pytest.raises(StepstreamError, match="still running"):
            await slow.app.invoke({})

    async def flaky(state, rt):
        if rt.attempt == 1:
            group.start_soon(in_background)
            await slow.has_begun.wait()
            raise ConnectionError
        await slow.let_go(state)
        return {"n": 1}

    async with anyio.create_task_group() as group:
        app = line(flaky=flaky).compile(store=store, retry=Retry(delay=0))
        await assert_stopped_in_time(slow, app, restart)


@only_asyncio
async def test_a_graph_with_a_context_or_a_thread_of_its_own_outlives_the_node(store):
    apart, stored, tasks = Slow(), Slow(), []

    async def spawn(state):
        tasks.append(asyncio.create_task(apart.app.invoke({}), context=contextvars.Context()))
        tasks.append(asyncio.create_task(stored.app.with_store(store).invoke({}, thread="own")))
        await apart.has_begun.wait()
        await stored.has_begun.wait()

    await line(spawn=spawn).compile(store=store).invoke({})
    apart.may_end.set()
    stored.may_end.set()
    assert [result.state.log for result in await asyncio.gather(*tasks)] == [["then"]] * 2


@pytest.mark.parametrize("ending", ["fails", "asks"])
async def test_an_effect_that_was_left_running_is_finished_and_not_repeated(store, restart, ending):
    paid, has_begun = [], anyio.Event()

    async def pay():
        has_begun.set()
        await anyio.sleep(0.02)
        paid.append(1)
        return "receipt"

    async def hasty(state, rt):
        if not has_begun.is_set():
            group.start_soon(rt.once, "pay", pay)
            await has_begun.wait()
            if ending == "fails":
                raise Boom
        return {"log": [await rt.interrupt("q"), await rt.once("pay", pay)]}

    app = line(hasty=hasty).compile(store=store, retry=Retry(delay=0, on=Boom))
    async with anyio.create_task_group() as group:
        waiting = await app.invoke({}, thread="t")
    result = await (await restart(app)).invoke(answering(waiting, q="yes"), thread="t")
    assert (result.state.log, paid) == (["yes", "receipt"], [1])


async def test_an_effect_that_was_left_running_ends_with_the_nodes_timeout(store):
    async def in_background(rt):
        with pytest.raises(StepstreamError, match=r"rt.once\('hang'\) was still running"):
            await rt.once("hang", anyio.sleep_forever)

    async def slow(state, rt):
        group.start_soon(in_background, rt)
        await anyio.sleep_forever()

    graph = StateGraph(State).add_node(slow, timeout=0.05).add_edge(START, "slow")
    async with anyio.create_task_group() as group:
        with pytest.raises(NodeTimeoutError):
            await graph.compile(store=store).invoke({})
