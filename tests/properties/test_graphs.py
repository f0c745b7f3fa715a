"""A random graph does what the reference interpreter says, and what LangGraph does."""

import langgraph.graph
import langgraph.types
import pytest
from langgraph.errors import InvalidUpdateError

from stepstream import UpdateError

from .graphs import INPUT, State, build, graphs
from .harness import for_all
from .reference import TwoWrites, states_of


async def values_of(spec):
    async with build(spec).stream(INPUT, modes="values", subgraphs=False) as parts:
        return [part.data async for part in parts]


@for_all(150, spec=graphs())
async def test_a_graph_passes_through_the_states_of_the_reference(spec):
    try:
        expected = states_of(spec, INPUT)
    except TwoWrites:
        with pytest.raises(UpdateError, match="'note'"):
            await values_of(spec)
    else:
        assert await values_of(spec) == expected


def build_in_langgraph(spec):
    def router(choice):
        return lambda state: choice(state, langgraph.types.Send)

    def function(name, work):
        def run(state):
            update = work.update(name, state)
            goto = router(work.goto)(update) if work.goto else ()
            return langgraph.types.Command(update=update, goto=goto)

        return run

    graph = langgraph.graph.StateGraph(State)
    for name, work in spec.nodes.items():
        graph.add_node(name, function(name, work))
    for source, target in spec.edges:
        graph.add_edge(source, target)
    for join in spec.joins:
        graph.add_edge(join.sources, join.target)
    for source, choice in spec.routers.items():
        graph.add_conditional_edges(source, router(choice))
    return graph.compile()


@for_all(60, spec=graphs(portable=True))
async def test_a_graph_passes_through_the_same_states_as_in_langgraph(spec):
    try:
        expected = list(build_in_langgraph(spec).stream(INPUT, stream_mode="values"))
    except InvalidUpdateError:
        with pytest.raises(UpdateError, match="'note'"):
            await values_of(spec)
    else:
        assert await values_of(spec) == expected
