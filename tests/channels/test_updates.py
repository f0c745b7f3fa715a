"""Promise 5: what may be written to the state, and that nothing is dropped silently."""

import io
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, NewType, Protocol, TextIO, TypedDict

import msgspec
import pytest

from stepstream import START, Command, Send, StateGraph, UpdateError
from tests.engine.steps.kit import Log, Notes, assign, chain, fields, final, returns, side_by_side


class Point(msgspec.Struct, frozen=True):
    x: int


class Row(TypedDict):
    x: int


class Closable(Protocol):
    def close(self): ...


def holding(hint):
    """A state with the one field `value`."""
    return TypedDict("State", {"value": hint})


def test_a_misspelt_key_is_an_error(kind):
    @kind
    class State:
        answer: str

    with pytest.raises(UpdateError, match=r"Node 'a'.*'anwser'.*Did you mean 'answer'"):
        final(chain(State, a=returns({"anwser": "x"})), {"answer": ""})
    with pytest.raises(UpdateError, match=r"input.*'anwser'.*Did you mean 'answer'"):
        final(chain(State, a=returns(None)), {"anwser": "x"})


def test_a_wrong_type_is_an_error_unless_checks_are_off(kind):
    @kind
    class State:
        n: int

    graph = chain(State, a=returns({"n": "3"}))
    with pytest.raises(UpdateError, match=r"Node 'a'.*n must be int, not str"):
        final(graph, {"n": 0})
    assert final(graph, {"n": 0}, check_types=False) == {"n": "3"}


def test_an_unknown_key_is_an_error_even_with_checks_off():
    with pytest.raises(UpdateError, match="'m'"):
        final(chain(Notes, a=returns({"m": 1})), check_types=False)


def test_two_writes_to_a_last_value_field_are_an_error_even_if_equal(kind):
    @kind
    class State:
        n: int

    with pytest.raises(UpdateError, match=r"'n'.*node 'a' and node 'b'.*reducer"):
        final(side_by_side(State, a=returns({"n": 1}), b=returns({"n": 1})), {"n": 0})


@pytest.mark.parametrize("result", ["done", 0, [("n", 1)], Send("a"), Point(1), Command(update=1)])
def test_a_result_that_is_no_update_is_an_error(result):
    with pytest.raises(UpdateError, match=r"Node 'a' gave .* An update is a dict"):
        final(chain(Notes, a=returns(result)))


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (float, 1),
        (int | None, None),
        (Any, object()),
        (Literal["a", 1], 1),
        (NewType("Id", str), "x"),
        (Annotated[int, "a remark"], 1),
        (Sequence[int], (1, 2)),
        (Mapping[str, int], Counter("ab")),
        (tuple[int, str], (1, "a")),
        (tuple[int, ...], ()),
        (list[int] | list[str], ["a"]),
        (Row, {"x": 1}),
        (Callable[[str], int], len),
        (type[Point], Point),
        (Closable, io.StringIO()),
        (TextIO, io.StringIO()),
    ],
)
def test_a_value_that_fits_is_written_unconverted(hint, value):
    written = final(chain(holding(hint), a=returns({"value": value})))["value"]
    assert (written, type(written)) == (value, type(value))


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (int, True, "value must be int, not bool"),
        (int, 1.0, "value must be int, not float"),
        (str, None, "value must be str, not None"),
        (int | None, "1", "value must be int | None, not str"),
        (Literal["a", "b"], "c", "value must be 'a' | 'b', not 'c'"),
        (Literal[1], True, "value must be 1, not True"),
        (list[int], (1,), "value must be list[int], not tuple"),
        (list[int] | None, [1, "2"], "value[1] must be int, not str"),
        (set[int], {"1"}, "must be int, not str"),
        (tuple[int, str], (1,), "value must be tuple[int, str]"),
        (dict[str, int], {1: 1}, "value's key 1 must be str"),
        (dict[str, list[int]], {"k": [None]}, "value['k'][0] must be int, not None"),
        (Point, {"x": 1}, "value must be Point, not dict"),
        (list[Point], [Point("1")], "value[0].x must be int, not str"),
        (Row, {"x": "1"}, "value['x'] must be int, not str"),
    ],
)
def test_a_misfit_is_pointed_at(hint, value, message):
    with pytest.raises(UpdateError) as caught:
        final(chain(holding(hint), a=returns({"value": value})))
    assert message in str(caught.value)


def test_an_old_value_does_not_vouch_for_another_member_of_a_union():
    graph = chain(holding(list[int] | list[str]), a=lambda s: {"value": [*s["value"], "x"]})
    with pytest.raises(UpdateError, match="value"):
        final(graph, {"value": [1]})


def test_a_model_that_was_changed_to_a_wrong_type_is_refused(mutable_model):
    @mutable_model
    class User:
        age: int

    graph = chain(holding(User), a=lambda s: {"value": assign(s["value"], age="old")})
    with pytest.raises(UpdateError, match=r"value\.age must be int, not str"):
        final(graph, {"value": User(age=1)})


def test_only_what_is_new_is_checked():
    checked = []

    class Watching(type):
        def __instancecheck__(cls, value):
            checked.append(value)
            return True

    class Item(metaclass=Watching):
        pass

    def grow(state):
        return {"value": [*state["value"], len(state["value"])]}

    final(chain(holding(list[Item]), a=grow, b=grow), {"value": [0, 1]})
    assert checked == [0, 1, 2, 3]


def test_a_typeddict_key_may_stay_unset():
    assert final(chain(holding(int), a=returns(None))) == {}


def test_a_fields_own_default_always_fits(model):
    @model
    class State:
        name: str = None

    assert final(chain(State, a=returns({"name": None})), {"name": "x"}) == {"name": None}


def test_a_returned_state_object_writes_the_fields_that_were_assigned(kind):
    @kind
    class State:
        n: int
        other: int
        log: Log

    graph = side_by_side(State, a=lambda s: assign(s, n=5), b=returns({"other": 2}))
    with graph.compile().sync.stream({"n": 0, "other": 0, "log": ["in"]}) as parts:
        assert {"a": {"n": 5}} in [part.data for part in parts]
    assert fields(parts.result.state) == {"n": 5, "other": 2, "log": ["in"]}


def test_assigning_a_reducer_field_on_the_state_object_is_an_error(kind):
    @kind
    class State:
        log: Log

    with pytest.raises(UpdateError, match=r"Node 'a' assigned 'log'.*Overwrite"):
        final(chain(State, a=lambda s: assign(s, log=["x"])))


def test_assigning_a_field_and_returning_nothing_is_an_error(mutable_model):
    @mutable_model
    class State:
        n: int = 0

    def forgetful(state):
        state.n = 5

    with pytest.raises(UpdateError, match=r"Node 'a'.*'n'"):
        final(chain(State, a=forgetful))


def test_deleting_a_key_of_the_returned_state_is_an_error():
    def delete(state):
        del state["value"]
        return state

    with pytest.raises(UpdateError, match="removed 'value'"):
        final(chain(holding(int), a=delete), {"value": 1})


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def list_in_itself():
    value = []
    value += [value, value]
    return value


def model_in_itself():
    value = Notes()
    value.log = [{"owner": (value,)}]
    return value


@pytest.mark.parametrize("make", [list_in_itself, model_in_itself, lambda: nested(5000)])
def test_a_value_that_refers_to_itself_or_is_too_deep_is_refused_by_name(make):
    refusal = "refers to itself, or is nested more than 100 deep"
    with pytest.raises(UpdateError, match=f"Node 'a'.*'value'.*{refusal}"):
        final(chain(holding(Any), a=returns({"value": make()})), check_types=False)
    with pytest.raises(UpdateError, match=f"input.*'value'.*{refusal}"):
        final(chain(holding(Any), a=returns(None)), {"value": make()})
    graph = StateGraph(Notes).add_node("a", returns(None))
    with pytest.raises(UpdateError, match=f"sent 'a'.*{refusal}"):
        final(graph.add_conditional_edges(START, lambda _: Send("a", make())))


def test_a_value_cannot_grow_past_the_depth_limit_a_level_at_a_time():
    graph = chain(holding(Any), a=lambda s: {"value": [s["value"]]})
    assert final(graph, {"value": nested(90)}) == {"value": nested(91)}
    with pytest.raises(UpdateError, match=r"'value'.*100 deep"):
        final(graph.add_edge("a", "a"), {"value": nested(90)})
