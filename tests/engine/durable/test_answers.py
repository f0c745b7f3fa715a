"""What can be asked and answered, and `answer=`."""

import datetime as dt
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal, TypedDict

import msgspec
import pydantic
import pytest
from msgspec import Struct

from stepstream import Codec, Json, ResumeError, UpdateError, open_store
from tests.engine.durable.graphs import (
    State,
    answering,
    as_call,
    as_node,
    asks,
    keys,
    line,
    side_by_side,
)


class Verdict(Struct):
    ok: bool
    note: str = ""


@dataclass
class Limit:
    amount: Decimal


class Form(pydantic.BaseModel):
    age: int = pydantic.Field(ge=0)


class Row(TypedDict):
    name: str


class Color(Enum):
    RED = "red"


class Token:
    def __init__(self, text):
        self.text = text


TOKEN = Codec(Token, lambda token: token.text, Token)


@pytest.fixture
def store():
    return open_store(":memory:")  # a waiting thread is never cached, so this is as good as a file


def asking(store, got, types=(), **options):
    async def ask(state, rt):
        got.append(await rt.interrupt("q", **options))

    return line(ask=ask).compile(store=store, types=types).sync


@pytest.mark.parametrize("answer", [None, False, 0, "", [], {}, (1, b"2"), {1: {2}}], ids=repr)
def test_any_value_is_an_answer(store, answer):
    app = asking(store, got := [])
    assert app.invoke(answering(app.invoke({}, thread="t"), q=answer), thread="t").next == ()
    assert repr(got) == repr([answer])


@pytest.mark.parametrize(
    ("hint", "wrong", "right"),
    [
        (bool, "yes", True),
        (bool, 1, False),
        (int, True, 3),
        (int, 1.0, 10**30),
        (float, "1.5", 1.5),
        (str | None, 0, None),
        (Literal["a", "b"], "c", "b"),
        (list[int], [1, "2"], [1, 2]),
        (tuple[int, int], [1, 2], (1, 2)),
        (dict[int, str], {"1": "a"}, {1: "a"}),
        (Annotated[int, msgspec.Meta(gt=0)], 0, 1),
        (Row, {}, {"name": "ann"}),
        (Color, "red", Color.RED),
        (dt.date, "2030-01-02", dt.date(2030, 1, 2)),
        (Verdict, {"ok": True}, Verdict(True)),
        (Verdict, Limit(Decimal(1)), Verdict(False, "no")),
        (Verdict, Verdict("no"), Verdict(False)),
        (list[Limit], [1], [Limit(Decimal("1.50"))]),
        (Form, None, Form(age=3)),
    ],
    ids=repr,
)
def test_an_answer_that_does_not_fit_leaves_the_question_open(store, hint, wrong, right):
    app = asking(store, got := [], answer=hint)
    waiting = app.invoke({}, thread="t")
    with pytest.raises(ResumeError, match=r"\('q'\) does not fit.*still open"):
        app.invoke(answering(waiting, q=wrong), thread="t")
    assert (app.get_state("t").interrupts, got) == (waiting.interrupts, [])
    assert app.invoke(answering(waiting, q=right), thread="t").status == "completed"
    assert repr(got) == repr([right])


@pytest.mark.parametrize(
    ("hint", "wrong", "right", "converted"),
    [
        (Verdict, {"ok": "maybe"}, {"ok": True}, Verdict(True)),
        (Limit, {"amount": "lots"}, {"amount": "1.50"}, Limit(Decimal("1.50"))),
        (Form, {"age": -1}, {"age": 3}, Form(age=3)),
        (dt.date, "soon", "2030-01-02", dt.date(2030, 1, 2)),
    ],
)
def test_an_answer_marked_as_json_is_converted(store, hint, wrong, right, converted):
    app = asking(store, got := [], answer=hint)
    waiting = app.invoke({}, thread="t")
    with pytest.raises(ResumeError, match="still open"):
        app.invoke(answering(waiting, q=Json(wrong)), thread="t")
    app.invoke(answering(waiting, q=Json(right)), thread="t")
    assert got == [converted]


def test_a_question_carries_the_schema_of_its_answer(store):
    assert asking(store, [], answer=bool).invoke({}).interrupts[0].schema == {"type": "boolean"}
    assert asking(store, []).invoke({}).interrupts[0].schema is None


def test_a_codec_admits_a_question_and_its_answer(store):
    app = asking(store, got := [], [TOKEN], value=Token("asked"), answer=Token)
    app.invoke({}, thread="t")
    waiting = app.get_state("t")
    app.invoke(answering(waiting, q=Token("answered")), thread="t")
    assert (waiting.interrupts[0].value.text, got[0].text) == ("asked", "answered")


@pytest.mark.parametrize("answer", [object(), Verdict(True)], ids=["object", "unlisted model"])
def test_an_answer_that_cannot_be_read_back_is_refused(store, answer):
    app = asking(store, [])
    waiting = app.invoke({}, thread="t")
    with pytest.raises(ResumeError, match=r"types=.*still open"):
        app.invoke(answering(waiting, q=answer), thread="t")
    assert app.get_state("t").interrupts == waiting.interrupts


def test_a_question_that_cannot_be_stored_is_refused(store):
    with pytest.raises(UpdateError, match="interrupt 'q' in node 'ask' cannot be stored"):
        asking(store, [], value=object()).invoke({})


def test_a_question_may_show_a_model_of_its_answers_class(store):
    app = asking(store, [], value=Verdict(True, "suggested"), answer=Verdict)
    assert app.invoke({}).interrupts[0].key == "q"


@pytest.mark.parametrize("nest", [as_node, as_call])
def test_a_subgraph_may_ask_about_a_model_of_its_own_state(store, nest):
    class Review(State):
        verdict: Verdict | None = None

    async def ask(state, rt):
        await rt.interrupt("q", Verdict(True))

    app = line(child=nest(line(Review, ask=ask))).compile(store=store).sync
    assert keys(app.invoke({})) == ["q"]


def test_a_refused_answer_in_a_subgraph_loses_no_other(store):
    child = side_by_side(a=asks("a", answer=int), b=asks("b", answer=tuple[int]))
    app = line(child=as_node(child)).compile(store=store).sync
    waiting = app.invoke({}, thread="t")
    with pytest.raises(ResumeError, match="'b'"):
        app.invoke(answering(waiting, a=1, b=("text",)), thread="t")
    assert keys(app.get_state("t")) == ["b"]
    assert app.invoke(answering(waiting, b=(2,)), thread="t").state.log == [1, (2,)]


def test_a_node_that_changes_an_answer_gets_it_whole_the_next_time(store):
    async def ask(state, rt):
        (names := await rt.interrupt("names")).append("added")
        await rt.interrupt("sure")
        return {"log": names}

    app = line(ask=ask).compile(store=store).sync
    result = app.invoke(answering(app.invoke({}, thread="t"), names=["ann"]), thread="t")
    assert app.invoke(answering(result, sure=True), thread="t").state.log == ["ann", "added"]
