"""What `describe` tells of a compiled graph."""

import operator
from typing import Annotated

import pytest
from msgspec import Struct

from stepstream import END, START, Private, StateGraph, UpdateError
from stepstream.engine.api.description import Edge, describe


class State(Struct):
    question: str = ""
    notes: Annotated[list[str], operator.add] = []
    secret: Annotated[str, Private] = "hidden"


class Question(Struct):
    question: str
    secret: str


def nothing(state):
    return None


def one_node(**options):
    return StateGraph(State, **options).add_node("a", nothing).add_edge(START, "a").compile()


def test_a_client_writes_the_fields_of_the_input_that_are_not_private():
    assert describe(one_node()).writable == ["question", "notes"]
    graph = describe(one_node(input=Question))
    assert graph.writable == list(graph.input_schema()["properties"]) == ["question"]
    graph.check_input({"question": "Why?"})
    with pytest.raises(UpdateError, match="question"):
        graph.check_input({"question": 5})
    for name in ("secret", "notes", "absent"):
        with pytest.raises(UpdateError) as refusal:
            graph.check_input({name: ""})
        assert str(refusal.value) == (
            f"The input has {name!r}, which callers cannot write. The choices are: 'question'."
        )


def test_private_fields_are_shown_only_on_request():
    graph = describe(one_node())
    assert list(graph.state_schema()["properties"]) == ["question", "notes"]
    assert list(graph.state_schema(private=True)["properties"]) == graph.fields
    shown = graph.without_private(State("Why?", secret="key"))
    assert graph.values_of(shown) == {"question": "Why?", "notes": [], "secret": "hidden"}


def test_nodes_and_edges():
    builder = StateGraph(State).add_node("inner", one_node()).add_node("b", nothing)
    builder.add_conditional_edges(START, lambda state: "go", {"go": "inner", "stop": END})
    builder.add_edge("inner", "b").add_conditional_edges("b", lambda state: END)
    graph = describe(builder.compile())
    assert graph.edges == [
        Edge(START, "inner", "choice", "go"),
        Edge(START, END, "choice", "stop"),
        Edge("inner", "b", "edge"),
    ]
    assert graph.open_ended == ["b"]
    assert graph.nodes["b"] is None
    assert graph.nodes["inner"].edges == [Edge(START, "a", "edge"), Edge("a", END, "edge")]
