"""Model validators judge the merged state, and an `input=` class judges what callers give."""

import dataclasses
import operator
from typing import Annotated, TypedDict

import pydantic
import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from stepstream import START, Json, StateGraph, UpdateError, open_store
from tests.channels.test_constraints import state_with, written
from tests.channels.test_validators import Stamped, idle
from tests.engine.steps.kit import chain, final, returns, side_by_side


def span_class(base, decorate=lambda cls: cls):
    class Span(base):
        start: int = 0
        end: int = 0
        size: int = 0

        @model_validator(mode="after")
        def measure(self):
            if self.end < self.start:
                raise ValueError("it ends before it starts")
            self.size = self.end - self.start
            return self

    return decorate(Span)


Span = span_class(BaseModel)
SPANS = [
    Span,
    span_class(object, pydantic.dataclasses.dataclass),
    span_class(object, dataclasses.dataclass),
]


@pytest.mark.parametrize("span", SPANS)
def test_a_model_validator_sees_a_steps_writes_together(span):
    graph = side_by_side(span, a=returns({"start": 5}), b=returns({"end": 7}))
    assert final(graph, {"end": 1}) == {"start": 5, "end": 7, "size": 2}
    with pytest.raises(UpdateError, match="After node 'a', the state is not a valid Span: it ends"):
        final(chain(span, a=returns({"start": 5})))
    with pytest.raises(UpdateError, match=r"After the input, .* it ends before it starts"):
        final(graph, Json({"start": 1}))


def test_a_plain_class_inside_the_state_has_its_model_validator_run():
    assert written(state_with(list[SPANS[2]]), [SPANS[2](1, 3)])[0].size == 2
    with pytest.raises(UpdateError, match=r"value\[0\]: it ends before it starts"):
        written(state_with(list[SPANS[2]]), [SPANS[2](3, 1)])


async def test_what_a_model_validator_changes_is_routed_on_and_stored(tmp_path):
    graph = chain(Span, a=returns({"end": 7})).add_node("b", returns({"start": 1}))
    graph.add_conditional_edges("a", lambda s: s.size, {7: "b"})
    async with open_store(tmp_path / "db") as store:
        app = graph.compile(store=store)
        await app.invoke({"end": 2}, thread="t")
        await app.update_state("t", {"end": 4})
        with pytest.raises(UpdateError, match="After update_state"):
            await app.update_state("t", {"end": 0})
    async with open_store(tmp_path / "db") as store:
        history = graph.compile(store=store).history("t")
        assert [past.state.size async for past in history] == [3, 6, 7, 2]


async def test_a_thread_that_breaks_a_new_model_validator_opens_and_can_be_corrected():
    class Loose(TypedDict):
        start: int
        end: int

    async with open_store(":memory:") as store:
        old = chain(Loose, a=returns({"end": 1})).compile(store=store)
        await old.invoke({"start": 5, "end": 0}, thread="t", pause_before="a")
        app = chain(Span, a=returns({"end": 1})).compile(store=store)
        assert (await app.get_state("t")).state.start == 5
        with pytest.raises(UpdateError, match="it ends before it starts"):
            await app.invoke(None, thread="t")
        await app.update_state("t", {"start": 0})
        assert (await app.invoke(None, thread="t")).state.size == 1


def test_what_a_validator_sets_before_the_model_passes_the_fields_validators_once():
    class Page(BaseModel):
        title: str
        slug: Stamped
        views: int = 0

        @model_validator(mode="before")
        @classmethod
        def fill_slug(cls, data):
            data.setdefault("slug", data["title"].lower())
            return data

    graph = chain(Page, a=returns({"views": 1}))
    assert final(graph, {"title": "Tides"}) == {"title": "Tides", "slug": "tides!", "views": 1}


def test_a_wrapping_model_validator_may_change_a_list_in_place():
    class Board(BaseModel, frozen=True):
        scores: Annotated[list[int], operator.add] = []

        @model_validator(mode="wrap")
        @classmethod
        def rank(cls, data, handler):
            board = handler(data)
            board.scores.sort()
            return board

    graph = chain(Board, a=returns({"scores": [1]}), b=returns({"scores": [2]}))
    assert final(graph, {"scores": [3]}) == {"scores": [1, 2, 3]}


@pytest.mark.parametrize(("value", "words"), [("1", "n must be int"), (-1, "greater than 0")])
def test_what_a_model_validator_assigns_must_fit_its_field(value, words):
    class Careless(BaseModel):
        n: int = Field(1, gt=0)

        @model_validator(mode="after")
        def spoil(self):
            self.n = value
            return self

    with pytest.raises(UpdateError, match=f"as its validator has changed it: .*{words}"):
        final(chain(Careless, a=idle))


class Question(BaseModel):
    text: Stamped = Field(min_length=2)
    tags: list[Stamped] = []
    low: int = 0
    high: int = 9

    @field_validator("tags", mode="before")
    @classmethod
    def split(cls, tags):
        return tags.split(",") if isinstance(tags, str) else tags

    @model_validator(mode="after")
    def in_order(self):
        if self.low > self.high:
            raise ValueError("low is above high")
        return self


class Plain(TypedDict):
    text: str
    tags: Annotated[list[str], operator.add]
    low: int
    high: int


class Derived(Question):
    answer: str = ""


def asked(state, node=idle):
    return StateGraph(state, input=Question).add_node("a", node).add_edge(START, "a")


@pytest.mark.parametrize("state", [Plain, Derived])
@pytest.mark.parametrize("wrap", [dict, Json, lambda given: Question(**given)])
def test_an_input_class_validates_once(state, wrap):
    result = final(asked(state), wrap({"text": "why", "tags": "a,b"}))
    assert (result["text"], result["tags"]) == ("why!", ["a!", "b!"])


@pytest.mark.parametrize("wrap", [dict, Json])
@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"text": ""}, "at least 2"),
        ({"text": 1}, "must be str"),
        ({"text": "why", "low": 10}, "not a valid Question: low is above high"),
        ({"low": 1}, "does not set 'text'"),
    ],
)
def test_an_input_class_refuses_input(given, words, wrap):
    with pytest.raises(UpdateError, match=words):
        final(asked(Plain), wrap(given))


def test_an_input_class_binds_json_corrections_but_neither_nodes_nor_python_ones():
    app = asked(Plain, returns({"text": ""})).compile(store=open_store(":memory:"))
    assert app.sync.invoke({"text": "why"}, thread="t").state["text"] == ""
    assert app.sync.update_state("t", {"text": "a"}).state["text"] == "a"
    with pytest.raises(UpdateError, match="at least 2"):
        app.sync.update_state("t", Json({"text": ""}))
