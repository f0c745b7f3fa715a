"""How the parameters and annotations of nodes, routers, reducers and tools are read."""

import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, TypedDict

import pytest

from stepstream import END, Command, GraphError, Runtime, StateGraph, open_store
from stepstream.llm import FakeModel, agent
from tests.engine.steps.kit import Notes, chain, final, returns

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from langchain_core.runnables import RunnableConfig

lazy_annotations = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")


def bare(state, config): ...
def keyword_only(state, *, config): ...
def as_dict(state, config: dict): ...
def optional(state, settings: "RunnableConfig | None" = None): ...
def third(state, rt, config: "RunnableConfig" = None): ...


@pytest.mark.parametrize("function", [bare, keyword_only, as_dict, optional, third])
def test_a_config_parameter_is_told_what_to_write(function):
    advice = r"Write \(state, rt: Runtime\).*rt\.context"
    with pytest.raises(GraphError, match=advice):
        chain(Notes, a=function)
    with pytest.raises(GraphError, match=advice):
        chain(Notes, a=returns(None)).add_conditional_edges("a", function)


def test_a_config_parameter_that_gets_a_value_is_left_alone():
    def bound(state, config):
        return {"n": config["n"]}

    def annotated(state, config: Runtime):
        return {"log": [config.node]}

    graph = chain(Notes, a=partial(bound, config={"n": 3}), b=annotated)
    assert final(graph) == {"n": 3, "log": ["b"]}


def test_a_runtime_that_would_stay_none_is_refused():
    def by_keyword(state, *, rt: Runtime | None = None): ...

    with pytest.raises(GraphError, match=r"never be passed `rt`.*\(state, rt: Runtime\)"):
        chain(Notes, a=by_keyword)


@lazy_annotations
def test_functions_may_use_names_that_only_a_type_checker_imports():
    def join(old: Sequence, new: Sequence[int]):
        return [*old, *new]

    def count() -> Sequence:
        return [1]

    async def work(state: Mapping, rt: Runtime[Mapping] = None) -> Command[Literal["b"]]:
        return Command(update={"items": await rt.once("count", count)}, goto="b")

    def route(state: Mapping) -> Sequence:
        return END

    class State(TypedDict):
        items: Annotated[list, join]

    graph = chain(State, work=work).add_node("b", returns(None)).add_conditional_edges("b", route)
    app = graph.compile(store=open_store(":memory:"))
    assert app.sync.invoke({"items": [0]}).state == {"items": [0, 1]}
    assert "work -.-> b" in app.mermaid()


@lazy_annotations
def test_a_tool_needs_only_the_types_of_its_parameters():
    def lookup(word: str) -> Sequence:
        """Look a word up."""

    def vague(words: Sequence[str]):
        """Look words up."""

    assert agent(FakeModel(["ok"]), [lookup]).compile().sync.invoke({"messages": "hi"}).state
    with pytest.raises(GraphError, match=r"Sequence.*cannot be resolved"):
        agent(FakeModel(["ok"]), [vague])


@lazy_annotations
def test_a_state_field_whose_type_is_unknown_is_named():
    class State(TypedDict):
        items: Sequence[int]

    with pytest.raises(GraphError, match=r"State.*'Sequence'.*import"):
        StateGraph(State)
