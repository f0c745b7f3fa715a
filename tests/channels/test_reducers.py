"""Promise 5: reducers."""

import operator
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, TypedDict

import pytest

from stepstream import GraphError, Overwrite, StateGraph, UpdateError, keep_last
from tests.engine.steps.kit import Log, Notes, chain, fields, final, returns, says, side_by_side


def reduced(hint, reducer):
    return TypedDict("State", {"value": Annotated[hint, reducer]})


def after(writes, state, shape=chain):
    """The field `value` once each of `writes` has been made by a node of its own."""
    nodes = {f"n{i}": returns({"value": write}) for i, write in enumerate(writes)}
    return final(shape(state, **nodes))["value"]


def test_a_reducer_field_with_no_default_starts_empty(kind):
    @kind
    class State:
        items: Log
        text: Annotated[str, operator.add]
        n: Annotated[int, operator.add]
        table: Annotated[dict[str, int], operator.or_]
        tags: Annotated[set[str], operator.or_]
        abstract: Annotated[Sequence[int] | None, operator.add]

    empty = {"items": [], "text": "", "n": 0, "table": {}, "tags": set(), "abstract": []}
    assert final(chain(State, a=returns(None))) == empty


def test_the_input_and_each_update_are_added_to_the_default(model):
    @model
    class State:
        log: Log = ["default"]

    graph = chain(State, a=says("a"))
    assert final(graph, {"log": ["input"]})["log"] == ["default", "input", "a"]
    assert final(graph)["log"] == ["default", "a"]


@pytest.mark.parametrize("shape", [chain, side_by_side])
@pytest.mark.parametrize(
    ("hint", "reducer", "writes", "value"),
    [
        (list[int], operator.add, [[1], [], [2, 3]], [1, 2, 3]),
        (list[int], operator.iadd, [[1], [2]], [1, 2]),
        (tuple[int, ...], operator.add, [(1,), (2,)], (1, 2)),
        (str, operator.add, ["a", "a"], "aa"),
        (int, max, [2, 5, 3], 5),
        (set[int], set.union, [{1}, {2}], {1, 2}),
        (dict[str, int], operator.or_, [{"a": 1, "b": 1}, {"b": 2}], {"a": 1, "b": 2}),
        (Counter[str], operator.add, [Counter("ab"), Counter("b")], Counter("abb")),
        (list[int], keep_last(3), [[1, 2], [3, 4], [5]], [3, 4, 5]),
        (list[int], keep_last(3), [[1], [2]], [1, 2]),
    ],
)
def test_common_reducers(hint, reducer, writes, value, shape):
    assert after(writes, reduced(hint, reducer), shape) == value


@pytest.mark.parametrize(("reducer", "write"), [(operator.add, [1]), (operator.or_, {"k": 1})])
def test_a_default_of_none_counts_as_empty(model, reducer, write):
    @model
    class State:
        value: Annotated[type(write) | None, reducer] = None

    assert after([write], State) == write


def test_types_are_checked_on_a_reducers_result_and_not_its_input():
    state = reduced(list[str], lambda old, item: [*old, item])
    assert after(["a", "b"], state) == ["a", "b"]
    with pytest.raises(UpdateError, match=r"node 'n1'.*value\[1\] must be str, not int"):
        after(["a", 2], state)


def test_only_the_writer_of_a_wrong_item_is_blamed():
    with pytest.raises(UpdateError, match=r"written by node 'n1': .*must be int"):
        after([[1], ["2"], [3]], reduced(list[int], operator.add), side_by_side)


def test_a_reducer_that_raises_is_an_error_naming_field_and_node():
    with pytest.raises(UpdateError, match=r"'value'.*node 'n1'.*ZeroDivisionError") as caught:
        after([1, 0, 1], reduced(float, operator.truediv), side_by_side)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("reducer", [operator.add, operator.iadd, keep_last(5)])
def test_a_list_field_refuses_a_string(reducer):
    with pytest.raises(UpdateError, match=r"'value'.*node 'n0'.*not str: write \[item\]"):
        after(["text"], reduced(list[str], reducer))


def test_overwrite_bypasses_the_reducer(kind):
    @kind
    class State:
        log: Log

    graph = chain(State, a=returns({"log": Overwrite(["new"])}), b=says("b"))
    assert final(graph, {"log": ["old"]}) == {"log": ["new", "b"]}


def test_overwrite_takes_its_place_in_the_merge_order():
    graph = side_by_side(Notes, a=says("a"), b=returns({"log": Overwrite(["b"])}), c=says("c"))
    assert final(graph)["log"] == ["b", "c"]


def test_overwrite_is_type_checked():
    with pytest.raises(UpdateError, match=r"log\[0\] must be str"):
        final(chain(Notes, a=returns({"log": Overwrite([1])})))


def test_two_overwrites_in_one_step_are_an_error():
    with pytest.raises(UpdateError, match=r"node 'n0' and node 'n1'.*Overwrite"):
        after([Overwrite(1), Overwrite(2)], reduced(int, max), side_by_side)


def test_a_fields_own_container_handed_back_is_no_write(kind):
    @kind
    class State:
        log: Log
        notes: Annotated[list[Notes], operator.add]
        pair: Annotated[tuple[int, ...], operator.add]
        n: int

    given = {"log": ["x"], "notes": [Notes()], "pair": (1, 2), "n": 0}
    graph = chain(State, a=lambda state: {**fields(state), "n": 1})
    assert final(graph, given) == given | {"n": 1}


def test_an_equal_container_is_a_write():
    graph = chain(Notes, a=lambda state: {"log": list(state.log)})
    assert final(graph, {"log": ["x"]})["log"] == ["x", "x"]


@pytest.mark.parametrize("constant", [(1,), [1]])
def test_a_constant_that_is_written_twice_counts_twice(constant):
    assert after([constant, constant], reduced(type(constant), operator.add)) == constant * 2


def test_another_fields_container_is_a_write_even_after_it_overwrote_this_one():
    class State(TypedDict):
        base: list[str]
        log: Log

    graph = chain(
        State, reset=lambda s: {"log": Overwrite(s["base"])}, add=lambda s: {"log": s["base"]}
    )
    assert final(graph, {"base": ["x"]})["log"] == ["x", "x"]


@pytest.mark.parametrize("reducer", [len, keep_last, returns(None)])
def test_a_reducer_must_take_two_values(reducer):
    with pytest.raises(GraphError, match=r"'value'.*\(old, new\)"):
        StateGraph(reduced(list[int], reducer))


def test_a_reducer_for_part_of_a_union_is_refused_rather_than_ignored():
    class State(TypedDict):
        log: Log | int

    with pytest.raises(GraphError, match=r"'log'.*inside a union"):
        StateGraph(State)


@pytest.mark.parametrize("n", [0, -1, 2.0, None])
def test_keep_last_needs_a_count(n):
    with pytest.raises(GraphError, match="keep_last"):
        keep_last(n)
