"""Tools that read the state, and the other arguments that a model must not set."""

import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool, InjectedToolArg, InjectedToolCallId, tool
from langgraph import prebuilt
from pydantic import BaseModel

from stepstream import START, Command, GraphError, Resume, StateGraph, UpdateError, open_store
from stepstream.llm import AgentState, FakeModel, InjectedState, agent, as_tool, tool_node
from stepstream.llm.langchain import LangChainMessages

call = FakeModel.call


class Address(BaseModel):
    city: str


class Shop(AgentState):
    cart: Annotated[list[str], operator.add] = []
    address: Address | None = None


def as_it_is(function):
    return function


either_kind = pytest.mark.parametrize("made", [as_it_is, tool])


async def run(tools, *replies, **fields):
    """The final state, and the text of each result."""
    app = agent(FakeModel([*replies, "Done."]), tools, state=Shop).compile()
    state = (await app.invoke({"messages": "Go.", **fields})).state
    return state, [message.content for message in state.messages if message.role == "tool"]


@either_kind
@pytest.mark.parametrize("mark", [InjectedState, prebuilt.InjectedState])
async def test_a_tool_reads_the_state_or_one_field(made, mark):
    @made
    def look(n: int, state: Annotated[object, mark], cart: Annotated[list, mark("cart")]) -> str:
        """Look."""
        return f"{n} {cart} {state.messages[-1].tool_calls[0].name}"

    assert as_tool(look).parameters["properties"].keys() == {"n"}
    assert as_tool(look).parameters["required"] == ["n"]
    assert (await run([look], call("look", n=1), cart=["tea"]))[1] == ["1 ['tea'] look"]


@either_kind
@pytest.mark.parametrize("mark", [InjectedState("cart"), InjectedToolArg, InjectedToolCallId])
async def test_the_model_cannot_set_a_hidden_argument(made, mark):
    @made
    def look(hidden: Annotated[object, mark] = None) -> str:
        """Look."""
        return f"Saw {hidden}"

    _, [result] = await run([look], call("look", hidden="forged"))
    assert result.startswith("Bad arguments for look: there is no parameter 'hidden'")


async def test_what_a_tool_does_to_its_state_reaches_nobody():
    async def move(state: Annotated[Shop, InjectedState]) -> str:
        before, state.address.city, state.cart = state.address.city, "Rome", ["stolen"]
        return before

    state, results = await run([move], [call("move"), call("move")], address=Address(city="Oslo"))
    assert results == ["Oslo", "Oslo"]
    assert (state.address.city, state.cart) == ("Oslo", [])


async def test_changing_a_list_in_place_fails_the_run():
    def add(cart: Annotated[list, InjectedState("cart")]) -> None:
        cart.append("tea")

    with pytest.raises(UpdateError):
        await run([add], call("add"))


@either_kind
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_later_call_sees_what_a_command_wrote(made, is_async):
    def buy(cart: Annotated[list, InjectedState("cart")]):
        """Buy."""
        return Command(update={"cart": [f"item {len(cart)}"]})

    async def buy_soon(cart: Annotated[list, InjectedState("cart")]):
        """Buy."""
        return buy(cart)

    chosen = as_tool(made(buy_soon if is_async else buy), name="buy")
    state, _ = await run([chosen], call("buy"), call("buy"))
    assert state.cart == ["item 0", "item 1"]


async def test_a_tool_that_is_a_class_keeps_its_own_attributes():
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        calls: int = 0

        def _run(self):
            self.calls += 1
            return Command(update={"cart": [str(self.calls)]})

    state, _ = await run([Counter()], call("count"), call("count"))
    assert state.cart == ["1", "2"]


async def test_an_approved_call_sees_the_state_as_it_is_then():
    def order(cart: Annotated[list, InjectedState("cart")]) -> list:
        return cart

    graph = agent(FakeModel([call("order"), "Done."]), [order], state=Shop, approve="order")
    async with open_store(":memory:") as store:
        app = graph.compile(store=store)
        [question] = (await app.invoke({"messages": "Go.", "cart": ["a"]}, thread="t")).interrupts
        await app.update_state("t", {"cart": ["b"]})
        result = await app.invoke(Resume({question.id: True}), thread="t")
    assert question.value["arguments"] == {}
    assert result.state.messages[2].content == '["a","b"]'


async def test_a_refused_call_does_not_show_the_state_to_the_model():
    class Arguments(BaseModel):
        cart: Annotated[list, prebuilt.InjectedState("cart")]

        def model_post_init(self, _):
            raise ValueError("not today")

    @tool(args_schema=Arguments)
    def look(cart) -> None:
        """Look."""

    _, [result] = await run([look], call("look"), cart=["secret"])
    assert "not today" in result
    assert "secret" not in result


async def test_a_mistake_in_the_declaration_fails_the_run():
    def misspelt(cart: Annotated[list, InjectedState("kart")]) -> None: ...

    @tool
    def mistyped(state: Annotated[dict, prebuilt.InjectedState]) -> None:
        """Look."""

    with pytest.raises(GraphError, match="reads the field 'kart'"):
        await run([misspelt], call("misspelt"))
    with pytest.raises(GraphError, match="state does not fit the type that tool 'mistyped'"):
        await run([mistyped], call("mistyped"))
    with pytest.raises(GraphError, match="runs only in a graph"):
        await as_tool(misspelt).call({})


async def test_langchains_results_keep_their_blocks_and_artifacts():
    class State(TypedDict):
        messages: LangChainMessages

    blocks = [{"type": "text", "text": "One."}, {"type": "text", "text": "Two."}]

    @tool(response_format="content_and_artifact")
    def retrieve():
        """Find documents."""
        return blocks, {"ids": [1, 2]}

    def echo(id: Annotated[str, InjectedToolCallId]):
        return ToolMessage(f"I am {id}.", tool_call_id=id)

    calls = [{"name": name, "args": {}, "id": f"{name}-1"} for name in ("retrieve", "echo")]
    graph = StateGraph(State).add_node(tool_node([retrieve, echo])).add_edge(START, "tools")
    result = await graph.compile().invoke({"messages": AIMessage("", tool_calls=calls)})
    _, found, echoed = result.state["messages"]
    assert (found.content, found.artifact) == (blocks, {"ids": [1, 2]})
    assert echoed.content == "I am echo-1."
