"""State classes as people write them. In this module, every annotation is text."""

from __future__ import annotations

import dataclasses
import operator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, NotRequired, TypedDict

import msgspec
import pydantic
import pytest

from stepstream import START, Command, GraphError, StateGraph, UpdateError
from tests.engine.steps.kit import chain, final, returns

if TYPE_CHECKING:
    from decimal import Decimal

    from stepstream import Runtime


class AStruct(msgspec.Struct, kw_only=True, rename="camel"):
    version: ClassVar[int] = 1
    best_item: Item | None = None
    items: Annotated[list[Item], operator.add]


@dataclasses.dataclass(slots=True)
class ADataclass:
    version: ClassVar[int] = 1
    items: Annotated[list[Item], operator.add]
    best_item: Item | None = None


class Items(TypedDict):
    items: NotRequired[Annotated[list[Item], operator.add]]


class ATypedDict(Items, total=False):
    best_item: Item | None


class AModel(pydantic.BaseModel):
    version: ClassVar[int] = 1
    items: Annotated[list[Item], operator.add]
    best_item: Item | None = pydantic.Field(None, alias="bestItem")
    _cache: dict = pydantic.PrivateAttr(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Item:
    """Defined after the classes that name it."""

    n: int


@pytest.mark.parametrize("state", [AStruct, ADataclass, ATypedDict, AModel])
def test_postponed_annotations_keep_their_reducers_and_checks(state):
    first, second = (
        returns({"items": [Item(1)]}),
        returns({"items": [Item(2)], "best_item": Item(2)}),
    )
    graph = chain(state, first=first, second=second)
    result = graph.compile().sync.invoke({}).state
    read = result.get if state is ATypedDict else result.__getattribute__
    assert (read("items"), read("best_item")) == ([Item(1), Item(2)], Item(2))
    with pytest.raises(UpdateError, match=r"best_item must be Item \| None"):
        final(graph, {"best_item": 1})


@pytest.mark.parametrize("base", [msgspec.Struct, object, TypedDict, pydantic.BaseModel])
def test_a_local_class_may_name_other_locals(base):
    @dataclasses.dataclass
    class Local:
        n: int

    def append(old, item):
        return [*old, item]

    class State(base):
        items: Annotated[list[Local], append]

    graph = StateGraph(dataclasses.dataclass(State) if base is object else State)
    graph.add_node("a", returns({"items": Local(2)})).add_edge(START, "a")
    assert final(graph, {"items": Local(1)}) == {"items": [Local(1), Local(2)]}
    with pytest.raises(UpdateError, match=r"items\[0\]\.n must be int"):
        final(graph, {"items": Local("1")})


@pytest.mark.parametrize("base", [msgspec.Struct, TypedDict, pydantic.BaseModel])
def test_an_annotation_that_cannot_be_resolved_is_named(base):
    class State(base):
        prices: Annotated[list[Decimal], operator.add]

    with pytest.raises(GraphError, match=r"(?s)State.*'Decimal'.*import"):
        StateGraph(State)


def test_a_nodes_postponed_annotations_are_read():
    def go(state: ATypedDict, rt: Runtime = None) -> Command[Literal["a"]]:
        return Command(goto=rt.context)

    app = chain(ATypedDict, go=go, a=returns(None), b=returns(None)).compile()
    with pytest.raises(GraphError, match=r"'b'.*declared targets: 'a'"):
        app.sync.invoke({}, context="b")


def test_a_nodes_return_type_is_read_though_its_input_cannot_be_resolved():
    def go(price: Decimal) -> Command[Literal["missing"]]: ...

    with pytest.raises(GraphError, match="'missing'"):
        chain(ATypedDict, go=go).compile()


def test_a_model_may_hold_its_own_class():
    class Tree(msgspec.Struct):
        name: str = ""
        children: list[Tree] = []

    with pytest.raises(UpdateError, match=r"children\[0\]\.children\[0\]\.name must be str"):
        final(chain(Tree, a=returns({"children": [Tree("a", [Tree(1)])]})))


def test_a_state_object_has_its_classs_methods():
    class State(pydantic.BaseModel):
        words: list[str] = []
        text: str = ""

        def joined(self):
            return " ".join(self.words) + self.model_dump_json(include={"words"})

    graph = chain(State, a=lambda state: {"text": state.joined()})
    assert final(graph, {"words": ["a", "b"]})["text"] == 'a b{"words":["a","b"]}'


@pytest.mark.parametrize("base", [msgspec.Struct, object])
def test_post_init_does_not_run_on_the_state_objects_of_a_run(base):
    class State(base):
        n: int = 0

        def __post_init__(self):
            self.n += 100

    state = dataclasses.dataclass(State) if base is object else State
    assert final(chain(state, a=lambda s: {"n": s.n + 1}), {"n": 1}) == {"n": 2}
