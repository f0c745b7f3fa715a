"""Promise 7: a graph that a node calls is a subgraph too."""

import anyio
import pytest

from stepstream import START, Command, GraphError, Retry, StateGraph
from tests.engine.steps.kit import Notes, chain, collect, raises, returns, says

double = chain(Notes, double=lambda state: {"n": state.n * 2, "log": ["doubled"]}).compile()


def by_invoke(app):
    async def node(state):
        return {"n": (await app.invoke({"n": state.n})).state.n}

    return node


def by_stream(app):
    async def node(state):
        async with app.stream({"n": state.n}) as parts:
            await collect(parts)
        return {"n": parts.result.state.n}

    return node


def by_bare_stream(app):
    async def node(state):
        return {"n": (await collect(app.stream({"n": state.n}, modes="values")))[-1].data.n}

    return node


def by_sync_invoke(app):
    return lambda state: {"n": app.sync.invoke({"n": state.n}).state.n}


def by_sync_stream(app):
    return lambda state: {"n": list(app.sync.stream({"n": state.n}, modes="values"))[-1].data.n}


@pytest.fixture(params=[by_invoke, by_stream, by_bare_stream, by_sync_invoke, by_sync_stream])
def calling(request):
    """Makes a node that passes `n` through a graph, in each way that a node can."""
    return request.param


async def test_a_called_graph_streams_as_a_subgraph_and_writes_nothing_itself(calling):
    stream = chain(Notes, outer=calling(double)).compile().stream({"n": 2})
    seen = [(part.namespace, part.node) async for part in stream]
    assert seen == [(("outer",), "double"), ((), "outer")]
    assert stream.result.state == Notes(n=4)


async def test_a_called_graph_inherits_the_context_and_thread(calling, store):
    child = chain(Notes, a=lambda _, rt: {"n": rt.context[rt.thread]}).compile()
    app = chain(Notes, outer=calling(child)).compile(store=store)
    assert (await app.invoke({}, context={"t": 7}, thread="t")).state.n == 7


async def test_a_called_graphs_exception_reaches_the_caller_as_it_is(calling):
    error = KeyError("inner")
    with pytest.raises(KeyError, match="node 'a' in step 1 of subgraph 'outer'") as caught:
        await (
            chain(Notes, outer=calling(chain(Notes, a=raises(error)).compile()))
            .compile()
            .invoke({})
        )
    assert caught.value is error


async def test_a_command_to_the_parent_ends_the_calling_node(calling):
    child = chain(Notes, a=returns(Command(update={"n": 9}, goto="jump", parent=True))).compile()
    graph = chain(Notes, outer=calling(child)).add_node("jump", says("jump"))
    assert (await graph.compile().invoke({})).state == Notes(n=9, log=["jump"])


async def test_calls_in_one_task_are_numbered_in_call_order():
    async def thrice(state):
        await double.invoke(state)
        async with anyio.create_task_group() as group:
            group.start_soon(double.invoke, state)
            group.start_soon(double.invoke, state)

    parts = await collect(chain(Notes, outer=thrice).compile().stream({}))
    assert parts[0].namespace == ("outer",)
    assert {part.namespace for part in parts[1:]} == {("outer#2",), ("outer#3",), ()}


async def test_a_node_reads_a_called_graph_in_modes_of_its_own():
    async def speak(_, rt):
        await rt.emit("hello")

    async def listen(_):
        parts = await collect(chain(Notes, speak=speak).compile().stream({}, modes="custom"))
        return {"log": [f"{part.data} {part.namespace}" for part in parts]}

    parts = await collect(chain(Notes, listen=listen).compile().stream({}))
    assert [part.data for part in parts] == [{"speak": {}}, {"listen": {"log": ["hello ()"]}}]


async def test_a_stream_that_a_node_leaves_early_is_stopped_before_the_next_step():
    events = []

    async def endless(_, rt):
        try:
            await rt.emit("first")
            await anyio.sleep_forever()
        finally:
            events.append("stopped")

    async def peek(_):
        async for _ in chain(Notes, endless=endless).compile().stream({}, modes="custom"):
            break

    await chain(Notes, peek=peek, then=lambda _: events.append("next")).compile().invoke({})
    assert events == ["stopped", "next"]


async def test_a_node_may_catch_a_called_graphs_error_and_call_another():
    async def careful(state):
        with pytest.raises(KeyError):
            await chain(Notes, a=raises(KeyError())).compile().invoke({})
        return await by_invoke(double)(state)

    assert (await chain(Notes, careful=careful).compile().invoke({"n": 2})).state.n == 4


@pytest.mark.parametrize("stored", [False, True])
async def test_a_retried_node_calls_its_graphs_afresh(stored, store):
    async def flaky(_, rt):
        result = await double.invoke({"n": rt.attempt})
        if rt.attempt == 1:
            raise ConnectionError
        return {"n": result.state.n}

    app = chain(Notes, flaky=flaky).compile(retry=Retry(delay=0), store=store if stored else None)
    assert (await app.invoke({})).state.n == 4


@pytest.mark.parametrize("stored", [False, True])
async def test_on_failure_may_call_another_graph_than_the_one_that_failed(stored, store):
    async def fall_back(state, _):
        return await by_invoke(double)(state)

    broken = by_invoke(chain(Notes, a=raises(KeyError())).compile())
    graph = StateGraph(Notes).add_node("a", broken, on_failure=fall_back).add_edge(START, "a")
    assert (await graph.compile(store=store if stored else None).invoke({"n": 2})).state.n == 4


async def test_a_call_that_names_a_thread_is_a_run_of_its_own(store):
    separate = double.with_store(store)

    async def outer(_):
        await separate.invoke({"n": 1}, thread="own")

    parts = await collect(chain(Notes, outer=outer).compile().stream({}))
    assert [part.node for part in parts] == ["outer"]
    assert (await separate.get_state("own")).state.n == 2


async def test_a_thread_option_in_a_call_is_refused():
    async def outer(_):
        await double.invoke({}, steps=1)

    with pytest.raises(GraphError, match=r"steps does not apply.*thread="):
        await chain(Notes, outer=outer).compile().invoke({})
