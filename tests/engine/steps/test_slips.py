"""Slips that would otherwise pass in silence, or hide their cause."""

import pytest
from msgspec import Struct

from stepstream import START, GraphError, StateGraph


class State(Struct):
    n: int = 0


def only(node):
    return StateGraph(State).add_node("a", node).add_edge(START, "a")


@pytest.mark.parametrize("call", ["emit", "once"])
async def test_a_plain_node_that_forgets_sync_is_told(call):
    def forgetful(state, rt):
        _ = rt.emit("lost") if call == "emit" else rt.once("pay", print)

    with pytest.raises(GraphError, match=rf"Node 'a'.*Call rt\.sync\.{call}"):
        await only(forgetful).compile().invoke({})


async def test_a_plain_function_may_return_the_call_to_be_awaited():
    stream = only(lambda state, rt: rt.emit("sent")).compile().stream({}, modes="custom")
    assert [part.data async for part in stream] == ["sent"]


async def test_taking_an_error_part_for_a_token_shows_why_the_run_failed():
    async def failing(state):
        raise OSError("no route")

    async with only(failing).compile().stream({}, modes="messages") as parts:
        part = await anext(parts)
    with pytest.raises(AttributeError, match="OSError: no route"):
        _ = part.data.text


async def test_a_config_in_place_of_a_thread_id_is_named(store):
    with pytest.raises(GraphError, match="not a config"):
        await only(print).compile(store=store).get_state({"configurable": {"thread_id": "t"}})


def test_parts_from_a_quick_plain_node_come_before_its_update():
    def chatty(state, rt):
        rt.sync.emit(state.n)
        return {"n": state.n + 1}

    graph = only(chatty).add_conditional_edges("a", lambda state: "a" if state.n < 200 else [])
    parts = graph.compile().sync.stream({}, modes=["custom", "updates"])
    assert [part.type for part in parts] == ["custom", "updates"] * 200
