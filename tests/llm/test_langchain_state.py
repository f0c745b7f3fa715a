"""LangChain's messages in a state."""

import copy
from collections.abc import Sequence
from typing import Annotated, TypedDict

import pytest
from hypothesis import given, strategies as st
from langchain_core import messages as lc
from langgraph.graph import MessagesState, add_messages
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from stepstream import START, Json, StateGraph, UpdateError, keep_last, open_store
from stepstream.llm import Message, ToolCall, Usage, count_tokens, fit
from stepstream.llm.langchain import LangChainMessages, from_langchain, to_langchain


class Chat(TypedDict):
    messages: LangChainMessages


class Untyped(TypedDict):
    messages: Annotated[list, add_messages]


class Abstract(TypedDict):
    messages: Annotated[Sequence[lc.BaseMessage], add_messages]


class Wrapped(TypedDict):
    messages: Annotated[list, lambda old, new: add_messages(old, new)]


class Cited(lc.AIMessage):
    pages: tuple[int, ...] = ()


CALL = {"name": "add", "args": {"a": (1, 2)}, "id": "c"}
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3}
EVERY_KIND = [
    lc.SystemMessage("rules"),
    lc.HumanMessage([{"type": "image_url", "image_url": {"url": "data:,"}}], name="ada", extra=1),
    lc.AIMessage("", tool_calls=[CALL], usage_metadata=USAGE, response_metadata={1: b"\xff"}),
    lc.ToolMessage("no", tool_call_id="c", status="error", artifact={"rows": {1, 2}}),
    lc.ChatMessage("hm", role="critic"),
    lc.FunctionMessage("3", name="add"),
    Cited("see", pages=(4, 5)),
]


def graph_of(state, node=lambda state: None, **options):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(**options)


def exactly(messages):
    return [(type(m), vars(m), m.model_fields_set, m.model_extra) for m in messages]


@pytest.mark.parametrize("state", [Chat, MessagesState, Untyped, Abstract, Wrapped])
async def test_every_kind_of_message_is_stored_exactly(state, tmp_path):
    async with open_store(tmp_path / "db") as store:
        app = graph_of(state, lambda s: {"messages": [lc.RemoveMessage("x")]}, store=store)
        await app.invoke({"messages": [*EVERY_KIND, lc.AIMessage("gone", id="x")]}, thread="t")
    async with open_store(tmp_path / "db") as store:
        stored = await graph_of(state, store=store).get_state("t")
    assert exactly(stored.state["messages"]) == exactly(EVERY_KIND)


IDS = st.sampled_from("abc")
WRITES = st.lists(
    st.builds(lambda text, id: lc.AIMessage(text, id=id), st.sampled_from("xy"), IDS)
    | IDS.map(lambda id: lc.AIMessageChunk("chunk", id=id))
    | IDS.map(lc.RemoveMessage),
    max_size=3,
    unique_by=lambda message: message.id,
)


@given(st.lists(WRITES | WRITES.map(lambda w: [*w, lc.RemoveMessage(REMOVE_ALL_MESSAGES)])))
def test_the_field_gives_what_add_messages_gives(writes):
    reducer, ours, theirs = LangChainMessages.__metadata__[0], [], []
    for write in writes:
        try:
            theirs = add_messages(theirs, copy.deepcopy(write))
        except ValueError:
            with pytest.raises(Exception, match="no message with the id"):
                reducer(ours, write)
        else:
            ours = reducer(ours, write)
            assert [(type(m), m.id, m.content) for m in ours] == [
                (type(m), m.id, m.content) for m in theirs
            ]


@pytest.mark.parametrize("state", [Chat, MessagesState, Wrapped])
async def test_a_write_may_take_any_form_and_is_left_as_it_was(state):
    mine = lc.HumanMessage("a", id=None)
    write = [mine, "b", ("ai", "c"), {"role": "system", "content": "d"}]
    messages = (await graph_of(state).invoke({"messages": write})).state["messages"]
    assert [m.type + m.content for m in messages] == ["humana", "humanb", "aic", "systemd"]
    assert all(message.id for message in messages)
    assert mine.id is None


async def test_json_input_and_our_own_messages_are_converted():
    app = graph_of(Chat, lambda state: {"messages": Message("assistant", "yo", id="1")})
    result = await app.invoke(Json({"messages": [{"role": "user", "content": "hi"}]}))
    first, second = result.state["messages"]
    assert (type(first), first.content, second) == (
        lc.HumanMessage,
        "hi",
        lc.AIMessage("yo", id="1"),
    )


async def test_a_message_that_is_edited_and_returned_replaces_itself():
    def shout(state):
        state["messages"][0].content = "HI"
        return {"messages": state["messages"][0]}

    result = await graph_of(Chat, shout).invoke({"messages": ["hi", "there"]})
    assert [message.content for message in result.state["messages"]] == ["HI", "there"]


@pytest.mark.parametrize(
    ("write", "reason"),
    [(5, "not int"), ({"text": "hi"}, "role"), (lc.RemoveMessage("x"), "no message with the id")],
)
async def test_a_bad_write_names_its_fault(write, reason):
    with pytest.raises(UpdateError, match=reason):
        await graph_of(Chat).invoke({"messages": write})


async def test_a_cap_leaves_no_result_without_its_call():
    class Short(TypedDict):
        messages: Annotated[LangChainMessages, keep_last(4)]

    result = await graph_of(Short).invoke({"messages": EVERY_KIND})
    assert result.state["messages"] == EVERY_KIND[4:]


def test_fit_and_count_tokens_take_langchain_messages():
    assert count_tokens([lc.HumanMessage("hello world")]) == count_tokens(["hello world"])
    kept = [EVERY_KIND[0], *EVERY_KIND[4:]]
    assert fit(EVERY_KIND, tokens=count_tokens(kept) + 6) == kept


@pytest.mark.parametrize(
    "message",
    [
        Message("system", "rules"),
        Message("user", "look", images=("data:image/png;base64,AA==",), name="ada"),
        Message("assistant", "so", tool_calls=(ToolCall("c", "f", '{"a": 1}'),), usage=Usage(1, 2)),
        Message("assistant", tool_calls=(ToolCall("c", "f", '{"cut'),)),
        Message("tool", "no", tool_call_id="c", is_error=True),
    ],
    ids=lambda message: message.role,
)
def test_our_messages_survive_the_round_trip(message):
    assert from_langchain(to_langchain(message)) == message


def test_signed_reasoning_goes_back_to_its_model_as_it_came():
    blocks = [
        {"type": "thinking", "thinking": "hmm", "signature": "sig"},
        {"type": "text", "text": "yes"},
    ]
    ours = from_langchain(lc.AIMessage(blocks, response_metadata={"model_provider": "anthropic"}))
    assert (ours.reasoning, ours.content) == ("hmm", "yes")
    assert to_langchain(ours).content == blocks
