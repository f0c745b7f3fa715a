"""`tool_node` in graphs that are wired by hand, with our messages and with LangChain's."""

import operator
from typing import Annotated, TypedDict

import anyio
import pytest
from langchain_core.messages import AIMessage, AnyMessage, RemoveMessage, ToolMessage
from langgraph.graph.message import add_messages
from msgspec import Struct, structs

from stepstream import END, START, Command, GraphError, Resume, Retry, StateGraph, open_store
from stepstream.llm import (
    Decision,
    FakeModel,
    Message,
    Messages,
    ToolCall,
    answer_open_calls,
    as_tool,
    tool_node,
)

call = FakeModel.call


class Chat(Struct):
    messages: Messages = []
    cart: Annotated[list[str], operator.add] = []


def add(a: int, b: int) -> int:
    return a + b


def loop(model, node, **options):
    async def ask(state):
        return {"messages": await model.chat(state.messages)}

    graph = StateGraph(Chat).add_node(ask).add_node(node, **options)
    graph.add_edge(START, "ask").add_edge("tools", "ask")
    return graph.add_conditional_edges(
        "ask", lambda state: "tools" if state.messages[-1].tool_calls else END
    )


def alone(state, node):
    return StateGraph(state).add_node(node).add_edge(START, "tools")


def results(result):
    return [m.content for m in result.state.messages if m.role == "tool"]


@pytest.fixture
async def store():
    async with open_store(":memory:") as store:
        yield store


async def test_calls_run_side_by_side_and_are_answered_in_order():
    second_ran = anyio.Event()

    async def first() -> str:
        await second_ran.wait()
        return "one"

    async def second() -> str:
        second_ran.set()
        return "two"

    model = FakeModel([[call("first"), call("second")], "Done."])
    result = await loop(model, tool_node([first, second])).compile().invoke({"messages": "Go."})
    assert results(result) == ["one", "two"]
    assert len(model.requests) == 2


async def test_what_goes_wrong_is_the_models_to_read():
    def broken() -> str:
        raise OSError("no disk")

    calls = [call("add", a="x", b=1), ToolCall("", "add", "{"), call("ad"), call("broken")]
    app = loop(FakeModel([calls, "Sorry."]), tool_node([add, broken])).compile()
    wrong_type, not_json, unknown, raised = results(await app.invoke({"messages": "Go."}))
    assert wrong_type.startswith("Bad arguments for add")
    assert "not JSON" in not_json
    assert "no tool 'ad'" in unknown
    assert raised == "OSError: no disk"


async def test_an_approval_repeats_no_sibling_in_a_graph_built_anew(store):
    ran = []

    def pay(amount: int) -> str:
        ran.append(amount)
        return "Paid."

    def look() -> str:
        ran.append("look")
        return "Seen."

    def build(*replies):
        return loop(FakeModel(replies), tool_node([pay, look], approve="pay")).compile(store=store)

    app = build([call("pay", amount=9), call("look"), call("pay", amount=8)])
    first, second = (await app.invoke({"messages": "Go."}, thread="t")).interrupts
    answers = Resume({first.id: Decision(True, arguments={"amount": 1}), second.id: False})
    paid, seen, denied = results(await build("Done.").invoke(answers, thread="t"))
    assert ran == ["look", 1]
    assert (paid.endswith("Paid."), seen, "denied" in denied) == (True, "Seen.", True)


async def test_it_pauses_as_one_node_and_runs_a_call_that_was_edited_meanwhile(store):
    app = loop(FakeModel([call("add", a=1, b=1), "Done."]), tool_node([add])).compile(store=store)
    pauses = {"thread": "t", "pause_before": "tools", "pause_after": "tools"}
    before = await app.invoke({"messages": "Go."}, **pauses)
    assert (before.reason, results(before)) == ("pause_before", [])

    reply = before.state.messages[-1]
    edited = structs.replace(reply.tool_calls[0], arguments='{"a": 20, "b": 22}')
    await app.update_state("t", {"messages": structs.replace(reply, tool_calls=(edited,))})
    after = await app.invoke(None, **pauses)
    assert (after.reason, results(after)) == ("pause_after", ["42"])


async def test_each_of_its_updates_has_a_result():
    app = loop(FakeModel([call("add", a=1, b=2), "Three."]), tool_node([add])).compile()
    async with app.stream({"messages": "Go."}, modes="updates") as parts:
        updates = [part.data["tools"] async for part in parts if part.node == "tools"]
    assert [update["messages"][0].content for update in updates] == ["3"]


async def test_a_call_that_times_out_is_not_retried():
    tries = []

    async def hang() -> str:
        tries.append(1)
        await anyio.sleep_forever()

    graph = loop(FakeModel([call("hang"), "Sorry."]), tool_node([hang]), timeout=0.05)
    result = await graph.compile(retry=Retry(on=Exception)).invoke({"messages": "Go."})
    assert "took too long" in results(result)[0]
    assert tries == [1]


async def test_a_tools_command_writes_and_leaves_the_loop():
    def buy(item: str) -> Command:
        return Command(update={"cart": [item]}, goto="till", follow_edges=False)

    graph = loop(FakeModel([call("buy", item="tea")]), tool_node([buy]), goes_to="till")
    graph.add_node("till", lambda state: {"cart": ["receipt"]})
    result = await graph.compile().invoke({"messages": "Go."})
    assert (result.state.cart, results(result)) == (["tea", "receipt"], ["Done."])


async def test_only_open_calls_run():
    calls = tuple(ToolCall(id, "add", '{"a": 1, "b": 1}') for id in "xy")
    history = [Message("assistant", tool_calls=calls), Message("tool", "no", tool_call_id="x")]
    graph = alone(Chat, tool_node([add])).add_node("next", lambda state: {"cart": ["next"]})
    app = graph.add_edge("tools", "next").compile()
    once = await app.invoke({"messages": history})
    twice = await app.invoke({"messages": once.state.messages})
    assert results(once) == results(twice) == ["no", "2"]
    assert once.state.cart == twice.state.cart == ["next"]


@pytest.mark.parametrize("reducer", [add_messages, operator.add])
async def test_langchains_messages_get_langchains_results(reducer, store):
    class State(TypedDict):
        history: Annotated[list[AnyMessage], reducer]

    calls = [{"name": "add", "args": {"a": 1, "b": b}, "id": f"c{b}"} for b in (2, "x")]
    app = alone(State, tool_node([add], approve="add", field="history")).compile(store=store)
    waiting = await app.invoke({"history": [AIMessage("", tool_calls=calls)]}, thread="t")
    [question] = waiting.interrupts
    _, good, bad = (await app.invoke(Resume({question.id: True}), thread="t")).state["history"]
    assert (type(good), good.content, good.tool_call_id) == (ToolMessage, "3", "c2")
    assert (type(bad), bad.status, bad.name) == (ToolMessage, "error", "add")


async def test_a_command_may_hold_langchains_messages():
    class State(TypedDict):
        messages: Annotated[list, add_messages]

    def forget() -> Command:
        own = ToolMessage("Forgotten.", tool_call_id="", artifact=[1])
        return Command(update={"messages": [RemoveMessage("old"), own]})

    asked = AIMessage("", tool_calls=[{"name": "forget", "args": {}, "id": "c"}])
    app = alone(State, tool_node([forget])).compile()
    result = await app.invoke({"messages": [AIMessage("Old.", id="old"), asked]})
    _, answer = result.state["messages"]
    assert (answer.content, answer.tool_call_id, answer.artifact) == ("Forgotten.", "c", [1])


async def test_a_call_that_was_abandoned_is_answered_in_the_next_prompt(store):
    class State(TypedDict):
        messages: Annotated[list, add_messages]

    calls = [{"name": name, "args": {"a": 1, "b": 1}, "id": name} for name in ("add", "plus")]
    node = tool_node([add, as_tool(add, name="plus")], approve="add")
    app = alone(State, node).compile(store=store)
    await app.invoke({"messages": AIMessage("", tool_calls=calls)}, thread="t")
    await app.update_state("t", {"messages": "Never mind."}, goto=END)
    asked, finished, said = stored = (await app.get_state("t")).state["messages"]

    first, cancelled, *rest = answer_open_calls(stored)
    assert [first, *rest] == [asked, finished, said]
    assert (cancelled.tool_call_id, cancelled.status, finished.content) == ("add", "error", "2")


def test_it_runs_in_a_blocking_call():
    app = loop(FakeModel([call("add", a=1, b=2), "Three."]), tool_node([add])).compile()
    assert results(app.sync.invoke({"messages": "Go."})) == ["3"]


def test_a_conversation_that_a_result_would_replace_is_refused():
    class State(TypedDict):
        messages: list

    with pytest.raises(GraphError, match="`messages: Messages`, which State lacks"):
        alone(State, tool_node([add]))


def test_a_misspelt_approval_is_refused():
    with pytest.raises(GraphError, match="approve names 'ad'"):
        tool_node([add], approve=["ad"])
