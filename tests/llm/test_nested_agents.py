"""An agent as a node of another graph, and inside another agent's tool."""

import msgspec
import pytest

from stepstream import START, Command, Send, StateGraph
from stepstream.llm import AgentState, FakeModel, Message, ToolCall, agent
from tests.llm.agents import ASK, add, answer, call, outline, results


def around(inner, state=AgentState):
    return StateGraph(state).add_node("helper", inner.compile()).add_edge(START, "helper")


async def test_as_a_node_it_streams_waits_and_hands_back_each_message_once(store):
    inner = agent(FakeModel([call("add", a=1, b=2), "Three."]), [add], approve=["add"])
    app = around(inner).compile(store=store)
    stream = app.stream(ASK, modes="messages")
    assert {part.namespace async for part in stream if part.type == "messages"} == {("helper",)}
    result = await answer(app, stream.result, True)
    assert outline(result.state.messages) == [
        "user: Go.",
        "assistant: add()",
        "add: 3",
        "assistant: Three.",
    ]


async def test_as_a_node_it_mends_its_parents_messages_and_spares_a_siblings():
    graph = around(agent(FakeModel(["Done."])))
    graph.add_node("aside", lambda state: {"messages": "Aside."}).add_edge(START, "aside")
    history = [Message("assistant", tool_calls=(ToolCall("c", "add"),)), "Hello?"]
    lines = outline((await graph.compile().invoke({"messages": history})).state.messages)
    mended = ["assistant: add()", "add: cancelled", "user: Hello?"]
    assert lines == ["user: Aside.", *mended, "assistant: Done."]


async def test_it_mends_a_conversation_that_only_a_send_gave_it():
    history = [Message("assistant", tool_calls=(ToolCall("c", "add"),)), "Hello?"]
    graph = StateGraph(AgentState).add_node("helper", agent(FakeModel(["Done."])).compile())
    graph.add_conditional_edges(START, lambda state: Send("helper", {"messages": history}))
    lines = outline((await graph.compile().invoke({})).state.messages)
    assert lines == ["assistant: add()", "add: cancelled", "user: Hello?", "assistant: Done."]


def hand_over():
    return Command(goto="billing", parent=True)


async def test_a_tool_hands_the_conversation_to_another_agent():
    front = agent(FakeModel([[call("hand_over"), call("add", a=1, b=1)]]), [hand_over, add])
    billing = FakeModel(["Billing here."])
    await around(front).add_node("billing", agent(billing).compile()).compile().invoke(ASK)
    sent = outline(billing.requests[0].messages)
    assert sent == ["user: Go.", "assistant: hand_over() add()", "hand_over: Done.", "add: 2"]


async def test_a_tool_hands_over_to_a_parent_that_has_no_messages():
    class Desk(msgspec.Struct):
        served: bool = False

    graph = around(agent(FakeModel([call("hand_over")]), [hand_over], system="Hi."), Desk)
    graph.add_node("billing", lambda state: {"served": True})
    assert (await graph.compile().invoke({})).state.served


@pytest.mark.parametrize("is_plain", [False, True])
async def test_called_from_a_tool_it_streams_under_the_call_and_can_wait(store, is_plain):
    inner_model = FakeModel([call("add", a=1, b=2), "Three."])
    inner = agent(inner_model, [add], approve=["add"]).compile()

    async def delegate(task: str):
        return (await inner.invoke({"messages": task})).state.messages[-1]

    def plain(task: str):
        return inner.sync.invoke({"messages": task}).state.messages[-1]

    tool = plain if is_plain else delegate
    model = FakeModel([ToolCall("c1", tool.__name__, '{"task": "Add."}'), "Done."])
    app = agent(model, [tool]).compile(store=store)
    stream = app.stream(ASK, modes="messages")
    namespaces = {part.namespace async for part in stream if part.type == "messages"}
    assert namespaces == {(), ("tool:c1",)}
    result = await answer(app, stream.result, True)
    assert outline(results(result)) == [f"{tool.__name__}: Three."]
    assert len(inner_model.requests) == 2


async def test_an_inner_agents_command_to_its_parent_answers_the_outer_call():
    class Notes(AgentState):
        found: str = ""

    def report():
        return Command(update={"found": "gold"}, parent=True)

    inner = agent(FakeModel([call("report")]), [report]).compile()

    async def delegate():
        await inner.invoke(ASK)

    app = agent(FakeModel([call("delegate"), "Done."]), [delegate], state=Notes).compile()
    result = await app.invoke(ASK)
    assert (result.state.found, outline(results(result))) == ("gold", ["delegate: Done."])
