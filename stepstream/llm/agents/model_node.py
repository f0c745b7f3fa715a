"""The agent's "model" node: it builds the request, asks the model and sends out the calls."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec import Struct, structs

from stepstream.control import Command
from stepstream.errors import GraphError
from stepstream.extend import describe_value
from stepstream.llm.agents.checks import as_model
from stepstream.llm.agents.client import with_client_context, with_client_tools
from stepstream.llm.agents.tool_node import ToolNode, sends_for
from stepstream.llm.chat import ChatModel, Request, observe_models
from stepstream.llm.messages import Message
from stepstream.llm.output import Output
from stepstream.llm.reply import Reply
from stepstream.llm.summary import Summarizer
from stepstream.llm.tools.injected import field_of
from stepstream.llm.tools.results import mended
from stepstream.llm.tools.tool import Tool, to_tool

OUTPUT_FIELD, SUMMARY_FIELD = "output", "history_summary"


class ModelCall(Struct, frozen=True):
    """The call that an agent is about to make, as `around_model` sees it.

    Attributes:
        model: The model to ask.
        messages: The conversation, with the system message first if there is one.
        tools: The tools to offer, which must be among the agent's own and its client's.
        state: The agent's state object.
        options: Further arguments of `chat`, such as `temperature`, and the agent's `output`.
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


class ModelNode(Struct, frozen=True, eq=False):
    """Asks the model, and sends each call in its reply to a task of its own."""

    model: ChatModel
    tools: Sequence[Tool]
    system: System
    around: AroundModel | None
    tool_node: ToolNode
    output: Output | None
    history: Summarizer | None

    async def __call__(self, state: Any) -> Command[str]:
        messages, mends = mended(field_of(state, "messages"))
        prompt: Sequence[Message] = [*self._preamble(state), *messages]
        tools = tuple(with_client_tools(self.tools))
        update: dict[str, Any] = {}
        if self.history is not None:
            is_unset = isinstance(state, dict) and SUMMARY_FIELD not in state
            stored = None if is_unset else field_of(state, SUMMARY_FIELD)
            # The client's context differs from one request to the next, so no summary covers it.
            context = with_client_context([])
            prompt, summary = await self.history(prompt, stored, tools=tools, extra=context)
            if summary != stored:
                update[SUMMARY_FIELD] = summary
        options = {} if self.output is None else {"output": self.output.type}
        call = ModelCall(self.model, with_client_context(prompt), tools, state, options)
        reply, offered = await self._ask(call)
        if self.output is not None:
            is_answer = not reply.tool_calls
            update[OUTPUT_FIELD] = self.output.parse(reply, self.model.name) if is_answer else None
            reply = structs.replace(reply, is_output=is_answer)
        update["messages"] = [*mends, reply]
        sends = sends_for("tool", [self.tool_node.pending(c, offered) for c in reply.tool_calls])
        return Command(update=update, goto=sends)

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
            return await _reply_to(call, offered)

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


async def _reply_to(call: ModelCall, tools: Sequence[Tool]) -> Message:
    """The model's reply. Under `output=`, `chat` gives just its value, so the reply is observed."""
    model = as_model(call.model)
    if call.options.get("output") is None:
        reply: Message = await model.chat(call.messages, tools=tools, **call.options)
        return reply
    accepted: list[Reply] = []

    @contextmanager
    def observe(_model: ChatModel, _request: Request, reply: Reply) -> Iterator[None]:
        yield
        accepted.append(reply)

    with observe_models(observe):
        await model.chat(call.messages, tools=tools, **call.options)
    return accepted[-1].message()
