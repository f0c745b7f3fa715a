"""`summarize`, called directly and in a node of one's own."""

from typing import TypedDict

import pytest
from hypothesis import given, settings, strategies as st
from langchain_core.messages import BaseMessage
from msgspec import structs

from stepstream import START, GraphError, Retry, StateGraph, open_store
from stepstream.llm import (
    BudgetError,
    FakeModel,
    Message,
    ModelError,
    Summary,
    ToolCall,
    count_tokens,
    summarize,
)
from stepstream.llm.langchain import LangChainMessages

WINDOW = 400


def writer(text="The gist."):
    return FakeModel([text] * 500)


def chat(turns):
    return [
        Message(role, f"{role}-{turn} " + "word " * 20)
        for turn in range(turns)
        for role in ("user", "assistant")
    ]


def read_by(model):
    return "\n".join(request.messages[-1].content for request in model.requests)


async def test_a_short_conversation_is_left_alone():
    model, messages = writer(), chat(3)
    assert await summarize(model, tokens=WINDOW)(messages, None) == (messages, None)
    assert model.requests == []


async def test_the_summary_follows_the_system_message_as_the_users_words():
    model, messages = writer(), [Message("system", "Be kind."), *chat(10)]
    (system, opening, *kept), summary = await summarize(model, tokens=WINDOW)(messages, None)
    assert (system, opening.role, summary.text) == (messages[0], "user", "The gist.")
    assert opening.content.endswith("The gist.")
    assert kept == messages[1 + summary.count :]
    assert "Be kind." not in read_by(model)


async def test_a_growing_chat_has_each_message_read_once_and_few_turns_need_a_summary():
    model, messages, summary, seen = writer(), chat(40), None, set()
    shorten = summarize(model, tokens=1000)
    for end in range(1, len(messages), 2):
        _, summary = await shorten(messages[:end], summary)
        seen.add(summary)
    times_read = [read_by(model).count(message.content) for message in messages]
    assert times_read == [1] * summary.count + [0] * (len(messages) - summary.count)
    assert "The gist." in model.requests[-1].messages[-1].content
    assert 2 < len(seen) < 8


@pytest.mark.parametrize("change", ["edit", "removal", "rewind"])
async def test_a_summary_of_messages_that_have_changed_is_not_used(change):
    messages = chat(10)
    _, old = await summarize(writer("Old."), tokens=WINDOW)(messages, None)
    changed = {
        "edit": [structs.replace(messages[0], content="Never mind."), *messages[1:]],
        "removal": [messages[0], *messages[2:]],
        "rewind": messages[:3],
    }[change]
    model = writer("New.")
    sent, _ = await summarize(model, tokens=WINDOW)(changed, old)
    assert "Old." not in read_by(model) + str(sent)


@st.composite
def conversations(draw):
    messages = []
    for turn in range(draw(st.integers(1, 12))):
        messages.append(Message("user", "ask " * draw(st.sampled_from([1, 40, 900]))))
        calls = tuple(ToolCall(f"{turn}-{n}", "look") for n in range(draw(st.integers(0, 3))))
        messages.append(Message("assistant", "Well.", tool_calls=calls))
        for call in calls:
            text = "語" * draw(st.integers(0, 80))
            messages.append(Message("tool", text, tool_call_id=call.id))
    return [*messages, Message("user", "And now?")]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(conversations())
def test_every_request_fits_and_no_call_is_parted_from_its_result(messages):
    def look(what: str) -> str:
        """Look something up."""

    model = writer("ramble " * 500)
    sent, _ = summarize(model, tokens=WINDOW).sync(messages, None, tools=[look])
    assert count_tokens(sent, tools=[look]) <= WINDOW
    assert all(count_tokens(request.messages) <= WINDOW for request in model.requests)
    assert sent[-1] is messages[-1]
    calls = [call.id for message in sent for call in message.tool_calls]
    assert calls == [message.tool_call_id for message in sent if message.role == "tool"]


async def test_a_message_that_cannot_fit_is_refused_but_the_chat_can_go_on():
    model, messages = writer(), [Message("user", "start " + "long " * 1000 + "end")]
    shorten = summarize(model, tokens=WINDOW)
    with pytest.raises(BudgetError, match="cannot hold the newest message"):
        await shorten(messages, None)
    assert model.requests == []
    await shorten([*messages, "Sorry."], None)
    assert read_by(model).count("long") == 1000


async def test_an_empty_summary_is_an_error():
    with pytest.raises(ModelError, match="empty summary"):
        await summarize(writer(" "), tokens=WINDOW)(chat(10), None)


def test_too_small_a_window_is_refused():
    with pytest.raises(GraphError, match="400 or more"):
        summarize(writer(), tokens=100)


async def test_in_a_node_it_streams_nothing_and_a_retry_does_not_pay_again():
    class State(TypedDict, total=False):
        messages: LangChainMessages
        summary: Summary | None

    model, answerer = writer(), FakeModel([ModelError("Busy."), "Hello."])
    shorten = summarize(model, tokens=WINDOW)

    def answer(state):
        messages, summary = shorten.sync(state["messages"], state.get("summary"))
        assert all(isinstance(message, BaseMessage) for message in messages)
        return {"messages": answerer.sync.chat(messages), "summary": summary}

    graph = StateGraph(State).add_node(answer).add_edge(START, "answer")
    async with open_store(":memory:") as store:
        app = graph.compile(store=store, retry=Retry(delay=0))
        async with app.stream({"messages": chat(8)}, modes="messages", thread="t") as parts:
            assert "".join([part.data.text async for part in parts]) == "Hello."
        state = (await app.get_state("t")).state
    assert (len(state["messages"]), state["summary"].text) == (17, "The gist.")
    assert read_by(model).count("user-0") == 1
