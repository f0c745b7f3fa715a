"""LangChain's models and tools in `agent`, under asyncio and trio."""

from typing import Annotated

import msgspec
import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, Tool, ToolException, tool
from langgraph.prebuilt import InjectedStore, ToolRuntime
from langgraph.types import Command

from stepstream import GraphError, Resume, get_runtime
from stepstream.llm import Budget, ContextOverflowError, FakeModel, ModelError, agent
from stepstream.llm.langchain import as_model
from tests.llm.langchain_support import llm, provider  # noqa: F401
from tests.llm.provider import KEY, Call, Cut, Endless, Stall, Status

# ruff: noqa: F811 - the fixtures are imported


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
async def where(call_id: Annotated[str, InjectedToolCallId]) -> dict:
    """Name the node."""
    return {"node": get_runtime().node}


@tool
def refuse() -> str:
    """Always fail."""
    raise ToolException("out of stock")


class Echo(BaseTool):
    name: str = "echo"
    description: str = "Say it again."

    def _run(self, text: str) -> str:
        return text


async def result_of(given, **arguments):
    model = FakeModel([FakeModel.call(given.name, **arguments), "done"])
    result = (await agent(model, [given]).compile().invoke({"messages": "go"})).state.messages[2]
    return result.content, result.is_error


async def test_a_turn_with_a_model_a_tool_and_a_message_of_langchains(provider, llm, store):
    provider.script(Call("add", '{"a": 1,', ' "b": 2}', id="c"))
    provider.script("It is ", "3")
    app = agent(llm.bind(seed=7), [add], system="Be brief.").compile(store=store)
    with Budget(tokens=1000) as budget:
        async with app.stream({"messages": [HumanMessage("1+2?")]}, modes="messages") as parts:
            texts = [part.data async for part in parts if part.data.kind == "text"]
    last, request = parts.result.state.messages[-1], provider.requests[1].body
    assert [(c.message_id, c.text) for c in texts] == [(last.id, "It is "), (last.id, "3")]
    assert (last.finish_reason, last.usage.total_tokens) == ("stop", 18)
    assert budget.usage == last.usage + last.usage
    assert [m["role"] for m in request["messages"]] == ["system", "user", "assistant", "tool"]
    assert request["messages"][3] == {"role": "tool", "content": "3", "tool_call_id": "c"}
    assert request["tools"][0]["function"]["description"] == "Add two numbers."
    assert request["seed"] == 7


async def test_each_kind_of_tool_runs():
    assert await result_of(where) == ('{"node": "tool"}', False)
    assert await result_of(Echo(), text="hi") == ("hi", False)
    assert await result_of(Tool("up", str.upper, "Shout."), __arg1="hi") == ("HI", False)


async def test_a_tools_failure_goes_back_to_the_model():
    handled = refuse.model_copy(update={"handle_tool_error": True})
    assert await result_of(refuse) == await result_of(handled) == ("out of stock", True)
    text, is_error = await result_of(add, a=1)
    assert is_error
    assert "'b' is a required" in text


async def test_a_tool_can_ask_a_question(store):
    @tool
    async def ask() -> str:
        """Ask the user."""
        return await get_runtime().interrupt("name")

    app = agent(FakeModel([FakeModel.call("ask"), "done"]), [ask]).compile(store=store)
    [question] = (await app.invoke({"messages": "go"}, thread="t")).interrupts
    result = await app.invoke(Resume({question.id: "Ada"}), thread="t")
    assert result.state.messages[2].content == "Ada"


@pytest.mark.parametrize("hint", [Annotated[dict, InjectedStore], ToolRuntime])
def test_a_tool_that_needs_langgraph_is_refused(hint):
    @tool
    def peek(hidden: hint) -> str:
        """Read the state."""

    with pytest.raises(GraphError, match="needs LangGraph to inject 'hidden'"):
        agent(FakeModel([]), [peek])


async def test_langgraphs_command_is_refused():
    @tool
    def jump() -> Command:
        """Go elsewhere."""
        return Command(goto="there")

    with pytest.raises(GraphError, match="stepstream's Command"):
        await result_of(jump)


def test_a_chain_is_not_a_model(llm):
    with pytest.raises(GraphError, match="takes a LangChain chat model"):
        agent(llm | str)


async def test_structured_output(provider, llm):
    class Plan(msgspec.Struct):
        steps: int

    provider.script(Call("Plan", '{"steps"', ": 2}"))
    assert await as_model(llm).chat("plan", output=Plan) == Plan(2)
    assert provider.requests[0].body["tool_choice"] == "required"


@pytest.mark.parametrize(
    ("steps", "kind", "retryable", "wait"),
    [
        ([Status(429, headers={"Retry-After": "2"})], ModelError, True, 2),
        ([Status(401, f"Bad key {KEY}")], ModelError, False, None),
        ([Status(400, "too long", "context_length_exceeded")], ContextOverflowError, False, None),
        (["Hel", Cut()], ModelError, True, None),
        (["Hel", Cut(cleanly=True)], ModelError, True, None),
    ],
)
async def test_a_failure_is_a_model_error(provider, llm, steps, kind, retryable, wait):
    provider.script(*steps)
    with pytest.raises(kind) as raised:
        await as_model(llm).chat("hi")
    assert (raised.value.retryable, raised.value.retry_after) == (retryable, wait)
    assert KEY not in str(raised.value)


@pytest.mark.parametrize("step", [Stall(), Endless()], ids=["silent", "endless"])
async def test_stopping_the_run_closes_the_request(provider, llm, step):
    provider.script("Hel", step)
    async with agent(llm).compile().stream({"messages": "hi"}, modes="messages") as parts:
        assert (await anext(parts)).data.text == "Hel"
    await provider.requests[0].closed()
