"""What a caller may pass: a dict, a state object, `Json`, and only the fields of `input=`."""

import enum
import operator
from collections import Counter, deque
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, TypedDict
from uuid import UUID

import pytest

from stepstream import START, GraphError, Json, StateGraph, UpdateError
from tests.engine.steps.kit import Log, Notes, chain, fields, final, returns, says


def test_a_required_field_must_be_in_the_input(model):
    @model
    class State:
        topic: str
        depth: int
        n: int = 0

    graph = chain(State, a=returns(None))
    assert final(graph, {"depth": 1, "topic": "x"}) == {"topic": "x", "depth": 1, "n": 0}
    with pytest.raises(UpdateError, match=r"input does not set 'topic', 'depth'.*default"):
        final(graph)


def test_a_state_object_is_an_input_and_does_not_repeat_a_default(model):
    @model
    class State:
        n: int = 0
        log: Log = ["default"]

    result = chain(State, a=says("a")).compile().sync.invoke(State(n=2))
    assert result.state == State(n=2, log=["default", "a"])


@pytest.mark.parametrize("given", ["text", 3, [("n", 1)], Notes])
def test_an_input_that_is_no_update_is_refused(given):
    with pytest.raises(UpdateError, match=r"The input gave .* An update is a dict"):
        final(chain(Notes, a=returns(None)), given)


class Account(TypedDict):
    question: str
    is_admin: bool


def test_callers_may_write_only_the_fields_of_the_input_class(kind):
    @kind
    class Question:
        question: str

    graph = StateGraph(Account, input=Question)
    graph.add_node("a", returns({"is_admin": False})).add_edge(START, "a")
    for given in ({"question": "?"}, Question(question="?"), Json({"question": "?"})):
        assert final(graph, given) == {"question": "?", "is_admin": False}
    for given in ({"is_admin": True}, Json({"is_admin": True})):
        with pytest.raises(UpdateError, match=r"'is_admin'.*Question.*callers cannot write it"):
            final(graph, given)


def test_a_state_object_cannot_write_past_the_input_class(model):
    @model
    class State:
        question: str = ""
        is_admin: bool = False

    class Question(TypedDict):
        question: str

    graph = StateGraph(State, input=Question).add_node("a", returns(None)).add_edge(START, "a")
    assert final(graph, State(question="?"))["question"] == "?"
    with pytest.raises(UpdateError, match="'is_admin'"):
        final(graph, State(is_admin=True))


def test_the_input_class_must_be_part_of_the_state():
    class Question(TypedDict):
        qestion: str

    with pytest.raises(GraphError, match=r"'qestion'.*Did you mean 'question'"):
        StateGraph(Account, input=Question)
    with pytest.raises(GraphError, match="The input must be a"):
        StateGraph(Account, input=["question"])


class Colour(enum.Enum):
    RED = "red"


def converted(hint, data):
    state = TypedDict("State", {"value": hint})  # noqa: UP013
    return final(chain(state, a=returns(None)), Json({"value": data}))["value"]


@pytest.mark.parametrize(
    ("hint", "data", "value"),
    [
        (float, 1, 1.0),
        (Decimal, "1.10", Decimal("1.10")),
        (datetime | None, "2020-01-02T03:04:05Z", datetime(2020, 1, 2, 3, 4, 5, tzinfo=UTC)),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Path, "a/b", Path("a/b")),
        (bytes, "aGk=", b"hi"),
        (Colour, "red", Colour.RED),
        (tuple[int, Colour], [1, "red"], (1, Colour.RED)),
        (set[int], [1, 1], {1}),
        (deque[int], [1], deque([1])),
        (Counter[str], {"a": 2}, Counter("aa")),
        (dict[int, Path], {"1": "a"}, {1: Path("a")}),
        (Path | str, "stays text", "stays text"),
        (Any, {"a": [1, None]}, {"a": [1, None]}),
        (Annotated[list[Path], operator.add], ["a"], [Path("a")]),
        (Annotated[list[str], lambda old, item: [*old, item]], "a", ["a"]),
    ],
)
def test_json_is_converted_to_the_fields_type(hint, data, value):
    assert repr(converted(hint, data)) == repr(value)


@pytest.mark.parametrize(
    ("hint", "data", "message"),
    [
        (int, "1", "value must be int, not '1'"),
        (int, True, "value must be int, not bool"),
        (Literal["a"], "b", "value must be 'a', not 'b'"),
        (list[datetime], ["soon"], r"value\[0\] must be datetime, not 'soon'"),
        (tuple[int, int], [1], r"value must be tuple\[int, int\]"),
        (set, [[1]], "'value'"),
        (Log, "text", r"'value'.*write \[item\]"),
    ],
)
def test_json_that_does_not_fit_is_pointed_at(hint, data, message):
    with pytest.raises(UpdateError, match=message):
        converted(hint, data)


def test_json_becomes_nested_models_and_loses_no_key(kind):
    @kind
    class File:
        path: Path

    @kind
    class State:
        files: list[File]

    graph = chain(State, a=returns(None))
    [file] = final(graph, Json({"files": [{"path": "a"}]}))["files"]
    assert (file, fields(file)) == (File(path=Path("a")), {"path": Path("a")})
    with pytest.raises(UpdateError, match=r"files\[0\].*size"):
        final(graph, Json({"files": [{"path": "a", "size": 1}]}))
    with pytest.raises(UpdateError, match="Did you mean 'files'"):
        final(graph, Json({"file": []}))


def test_json_must_be_an_object():
    with pytest.raises(UpdateError, match="JSON object, not list"):
        final(chain(Notes, a=returns(None)), Json([]))
