"""Routers that are `async def`, and the rule that any router only reads."""

import asyncio
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial, wraps

import anyio
import numpy
import pytest

from stepstream import END, START, Command, GraphError, Send, StepstreamError, get_runtime
from stepstream.channels.values.frozen import InPlaceError
from tests.engine.steps import kit
from tests.engine.steps.kit import Notes, chain, returns, says, side_by_side, talkers


async def goes(choice, state):
    await anyio.lowlevel.checkpoint()
    return choice


def passing_on(function):
    @wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


class ToB:
    async def __call__(self, state):
        return "b"


async def to_b(state):
    return "b"


@pytest.mark.parametrize("router", [to_b, partial(goes, "b"), ToB(), passing_on(to_b)])
@pytest.mark.parametrize("source", [START, "a"])
async def test_any_async_callable_routes(router, source):
    graph = talkers("a", "b").add_edge(START, "a").add_conditional_edges(source, router)
    assert (await graph.compile().invoke({})).state.log == ["a", "b"]
    assert (await chain(Notes, inner=graph.compile()).compile().invoke({})).state.log == ["a", "b"]


async def test_it_sees_the_merged_state_and_the_context():
    seen = []

    async def router(state, rt):
        seen.append((list(state.log), rt.context, get_runtime().context))
        return END

    graph = side_by_side(Notes, a=says("a"), b=says("b")).add_conditional_edges("a", router)
    await graph.compile().invoke({}, context="key")
    assert seen == [(["a", "b"], "key", "key")]


async def test_routers_wait_side_by_side_and_their_timing_changes_nothing():
    second_is_done = anyio.Event()

    async def first(state):
        await second_is_done.wait()
        return Send("echo", "from a")

    async def second(state):
        second_is_done.set()
        return Send("echo", "from c")

    graph = side_by_side(Notes, a=returns(None), b=returns(None), c=returns(None))
    graph.add_node("echo", lambda word: {"log": [word]})
    graph.add_conditional_edges("a", first).add_conditional_edges("c", second)
    graph.add_conditional_edges("b", lambda state: Send("echo", "from b"))
    with anyio.fail_after(30):
        assert (await graph.compile().invoke({})).state.log == ["from a", "from b", "from c"]


async def test_a_failure_comes_bare_and_cancels_the_other_routers():
    async def fails(state):
        raise KeyError("no way") from OSError("the cause")

    graph = side_by_side(Notes, a=says("a"), b=says("b")).add_conditional_edges("b", fails)
    graph.add_conditional_edges("a", sleeps)
    with pytest.raises(KeyError, match="no way") as caught:
        await graph.compile().invoke({})
    assert caught.value.__notes__ == ["Raised by the router after 'b' in step 1."]
    assert isinstance(caught.value.__cause__, OSError)


async def sleeps(state):
    await anyio.sleep_forever()


async def test_it_is_not_called_where_a_plain_one_would_not_be():
    skipping = chain(Notes, a=returns(Command(follow_edges=False)))
    leaving = chain(Notes, a=returns(Command(update={"n": 1}, parent=True)))
    graph = side_by_side(
        Notes,
        skipping=skipping.add_conditional_edges("a", sleeps).compile(),
        leaving=leaving.add_conditional_edges("a", sleeps).compile(),
    )
    with anyio.fail_after(30):
        assert (await graph.compile().invoke({})).state.n == 1


async def test_the_nodes_update_is_streamed_while_its_router_waits_and_leaving_stops_it():
    app = chain(Notes, a=says("a")).add_conditional_edges("a", sleeps).compile()
    with anyio.fail_after(30):
        async with app.stream({}) as parts:
            assert (await anext(parts)).data == {"a": {"log": ["a"]}}


async def test_its_context_variables_are_its_own():
    variable = ContextVar("variable", default="the caller's")

    async def router(state):
        variable.set("the router's")
        await anyio.lowlevel.checkpoint()
        return "a" if variable.get() == "the router's" else END

    app = talkers("a").add_conditional_edges(START, router).compile()
    assert (await app.invoke({})).state.log == ["a"]
    assert variable.get() == "the caller's"


async def test_a_graph_that_it_calls_is_a_run_of_its_own():
    judge = chain(Notes, judge=says("b")).compile()

    async def router(state):
        return (await judge.invoke({})).state.log

    inner = talkers("b").add_conditional_edges(START, router).compile()
    parts = await kit.collect(chain(Notes, inner=inner).compile().stream({}))
    assert [part.node for part in parts] == ["b", "inner"]


def test_a_cancelled_future_is_its_failure_and_not_the_runs_cancellation():
    async def router(state):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    graph = side_by_side(Notes, a=says("a"), b=says("b")).add_conditional_edges("a", router)
    graph.add_conditional_edges("b", partial(goes, END))
    with pytest.raises(StepstreamError, match="router after 'a' awaited something that had been"):
        asyncio.run(graph.compile().invoke({}))


def test_a_lambda_that_returns_a_coroutine_is_told_what_to_write():
    graph = talkers("b").add_conditional_edges(START, lambda state: to_b(state))
    with pytest.raises(GraphError, match="Pass the async function itself"):
        kit.final(graph)


@dataclass
class Job:
    done: bool = False


class Jobs:
    n: int = 0
    anything: object = None
    jobs: list[Job] = []


KINDS = [kit.as_struct, kit.as_dataclass, kit.as_pydantic, kit.as_typeddict]


def as_async(router):
    async def awaited(state):
        return router(state)

    return awaited


@pytest.fixture(params=[lambda router: router, as_async], ids=["plain", "async"])
def route(request):
    def run(kind, router, **given):
        graph = chain(kind(Jobs), a=returns(None)).add_node("b", lambda arg: sent.append(arg))
        sent = []
        kit.final(graph.add_conditional_edges("a", request.param(router)), {"n": 0, **given})
        return sent

    return run


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", [{"n": 1}, {"anything": numpy.zeros(2)}], ids=["int", "array"])
def test_a_router_that_assigns_to_its_state_fails(route, kind, change):
    def router(state):
        kit.assign(state, **change)
        return END

    with pytest.raises(InPlaceError, match=f"router after 'a' assigned {min(change)!r}"):
        route(kind, router, anything=None)


@pytest.mark.parametrize("kind", KINDS)
def test_a_router_that_changes_a_model_fails(route, kind):
    def router(state):
        kit.fields(state)["jobs"][0].done = True
        return END

    with pytest.raises(InPlaceError, match="router after 'a' changed a Job in 'jobs'"):
        route(kind, router, jobs=[Job()])


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_that_a_router_sends_on_is_not_lost(route, kind):
    def router(state):
        kit.fields(state)["jobs"][0].done = True
        return Send("b", kit.assign(state, n=5))

    [sent] = route(kind, router, jobs=[Job()])
    assert (kit.fields(sent)["n"], kit.fields(sent)["jobs"]) == (5, [Job(done=True)])
