"""`Private` fields and `context` stay out of the stream."""

import dataclasses
import operator
from typing import Annotated, TypedDict

import msgspec
import pydantic
import pytest

from stepstream import START, Command, GraphError, Overwrite, Private, Send, StateGraph, to_json
from tests.engine.streams.graphs import (
    ALL_MODES,
    PLACES,
    State,
    chain,
    collect,
    collect_failing,
    data,
    idle,
)

SECRET = "hunter2"
PUBLIC_MODES = [mode for mode in ALL_MODES if mode != "checkpoints"]


class Vault(msgspec.Struct):
    n: int = 0
    key: Annotated[str, Private] = "hidden"
    notes: Annotated[list[str], operator.add, Private] = []


@dataclasses.dataclass
class DataVault:
    n: int = 0
    key: Annotated[str, Private] = "hidden"


class ModelVault(pydantic.BaseModel):
    n: int = 0
    key: Annotated[str, Private] = "hidden"


class Open(msgspec.Struct):
    n: int = 0
    key: str = "the parent's"


async def hide(state):
    return {"n": 1, "key": SECRET}


def leaks(parts):
    return [part for part in parts if SECRET in repr(part) or SECRET.encode() in to_json(part)]


@pytest.mark.parametrize("state", [Vault, DataVault, ModelVault])
async def test_a_private_field_shows_its_default_while_nodes_and_the_result_see_it(state, store):
    seen = []

    async def look(state):
        seen.append(state.key)

    app = chain(state, hide=hide, look=look).compile(store=store)
    stream = app.stream({"key": SECRET * 2}, modes=PUBLIC_MODES)
    parts = await collect(stream)
    assert leaks(parts) == []
    assert [part.data.key for part in parts if part.type == "values"] == ["hidden"] * 3
    assert {"hide": {"n": 1, "key": "hidden"}} in data(parts)
    assert seen == [SECRET] == [stream.result.state.key]


async def test_the_checkpoints_mode_holds_private_fields(store):
    app = chain(Vault, hide=hide).compile(store=store)
    records = data(await collect(app.stream({}, modes="checkpoints")))
    assert SECRET.encode() in records[-1].body


@pytest.mark.parametrize("write", [[SECRET], Overwrite([SECRET])])
async def test_a_private_reducer_field_is_hidden(write):
    async def note(state):
        return Command(update={"notes": write})

    stream = chain(Vault, note=note).compile().stream({}, modes=PUBLIC_MODES)
    assert leaks(await collect(stream)) == []
    assert stream.result.state.notes == [SECRET]


async def test_a_private_field_that_a_send_carries_is_hidden():
    graph = StateGraph(Vault).add_node("child", chain(Vault, idle=idle).compile())
    graph.add_conditional_edges(START, lambda state: Send("child", state))
    assert leaks(await collect(graph.compile().stream({"key": SECRET}, modes=PUBLIC_MODES))) == []


@pytest.mark.parametrize("update", [{"key": [SECRET]}, {"notes": SECRET}, {"notes": {SECRET: 1}}])
async def test_the_error_about_a_wrong_private_value_does_not_quote_it(update):
    async def wrong(state):
        return update

    parts, _ = await collect_failing(chain(Vault, a=wrong).compile().stream({}, modes=PUBLIC_MODES))
    assert leaks(parts) == []


@pytest.mark.parametrize("parent", [Open, Vault])
async def test_a_private_field_never_leaves_its_subgraph(parent):
    app = chain(parent, child=chain(Vault, hide=hide).compile()).compile()
    stream = app.stream({}, modes=PUBLIC_MODES)
    assert leaks(await collect(stream)) == []
    assert stream.result.state == parent(n=1)


def test_a_subgraph_may_not_show_what_its_parent_keeps_private():
    with pytest.raises(GraphError, match="'key' is Private"):
        chain(Vault, child=chain(Open, idle=idle).compile()).compile()


def test_a_private_field_needs_a_default():
    class Bare(msgspec.Struct):
        key: Annotated[str, Private]

    with pytest.raises(GraphError, match=r"'key'.*default"):
        chain(Bare, idle=idle).compile()


async def test_a_private_key_of_a_typed_dict_is_left_out():
    class Keys(TypedDict, total=False):
        n: int
        key: Annotated[str, Private]

    parts = await collect(chain(Keys, hide=hide).compile().stream({}, modes=["values", "updates"]))
    assert data(parts) == [{}, {"hide": {"n": 1}}, {"n": 1}]


@pytest.mark.parametrize("place", PLACES)
async def test_context_reaches_every_node_and_is_neither_streamed_nor_stored(place, store):
    context, seen = {"token": SECRET}, []

    async def look(state, rt):
        seen.append(rt.context)

    app = PLACES[place](look).compile(store=store)
    parts = await collect(app.stream({}, modes=ALL_MODES, context=context))
    assert seen[0] is context
    assert leaks(parts) == []  # the checkpoints parts are all that is stored


async def test_a_continued_run_has_only_the_context_that_it_is_given(store):
    async def look(state, rt):
        return {"log": [str(rt.context)]}

    app = chain(State, a=look, b=look).compile(store=store)
    await app.invoke({}, thread="t", steps=1, context="first")
    assert (await app.invoke(None, thread="t")).state.log == ["first", "None"]
