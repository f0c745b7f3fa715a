"""An answer holds only for the value that was shown."""

import itertools
import os
import subprocess
import sys

import pydantic
import pytest
from langchain_core.messages import AIMessage

from stepstream import START, Resume, ResumeError, Retry, StateGraph, open_store
from stepstream.llm import Message
from tests.engine.durable.graphs import NESTINGS, Boom, answering, line


async def review(state, rt):
    is_approved = await rt.interrupt("refund", f"Refund {state.n}?", answer=bool)
    return {"log": [f"paid {state.n}" if is_approved else "refused"]}


async def test_a_yes_does_not_pay_what_an_update_put_in_its_place(store, restart):
    app = line(review=review).compile(store=store)
    [old] = (await app.invoke({"n": 10}, thread="t")).interrupts
    await app.update_state("t", {"n": 10_000})

    again = await (app := await restart(app)).invoke(Resume({old.id: True}), thread="t")

    [new] = again.interrupts
    assert (again.status, again.state.log, new.value) == ("waiting", [], "Refund 10000?")
    assert old.reason is None
    assert f"value has changed since interrupt {old.id}" in new.reason
    app = await restart(app)
    assert (await app.get_state("t")).interrupts == (new,)
    with pytest.raises(ResumeError, match="no open interrupt"):
        await app.invoke(Resume({old.id: True}), thread="t")
    assert (await app.invoke(Resume({new.id: False}), thread="t")).state.log == ["refused"]


async def test_an_update_to_something_else_leaves_the_answer_standing(store):
    app = line(review=review).compile(store=store)
    waiting = await app.invoke({"n": 10}, thread="t")
    await app.update_state("t", {"value": "a note"})
    assert (await app.invoke(answering(waiting, refund=True), thread="t")).state.log == ["paid 10"]


async def test_an_answer_that_was_stored_before_the_update_does_not_hold_either(store, restart):
    failures = [Boom()]

    async def flaky(state, rt):
        update = await review(state, rt)
        if failures:
            raise failures.pop()
        return update

    app = line(flaky=flaky).compile(store=store)
    waiting = await app.invoke({"n": 10}, thread="t")
    with pytest.raises(Boom):
        await app.invoke(answering(waiting, refund=True), thread="t")
    await app.update_state("t", {"n": 10_000})
    await store.prune("t")

    [question] = (await (await restart(app)).invoke(None, thread="t")).interrupts
    assert question.value == "Refund 10000?"


async def test_a_question_that_is_still_open_is_replaced_once_its_node_asks_another(store, restart):
    async def both(state, rt):
        try:
            await rt.interrupt("other")
        finally:
            await review(state, rt)

    app = line(both=both).compile(store=store)
    waiting = await app.invoke({"n": 1}, thread="t")
    await app.update_state("t", {"n": 2})
    result = await app.invoke(answering(waiting, other=None), thread="t")
    assert [question.value for question in result.interrupts] == ["Refund 2?"]
    assert (await (await restart(app)).get_state("t")).interrupts == result.interrupts


async def test_any_number_of_updates_may_change_the_value(store):
    app = line(review=review).compile(store=store)
    result = await app.invoke({"n": 0}, thread="t")
    for n in (1, 2, 3, 4, 0):
        await app.update_state("t", {"n": n})
        result = await app.invoke(answering(result, refund=True), thread="t")
        assert result.interrupts[0].value == f"Refund {n}?"
    assert (await app.invoke(answering(result, refund=True), thread="t")).state.log == ["paid 0"]


async def test_a_graph_that_is_called_with_an_updated_value_asks_anew(store):
    approver = line(review=review).compile()

    async def pay(state):
        await approver.invoke({"n": state.n})
        return {"log": [f"paid {state.n}"]}

    app = line(pay=pay).compile(store=store)
    waiting = await app.invoke({"n": 10}, thread="t")
    await app.update_state("t", {"n": 10_000})
    again = await app.invoke(answering(waiting, refund=True), thread="t")
    assert [question.value for question in again.interrupts] == ["Refund 10000?"]
    assert (await app.invoke(answering(again, refund=True), thread="t")).state.log == ["paid 10000"]


class Order(pydantic.BaseModel):
    id: int
    rush: bool = False


@pytest.mark.parametrize(
    ("first", "second", "holds"),
    [
        ({0, 8}, {8, 0}, True),
        ([frozenset([(0,), (8,)])], [frozenset([(8,), (0,)])], True),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        ({1: "a", 2: "b"}, {2: "b", 1: "a"}, True),
        ([Message("assistant", "Hi")], [Message("assistant", "Hi")], True),
        (AIMessage("Hi", id="1"), AIMessage("Hi", id="2"), True),
        (Order(id=1), Order(id=1, rush=False), True),
        (float("nan"), float("nan"), True),
        (Message("assistant", "Hi", "1"), Message("assistant", "Bye", "1"), False),
        (Order(id=1), Order(id=2), False),
        ({"id": 1}, {"id": 2}, False),
        ([1, 2], [2, 1], False),
        (1, True, False),
        (None, "", False),
    ],
)
async def test_values_are_compared_by_their_meaning(store, restart, first, second, holds):
    values = [second, first]

    async def ask(state, rt):
        await rt.interrupt("q", values.pop())

    app = line(ask=ask).compile(store=store, types=[Order, Message])
    waiting = await app.invoke({}, thread="t")
    result = await (await restart(app)).invoke(answering(waiting, q=None), thread="t")
    assert result.status == ("completed" if holds else "waiting")


@pytest.mark.parametrize("nest", NESTINGS)
async def test_a_value_that_is_new_each_time_soon_fails_and_can_be_mended(store, nest):
    drafts, is_mended = itertools.count(), []

    async def ask(state, rt):
        draft = await rt.once("draft", next, drafts) if is_mended else next(drafts)
        return {"log": [await rt.interrupt("send", draft)]}

    app = line(child=nest(line(ask=ask))).compile(store=store, retry=Retry(delay=0, on=Exception))
    result = await app.invoke({}, thread="t")
    for _ in range(2):
        result = await app.invoke(answering(result, send="yes"), thread="t")
    with pytest.raises(ResumeError, match=r"Node 'ask' asks 'send' with another value.*rt\.once"):
        await app.invoke(answering(result, send="yes"), thread="t")

    is_mended.append(True)
    with pytest.raises(ResumeError):  # the value changes one last time
        await app.invoke(answering(await app.get_state("t"), send="yes"), thread="t")
    result = await app.invoke(answering(await app.get_state("t"), send="yes"), thread="t")
    assert result.state.log == ["yes"]


PROGRAM = """
import asyncio, sys
from typing import Any, TypedDict
from stepstream import START, Resume, StateGraph, open_store

class State(TypedDict):
    value: Any

def graph(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")

async def ask(state, rt):
    return {"value": await rt.interrupt("q", state["value"])}

async def call(state):
    tags = set("abcdefgh")
    [result] = await asyncio.gather(child.invoke({"value": [tags, dict.fromkeys(tags)]}))
    return result.state

child = graph(ask).compile()
app = graph(call).compile(store=open_store(sys.argv[1])).sync
questions = app.get_state("t").interrupts
print(app.invoke(Resume({questions[0].id: "yes"}) if questions else {}, thread="t").status)
"""


def test_a_question_and_a_call_are_known_in_a_process_whose_sets_have_another_order(tmp_path):
    command = [sys.executable, "-c", PROGRAM, tmp_path / "runs.db"]
    statuses = [
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}, text=True)
        for seed in "12"
    ]
    assert statuses == ["waiting\n", "completed\n"]


async def test_a_pydantic_default_is_the_same_question_whether_or_not_it_was_set():
    class Order(pydantic.BaseModel):
        size: int = 1

    orders = iter([Order(), Order(size=1)])

    async def ask(state, rt):
        await rt.interrupt("ok", next(orders))

    async with open_store(":memory:") as store:
        graph = StateGraph(Order).add_node(ask).add_edge(START, "ask")
        app = graph.compile(store=store)
        [question] = (await app.invoke({}, thread="t")).interrupts
        assert (await app.invoke(Resume({question.id: True}), thread="t")).status == "completed"
