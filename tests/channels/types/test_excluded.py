"""`Field(exclude=True)` in the fields of classes that are not pydantic's."""

import dataclasses
import operator
from typing import Annotated, NamedTuple, NotRequired, TypedDict

import msgspec
import pytest
from pydantic import BaseModel, Field

from stepstream import START, Json, StateGraph, UpdateError, open_store, to_json
from tests.channels.types.kit import holding, shown

Hidden = Annotated[str, Field(exclude=True)]


class Required(TypedDict):
    id: int
    name: str
    key: Hidden


class Optional(TypedDict):
    id: int
    name: str
    key: NotRequired[Hidden]


@dataclasses.dataclass
class Data:
    id: int
    name: str
    key: Hidden = ""


class Struct(msgspec.Struct):
    id: int
    name: str
    key: Hidden


class Model(BaseModel):
    id: int
    name: str
    key: Hidden


class Pair(NamedTuple):
    key: Hidden
    name: str


every_class = pytest.mark.parametrize("cls", [Required, Optional, Data, Struct, Model])


@every_class
def test_it_is_in_no_json_of_a_state(cls):
    graph = StateGraph(cls).add_node("node", lambda state: {"name": "b", "key": "second"})
    app = graph.add_edge(START, "node").compile()
    given = {"id": 1, "name": "a", "key": "first"}
    with app.sync.stream(given, modes=["values", "updates"]) as parts:
        text = b"".join(to_json(part) for part in parts)
    assert (b'"name":"b"' in text, b"key" in text, b"first" in text) == (True, False, False)
    assert shown(app.sync.invoke(given).state) == {"id": 1, "name": "b"}


@every_class
@pytest.mark.parametrize("is_in_list", [False, True])
def test_an_edit_keeps_it(cls, is_in_list):
    wrap = (lambda item: [item]) if is_in_list else (lambda item: item)
    app = holding(list[cls] if is_in_list else cls).compile(store=open_store(":memory:"))
    state = app.sync.invoke({"value": wrap(cls(id=1, name="a", key="k"))}, thread="t").state
    assert shown(state) == {"value": wrap({"id": 1, "name": "a"})}
    for name in "ab":
        app.sync.update_state("t", Json({"value": wrap({"id": 1, "name": name})}))
        assert app.sync.get_state("t").state == {"value": wrap(cls(id=1, name=name, key="k"))}
    app.sync.update_state("t", Json({"value": wrap({"id": 1, "name": "b", "key": "new"})}))
    assert app.sync.get_state("t").state == {"value": wrap(cls(id=1, name="b", key="new"))}


@pytest.mark.parametrize("cls", [Optional, Data])
def test_a_new_item_does_not_inherit_it(cls):
    app = holding(Annotated[list[cls], operator.add]).compile(store=open_store(":memory:"))
    app.sync.invoke({"value": [cls(id=1, name="a", key="k")]}, thread="t")
    app.sync.update_state("t", Json({"value": [{"id": 2, "name": "a"}]}))
    assert app.sync.get_state("t").state["value"][1] == cls(id=2, name="a")


@pytest.mark.parametrize("cls", [Struct, Model])
def test_a_new_item_that_needs_it_is_refused(cls):
    app = holding(Annotated[list[cls], operator.add]).compile(store=open_store(":memory:"))
    app.sync.invoke({"value": [cls(id=1, name="a", key="k")]}, thread="t")
    with pytest.raises(UpdateError, match="key"):
        app.sync.update_state("t", Json({"value": [{"id": 2, "name": "a"}]}))


def test_a_named_tuple_keeps_its_places():
    state = holding(Pair).compile().sync.invoke({"value": Pair("k", "a")}).state
    assert shown(state) == {"value": [None, "a"]}
