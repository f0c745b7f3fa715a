"""A reducer or `Private` counts wherever the annotation hides it, and generic states work."""

import dataclasses
import operator
from typing import Annotated, Final, Generic, NewType, NotRequired, Optional, Required, TypeVar

import msgspec
import pydantic
import pytest
from typing_extensions import ReadOnly, TypeAliasType, TypedDict, TypeVar as TypeVarWithDefault

from stepstream import GraphError, Json, Private, StateGraph, UpdateError, open_store
from tests.engine.steps.kit import as_dataclass, chain, fields, final, returns, side_by_side

T = TypeVar("T")
U = TypeVar("U")


def generic(value, name="Alias"):
    return TypeAliasType(name, value, type_params=(T,))


def hiding(bare, mark):
    """Ways to write `Annotated[bare, mark]`."""
    marked, alias = Annotated[bare, mark], generic(Annotated[T, mark])
    return {
        "generic alias": alias[bare],
        "alias without brackets": generic(marked),
        "alias of an alias": generic(alias[T])[bare],
        "argument of an alias": generic(T)[marked],
        "optional": Optional[marked],  # noqa: UP045
        "optional alias": alias[bare] | None,
        "alias of an optional": generic(Annotated[T, mark] | None)[bare],
        "annotated again": Annotated[alias[bare], "a note"],
        "bound": TypeVar("Bound", bound=marked),
        "optional bound": TypeVar("Bound", bound=marked | None),
        "default": TypeVarWithDefault("Defaulted", default=marked),
        "new type": NewType("New", marked),
    }


WAYS = list(hiding(str, Private))


def state_with(kind, hint, default):
    return kind(type("State", (), {"__annotations__": {"value": hint}, "value": default}))


def streamed(state, secret="hush"):
    app = chain(state, a=returns({"value": secret})).compile()
    assert fields(app.sync.invoke({}).state)["value"] == secret
    return repr(list(app.sync.stream({}, modes=["updates", "values"])))


@pytest.mark.parametrize("way", WAYS)
def test_private_counts(way, kind):
    assert "hush" not in streamed(state_with(kind, hiding(str, Private)[way], ""))


@pytest.mark.parametrize("way", WAYS)
def test_a_reducer_counts(way, kind):
    state = state_with(kind, hiding(list[int], operator.add)[way], [])
    graph = side_by_side(state, a=returns({"value": [1]}), b=returns({"value": [2]}))
    assert final(graph, {"value": [0]}) == {"value": [0, 1, 2]}


@pytest.mark.parametrize("qualifier", [Required, NotRequired, ReadOnly])
def test_private_counts_inside_a_qualifier(qualifier):
    hint = qualifier[generic(Annotated[T, Private])[str]]
    assert "hush" not in streamed(TypedDict("State", {"value": hint}))


def test_private_counts_in_a_final_field_and_in_an_alias_that_is_text():
    hint = Final[generic("Annotated[T, Private]")[str]]
    assert "hush" not in streamed(state_with(as_dataclass, hint, ""))


def test_an_alias_that_cannot_be_resolved_is_refused():
    with pytest.raises(GraphError, match=r"'value'.*Hidden.*resolved"):
        StateGraph(TypedDict("State", {"value": generic("Annotated[Gone, Private]", "Hidden")}))


def test_the_argument_of_an_alias_is_checked_at_any_depth():
    tree = generic("T | list[Tree[T]]", "Tree")
    graph = chain(TypedDict("State", {"value": tree[int]}), a=returns(None))
    assert final(graph, {"value": [1, [2, [3]]]}) == {"value": [1, [2, [3]]]}
    with pytest.raises(UpdateError, match=r"value\[1\]\[0\] must be"):
        final(graph, {"value": [1, ["2"]]})


@dataclasses.dataclass
class Login:
    password: Annotated[str, Private] = ""


@pytest.mark.parametrize(
    ("hint", "place"),
    [(list[Annotated[str, Private]], r"list\[str\]"), (dict[str, Login] | None, "Login.password")],
)
def test_private_on_a_part_of_a_field_is_refused(hint, place):
    with pytest.raises(GraphError, match=f"'value' has Private inside {place}"):
        StateGraph(TypedDict("State", {"value": hint}))
    StateGraph(TypedDict("State", {"value": Annotated[hint, Private]}))


def test_a_reducer_on_the_items_of_a_field_is_refused():
    with pytest.raises(GraphError, match=r"'value' has a reducer inside dict\[str, int\]"):
        StateGraph(TypedDict("State", {"value": dict[str, Annotated[int, operator.add]]}))


class GenericStruct(msgspec.Struct, Generic[T]):
    value: T = ""


@dataclasses.dataclass
class GenericDataclass(Generic[T]):
    value: T = ""


class GenericDict(TypedDict, Generic[T]):
    value: T


class GenericModel(pydantic.BaseModel, Generic[T]):
    value: T = ""


GENERIC = [GenericStruct, GenericDataclass, GenericDict, GenericModel]


@dataclasses.dataclass(frozen=True)
class Item:
    n: int


@pytest.mark.parametrize("state", GENERIC)
def test_a_generic_state_without_brackets_takes_anything(state):
    assert final(chain(state, a=returns({"value": 1})), {"value": "a"}) == {"value": 1}


@pytest.mark.parametrize("state", GENERIC)
def test_the_argument_of_a_generic_state_is_checked_converted_and_stored(state):
    graph = StateGraph(state[Item], input=state[Item]).add_node("a", returns(None))
    app = graph.add_edge("__start__", "a").compile(store=open_store(":memory:"))
    app.sync.invoke(Json({"value": {"n": 1}}), thread="t")
    assert fields(app.sync.get_state("t").state) == {"value": Item(1)}
    assert fields(app.sync.invoke(state[Item](value=Item(2))).state)["value"] == Item(2)
    with pytest.raises(UpdateError, match="value must be Item"):
        app.sync.invoke({"value": 1})


@pytest.mark.parametrize("base", GENERIC)
def test_private_counts_as_the_argument_of_a_base_class(base):
    class Middle(base[U], Generic[U]):
        pass

    class Secretive(Middle[Annotated[str, Private]]):
        pass

    class State(Secretive):
        pass

    assert "hush" not in streamed(State)
    assert "hush" not in streamed(base[Annotated[str, Private]])


def test_a_class_that_only_a_reducers_signature_names_is_stored():
    @dataclasses.dataclass
    class Drop:
        item: str

    def edit(old: list[str], change: "list[str] | Drop") -> list[str]:
        return [i for i in old if i != change.item] if isinstance(change, Drop) else old + change

    def fail_once(state, rt):
        if rt.context:
            raise ConnectionError

    class State(TypedDict):
        items: Annotated[list[str], edit]

    graph = side_by_side(State, a=returns({"items": Drop("a")}), b=fail_once)
    app = graph.compile(store=open_store(":memory:"), on_error="finish")
    with pytest.raises(ConnectionError):
        app.sync.invoke({"items": ["a", "b"]}, thread="t", context=True)
    assert app.sync.invoke(None, thread="t").state == {"items": ["b"]}
