"""Any storable value comes back exactly, wherever a thread keeps it."""

from dataclasses import make_dataclass
from typing import Any, TypedDict

import pytest

from stepstream import START, Command, Resume, Send, StateGraph, open_store

from .harness import exactly, for_all, store_path
from .values import TYPES, FrozenData, MutableModel, Vector, storable

pytestmark = pytest.mark.slow


class State(TypedDict, total=False):
    given: Any
    sent: Any
    done_once: Any
    answer: Any


async def ask(sent, rt):
    done_once = await rt.once("copy", lambda: sent[0])
    answer = await rt.interrupt("echo", sent[0])
    return {"sent": sent[0], "done_once": done_once, "answer": answer}


asking = (
    StateGraph(State)
    .add_node(ask)
    .add_conditional_edges(START, lambda state: Send("ask", [state["given"]]))
    .compile(types=TYPES)
)
idle = (
    StateGraph(State).add_node("idle", lambda _: None).add_edge(START, "idle").compile(types=TYPES)
)


@for_all(100, value=storable)
async def test_a_value_comes_back_from_every_place_that_stores_one(value):
    with store_path() as path:
        async with open_store(path) as store:
            await asking.with_store(store).invoke({"given": value}, thread="t")

        async with open_store(path) as store:
            app = asking.with_store(store)
            [question] = (await app.get_state("t")).interrupts
            assert exactly(question.value) == exactly(value)
            await app.invoke(Resume({question.id: value}), thread="t")
            stored = (await app.get_state("t")).state

    assert exactly(stored) == exactly(dict.fromkeys(State.__annotations__, value))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda inner: [inner],
        lambda inner: (inner,),
        lambda inner: {1: inner},
        FrozenData,
        lambda inner: MutableModel(a=inner),
    ],
    ids=["list", "tuple", "dict", "dataclass", "pydantic"],
)
async def test_a_value_can_change_at_the_bottom_of_a_deep_nest(store, wrap):
    def nest(value):
        for _ in range(95):
            value = wrap(value)
        return value

    app = idle.with_store(store)
    await app.invoke({"given": nest(1)}, thread="t")
    await app.invoke({"given": nest(True)}, thread="t")

    assert exactly((await app.get_state("t")).state["given"]) == exactly(nest(True))


async def test_what_a_codec_decodes_is_not_shared_between_checkpoints(store):
    app = idle.with_store(store)
    await app.invoke({"given": Vector([1])}, thread="t")
    await app.invoke({}, thread="t")

    history = await app.history("t")
    history[1].state["given"].numbers.append(2)

    assert history[2].state["given"].numbers == [1]


async def test_a_set_in_a_model_can_change_to_an_equal_one(store):
    async def retype(state):
        state["given"].a = {True}
        return {"given": state["given"]}

    app = (
        StateGraph(State)
        .add_node(retype)
        .add_edge(START, "retype")
        .compile(store=store, types=TYPES)
    )
    await app.invoke({"given": MutableModel(a={1})}, thread="t")

    assert exactly((await app.get_state("t")).state["given"].a) == exactly({True})


async def test_a_send_keeps_an_object_as_it_was_changed_in_place(store):
    async def grow(state):
        vector = state["given"]
        vector.numbers.append(2)
        return Command(update={"given": vector}, goto=Send("take", vector))

    graph = StateGraph(State).add_node(grow).add_node("take", lambda sent: {"sent": sent})
    graph.add_node("beside", lambda _: None).add_edge(START, "grow").add_edge(START, "beside")
    app = graph.compile(store=store, types=TYPES)

    await app.invoke({"given": Vector([1])}, thread="t", steps=1)
    result = await app.invoke(None, thread="t")

    assert result.state["sent"].numbers == [1, 2]


async def test_two_classes_of_one_name_stay_apart_when_a_deploy_reorders_them(store):
    bought, sold = make_dataclass("Item", ["id"]), make_dataclass("Item", ["id"])
    bought.__module__, sold.__module__ = "buying", "selling"
    graph = StateGraph(State).add_node("idle", lambda _: None).add_edge(START, "idle")

    before = graph.compile(store=store, types=[bought, sold])
    await before.invoke({"given": [bought(1), sold(2)]}, thread="t")
    after = graph.compile(store=store, types=[sold, bought])

    assert (await after.get_state("t")).state["given"] == [bought(1), sold(2)]
