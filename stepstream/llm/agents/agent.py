"""`agent`: the graph in which a model calls tools until it has an answer.

    START -> model -> one "tool" task for each call -> model -> ... -> END

A task for each call means that each result is stored by itself, so an approval or a crash repeats
no sibling. The barrier merges `Send`s as they were issued, which puts results in call order.
"""

import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar, overload

from msgspec import Struct, structs

from stepstream import StateGraph
from stepstream.control import END, START, Command
from stepstream.engine import is_async
from stepstream.errors import GraphError
from stepstream.extend import Annotation, LocalNames, describe_value, reducer_of
from stepstream.llm.agents.checks import approved_names, as_model, check_wrapper, tools_by_name
from stepstream.llm.agents.client import with_client_context, with_client_tools
from stepstream.llm.agents.tool_node import NO_RETRY, AroundTool, ToolNode, sends_for
from stepstream.llm.chat import ChatModel
from stepstream.llm.conversation import AddMessages, Messages
from stepstream.llm.messages import Message
from stepstream.llm.tools.injected import field_of
from stepstream.llm.tools.results import mended
from stepstream.llm.tools.tool import Tool, to_tool

StateT = TypeVar("StateT")


class AgentState(Struct, kw_only=True):
    """An agent's state. Subclass it to add fields.

    Attributes:
        messages: The conversation, without the system message.
    """

    messages: Messages = []


class ModelCall(Struct, frozen=True):
    """The call that an agent is about to make, as `around_model` sees it.

    Attributes:
        model: The model to ask.
        messages: The conversation, with the system message first if there is one.
        tools: The tools to offer, which must be among the agent's own and its client's.
        state: The agent's state object.
        options: Further arguments of `chat`, such as `temperature`.
    """

    model: ChatModel
    messages: Sequence[Message]
    tools: Sequence[Tool]
    state: Any
    options: Mapping[str, Any] = {}

    def replace(self, **changes: Any) -> "ModelCall":
        """Make a changed copy, to pass to `proceed`.

        Args:
            **changes: The new value of each field that is to differ.

        Returns:
            The copy.

        Raises:
            TypeError: A name is not one of the fields.
        """
        return structs.replace(self, **changes)


AroundModel = Callable[[ModelCall, Callable[[ModelCall], Awaitable[Message]]], Awaitable[Message]]
System = str | Callable[[Any], str] | None


@overload
def agent(
    model: Any,
    tools: Iterable[Any] = (),
    *,
    system: System = None,
    approve: str | Iterable[str] = (),
    input: type | None = None,
    around_model: AroundModel | None = None,
    around_tool: AroundTool | None = None,
) -> StateGraph[AgentState]: ...
@overload
def agent(
    model: Any,
    tools: Iterable[Any] = (),
    *,
    system: System = None,
    approve: str | Iterable[str] = (),
    state: type[StateT],
    input: type | None = None,
    around_model: AroundModel | None = None,
    around_tool: AroundTool | None = None,
) -> StateGraph[StateT]: ...
def agent(
    model: Any,
    tools: Iterable[Any] = (),
    *,
    system: System = None,
    approve: str | Iterable[str] = (),
    state: type[Any] = AgentState,
    input: type | None = None,
    around_model: AroundModel | None = None,
    around_tool: AroundTool | None = None,
) -> StateGraph[Any]:
    """Build a graph in which a model calls tools until it has an answer.

    Args:
        model: A `ChatModel`, such as `Model` or `FakeModel`, or a LangChain chat model.
        tools: Typed functions, `Tool`s or LangChain tools. The calls of one reply run side by
            side, and are never retried.
        system: The system message, or a plain function of the state that gives it. It is sent
            with each request and never stored.
        approve: The names of the tools whose calls wait for a person's answer.
        state: Any state class that has the field `messages: Messages`.
        input: A class whose fields are the only ones that callers may write, as in `StateGraph`.
        around_model: An async function of `(call, proceed)` that wraps each `ModelCall`, and
            returns the reply.
        around_tool: An async function of `(call, proceed)` that wraps each `ToolCall`, and
            returns the tool's result.

    Returns:
        A graph with the nodes "model" and "tool", to extend or compile.

    Raises:
        GraphError: An argument is not as described, two tools have one name, or a tool's
            signature cannot be described to a model.

    Example:
        ```python
        def weather(city: str) -> str:
            return f"It is sunny in {city}."

        app = agent(Model("openai/gpt-4o-mini"), [weather]).compile()
        result = await app.invoke({"messages": "How is the weather in Oslo?"})
        print(result.state.messages[-1].content)
        ```
    """
    scope = sys._getframe(1).f_locals
    _check_state(state, input, scope)
    _check_system(system)
    check_wrapper("around_model", around_model)
    check_wrapper("around_tool", around_tool)
    by_name = tools_by_name(tools, scope)
    tool_node = ToolNode(by_name, approved_names(approve, by_name), around_tool)
    model_node = _ModelNode(
        as_model(model), tuple(by_name.values()), system, around_model, tool_node
    )
    graph = StateGraph(state, input=input)
    graph.add_node("model", model_node, goes_to=["tool", END])
    graph.add_node("tool", tool_node, retry=NO_RETRY, on_failure=tool_node.timed_out)
    return graph.add_edge(START, "model").add_edge("tool", "model")


class _ModelNode(Struct, frozen=True, eq=False):
    """Asks the model, and sends each call in its reply to a task of its own."""

    model: ChatModel
    tools: Sequence[Tool]
    system: System
    around: AroundModel | None
    tool_node: ToolNode

    async def __call__(self, state: Any) -> Command[str]:
        messages, mends = mended(field_of(state, "messages"))
        prompt = [*self._preamble(state), *with_client_context(messages)]
        call = ModelCall(self.model, prompt, tuple(with_client_tools(self.tools)), state)
        reply, offered = await self._ask(call)
        sends = sends_for("tool", [self.tool_node.pending(c, offered) for c in reply.tool_calls])
        return Command(update={"messages": [*mends, reply]}, goto=sends)

    def _preamble(self, state: Any) -> list[Message]:
        text = self.system(state) if callable(self.system) else self.system
        if not isinstance(text, str | None):
            raise GraphError(f"The function in system= must give text, not {describe_value(text)}.")
        return [Message("system", text)] if text else []

    async def _ask(self, call: ModelCall) -> tuple[Message, set[str]]:
        """The reply, and the names of the tools that its model was offered."""
        offered = available = call.tools

        async def proceed(call: ModelCall) -> Message:
            nonlocal offered
            offered = self._among(available, call.tools)
            model = as_model(call.model)
            reply: Message = await model.chat(call.messages, tools=offered, **call.options)
            return reply

        reply = await (proceed(call) if self.around is None else self.around(call, proceed))
        if not isinstance(reply, Message):
            raise GraphError(
                f"around_model must return the reply as a Message, not {describe_value(reply)}."
            )
        return reply, {tool.name for tool in offered}

    def _among(self, available: Sequence[Tool], given: Sequence[Any]) -> Sequence[Tool]:
        if given is available:
            return given
        tools = [to_tool(tool) for tool in given]
        for name in {tool.name for tool in tools} - {tool.name for tool in available}:
            raise GraphError(
                f"around_model offered the tool {name!r}, which the agent cannot run. "
                "Give it to agent() too, and leave it out where it is not wanted."
            )
        return tools


def _check_state(state: type[Any], input: type | None, scope: LocalNames) -> None:
    for cls in (state, input):
        Annotation(cls).resolve_fields(scope)  # whose annotations may name the caller's locals
    if type(reducer_of(state, "messages")) is not AddMessages:
        raise GraphError(
            f"An agent's state needs the field `messages: Messages`, which {state.__name__} "
            "lacks. Add it, or subclass AgentState."
        )


def _check_system(system: object) -> None:
    if not isinstance(system, str | None) and (not callable(system) or is_async(system)):
        raise GraphError("system must be text, or a plain function of the state that gives text.")
