"""Parts from subgraphs: where they say they are from, and when they arrive."""

import anyio
import pytest

from stepstream import START, MessageChunk, Send, StateGraph
from tests.engine.streams.graphs import (
    PLACES,
    State,
    chain,
    collect,
    collect_failing,
    count,
    data,
    fan_out,
    logs,
    raises,
)


async def speak(state, rt):
    await rt.emit(rt.namespace)


def origins(parts):
    return [(part.namespace, part.node) for part in parts]


@pytest.mark.parametrize(
    ("place", "namespace"),
    [
        ("root", ()),
        ("sent", ()),
        ("subgraph", ("child",)),
        ("sent subgraph of a subgraph", ("child", "worker:0")),
        ("called graph", ("caller",)),
        ("streamed graph", ("reader",)),
    ],
)
async def test_the_namespace_lists_the_tasks_that_lead_to_the_part(place, namespace):
    [part] = await collect(PLACES[place](speak).compile().stream({}, modes="custom"))
    assert part.namespace == part.data == namespace


async def test_a_part_names_the_innermost_node_and_the_step_of_its_own_graph():
    app = chain(first=count, child=chain(a=logs("a"), b=logs("b")).compile()).compile()
    parts = await collect(app.stream({}))
    assert [(part.namespace, part.node, part.task, part.step) for part in parts] == [
        ((), "first", "1:first", 1),
        (("child",), "a", "2:child/1:a", 1),
        (("child",), "b", "2:child/2:b", 2),
        ((), "child", "2:child", 2),
    ]
    assert parts[-1].data == {"child": {"log": ["a", "b"]}}


async def test_a_sent_subgraph_is_named_by_its_index_or_its_key():
    sends = [Send("child", {}), Send("child", {}, key="paris"), Send("child", {})]
    graph = StateGraph(State).add_node("child", chain(speak=speak).compile())
    graph.add_conditional_edges(START, lambda _: sends)
    parts = await collect(graph.compile().stream({}, modes="custom"))
    assert sorted(data(parts)) == [("child:0",), ("child:2",), ("child:paris",)]


async def test_graphs_that_one_task_calls_are_numbered():
    child = chain(speak=speak).compile()

    async def twice(state):
        await child.invoke({})
        await child.invoke({})

    parts = await collect(chain(twice=twice).compile().stream({}, modes="custom"))
    assert origins(parts) == [(("twice",), "speak"), (("twice#2",), "speak")]


async def test_a_graph_that_a_plain_node_calls_is_a_subgraph_too():
    child = chain(speak=speak).compile()

    def call(state):
        child.sync.invoke({})
        return {"n": len(list(child.sync.stream({}, modes="custom")))}

    stream = chain(call=call).compile().stream({}, modes="custom")
    assert data(await collect(stream)) == [("call",), ("call#2",)]
    assert stream.result.state.n == 1


async def test_a_subgraph_shows_its_own_values():
    app = chain(child=chain(a=count).compile()).compile()
    parts = await collect(app.stream({}, modes="values"))
    seen = [(part.namespace, part.data.n) for part in parts]
    assert seen == [((), 0), (("child",), 0), (("child",), 1), ((), 1)]


@pytest.mark.parametrize("place", PLACES)
async def test_nested_parts_arrive_while_their_node_still_runs(place):
    was_read = anyio.Event()

    async def wait_for_reader(state, rt):
        await rt.emit("first")
        await was_read.wait()
        await rt.emit("second")

    async with PLACES[place](wait_for_reader).compile().stream({}, modes="custom") as parts:
        assert (await anext(parts)).data == "first"
        was_read.set()
        assert data(await collect(parts)) == ["second"]


@pytest.mark.parametrize("place", PLACES)
async def test_without_subgraphs_a_stream_is_just_the_roots_parts(place, store):
    async def talk(state, rt):
        await rt.emit("note")
        await rt.emit(MessageChunk("m", "hi"))

    async def outline(**options):
        modes = ["values", "updates", "custom", "messages", "tasks", "debug"]
        parts = await collect(app.stream({}, modes=modes, **options))
        assert [part.seq for part in parts] == list(range(len(parts)))
        return sorted((part.namespace, part.type, part.task or "") for part in parts)

    app = PLACES[place](talk).compile(store=store)
    assert await outline(subgraphs=False) == [entry for entry in await outline() if not entry[0]]


async def test_without_subgraphs_an_error_part_still_says_where_it_is_from():
    app = fan_out(chain(bad=raises(ValueError())).compile(), [{}]).compile()
    parts, _ = await collect_failing(app.stream({}, subgraphs=False))
    assert origins(parts) == [(("worker:0",), "bad")]


async def test_a_node_reads_a_graph_in_its_own_modes_and_namespaces():
    child = chain(speak=speak, inner=chain(a=count).compile()).compile()
    read = []

    async def reader(state):
        read.extend(await collect(child.stream({}, modes="updates")))

    outer = await collect(chain(reader=reader).compile().stream({}, modes="custom"))
    assert origins(read) == [((), "speak"), (("inner",), "a"), ((), "inner")]
    assert [part.seq for part in read] == [0, 1, 2]
    assert origins(outer) == [(("reader",), "speak")]
