"""An agent's `output=` and `history=`."""

from typing import TypedDict

import pytest
from msgspec import Struct
from pydantic import BaseModel

from stepstream import START, GraphError, Resume, Retry, StateGraph, open_store
from stepstream.llm import (
    AgentState,
    FakeModel,
    Message,
    Messages,
    ModelError,
    Summary,
    agent,
    count_tokens,
    summarize,
)
from stepstream.server import create_app
from tests.server.support import calling
from tests.server.ui.support import body, events

call = FakeModel.call


class Quote(BaseModel):
    item: str
    total: int


TEA = Quote(item="tea", total=4)


def price(item: str) -> int:
    return 4


@pytest.fixture
async def store():
    async with open_store(":memory:") as store:
        yield store


async def test_the_answer_is_a_stored_value_and_its_reply_joins_the_conversation(store):
    model = FakeModel([call("price", item="tea"), TEA])
    await (
        agent(model, [price], output=Quote)
        .compile(store=store)
        .invoke({"messages": "Tea?"}, thread="t")
    )
    again = agent(FakeModel([]), [price], output=Quote).compile(store=store)
    state = (await again.get_state("t")).state
    assert state.output == TEA
    assert [m.content for m in state.messages[2:]] == ["4", '{"item":"tea","total":4}']
    assert state.messages[-1].usage.input_tokens > 0
    assert [(r.output.type, len(r.tools)) for r in model.requests] == [(Quote, 1)] * 2


async def test_the_last_turns_answer_is_not_taken_for_this_ones(store):
    model = FakeModel([[1], call("price", item="jam"), [2]])
    app = agent(model, [price], approve="price", output=list[int]).compile(store=store)
    assert (await app.invoke({"messages": "One."}, thread="t")).state.output == [1]
    waiting = await app.invoke({"messages": "Two."}, thread="t")
    assert waiting.state.output is None
    done = await app.invoke(Resume({waiting.interrupts[0].id: True}), thread="t")
    assert done.state.output == [2]


async def test_a_wrong_answer_goes_to_the_fallback_and_is_retried():
    model = FakeModel(["No.", "Still no."], fallback=[FakeModel(["Nor I.", TEA])])
    app = agent(model, output=Quote).compile(retry=Retry(delay=0))
    state = (await app.invoke({"messages": "Tea?"})).state
    assert (state.output, len(state.messages)) == (TEA, 2)


async def test_the_answer_is_read_from_the_reply_that_a_wrapper_returns():
    async def cached(call, proceed):
        return Message("assistant", call.messages[-1].content)

    app = agent(FakeModel([]), output=Quote, around_model=cached).compile()
    assert (await app.invoke({"messages": TEA.model_dump_json()})).state.output == TEA
    with pytest.raises(ModelError, match="no valid Quote"):
        await app.invoke({"messages": "Tea."})


async def test_a_state_of_ones_own_takes_the_answer():
    class State(TypedDict, total=False):
        messages: Messages
        output: Quote | None

    app = agent(FakeModel([TEA]), state=State, output=Quote).compile()
    assert (await app.invoke({"messages": "Tea?"})).state["output"] == TEA


def test_a_state_that_lacks_a_field_is_refused():
    model = FakeModel([])
    with pytest.raises(GraphError, match=r"`output: Quote \| None = None`"):
        agent(model, state=AgentState, output=Quote)
    with pytest.raises(GraphError, match=r"`history_summary: Summary \| None = None`"):
        agent(model, state=AgentState, history=summarize(model, tokens=400))


def test_options_of_the_wrong_kind_are_refused():
    with pytest.raises(GraphError, match="has no JSON Schema"):
        agent(FakeModel([]), output=type("Opaque", (), {}))
    with pytest.raises(GraphError, match="history takes what summarize"):
        agent(FakeModel([]), history=8000)


async def long_chat(app, turns):
    """The text that was streamed."""
    streamed = []
    for turn in range(turns):
        question = {"messages": f"question-{turn} " + "word " * 30}
        async with app.stream(question, modes="messages", thread="t") as parts:
            streamed += [part.data.text async for part in parts if part.data.kind == "text"]
    return "".join(streamed)


def summarizing_agent(turns):
    model = FakeModel([call("price", item="tea"), "Four."] * turns)
    writer = FakeModel(["The gist."] * 100)
    graph = agent(model, [price], system="Be kind.", history=summarize(writer, tokens=500))
    return graph, model, writer


async def test_a_long_chat_stays_in_its_window_and_loses_nothing(store):
    graph, model, writer = summarizing_agent(20)
    app = graph.compile(store=store)
    assert await long_chat(app, 20) == "Four." * 20
    assert max(count_tokens(r.messages, tools=r.tools) for r in model.requests) <= 500
    system, opening, *_ = model.requests[-1].messages
    assert (system.content, opening.content.endswith("The gist.")) == ("Be kind.", True)
    state = (await app.get_state("t")).state
    assert (len(state.messages), state.history_summary.text) == (80, "The gist.")
    assert sum("question-0" in request.messages[-1].content for request in writer.requests) == 1


async def test_a_clients_context_counts_but_is_not_summarized(store):
    graph, model, writer = summarizing_agent(8)
    app = graph.compile(store=store)
    for turn in range(8):
        client = {"context": [{"description": "page", "value": f"page-{turn} " * 30}]}
        await app.invoke({"messages": f"question-{turn} " * 10}, thread="t", client=client)
    assert max(count_tokens(r.messages, tools=r.tools) for r in model.requests) <= 500
    assert "page-7" in str(model.requests[-1].messages)
    read = str([request.messages for request in writer.requests])
    assert ("page-" in read, read.count("user: question-0")) == (False, 1)


async def test_a_chat_ui_gets_its_whole_history_back_and_may_edit_what_was_summarized(store):
    model, writer = FakeModel(["Yes."] * 3), FakeModel(["The gist."] * 100)
    graph = agent(model, history=summarize(writer, tokens=400)).compile()
    roles = ["user", "assistant"] * 10 + ["user"]
    history = [(f"m{n}", role, f"text-{n} " * 15) for n, role in enumerate(roles)]

    async def post(*messages, **more):
        request = body("ag-ui", "t", *messages) | more
        return {e["type"]: e for e in events(await client.post("/graphs/g/ag-ui", json=request))}

    async with calling(create_app({"g": graph}, store=store)) as client:
        await post(*history)
        summaries = len(writer.requests)
        loaded = await post()
        *shown, _ = loaded["MESSAGES_SNAPSHOT"]["messages"]
        assert [(m["id"], m["role"], m["content"]) for m in shown] == history

        state = loaded["STATE_SNAPSHOT"]["snapshot"]
        await post(*history, ("next", "user", "More?"), state=state)
        assert "The gist." in model.requests[1].messages[0].content
        assert len(writer.requests) == summaries

        await post(*history[:2], ("m2", "user", "Edited."), state=state)
    assert [m.content for m in model.requests[2].messages][1:] == [history[1][2], "Edited."]
    assert "The gist." not in str(model.requests[2].messages)


async def test_a_parent_that_has_the_field_keeps_its_agents_summary(store):
    class Parent(Struct):
        messages: Messages = []
        history_summary: Summary | None = None

    graph, _, writer = summarizing_agent(20)
    parent = StateGraph(Parent).add_node("agent", graph.compile()).add_edge(START, "agent")
    await long_chat(parent.compile(store=store), 20)
    assert sum("question-0" in request.messages[-1].content for request in writer.requests) == 1
