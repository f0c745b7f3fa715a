"""The agent's "tool" node: one task takes one call from its arguments to its result."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Any

from msgspec import DecodeError, Struct, structs

from stepstream import Overwrite, Runtime
from stepstream.control import Command
from stepstream.errors import (
    GraphError,
    NodeTimeoutError,
    StepLimitError,
    StepstreamError,
    UpdateError,
    did_you_mean,
)
from stepstream.extend import ParentCommand, current_task, describe_value, parse_json
from stepstream.llm.agents.approvals import Decision, ask_approval
from stepstream.llm.conversation import Remove
from stepstream.llm.errors import ModelError
from stepstream.llm.messages import Message, ToolCall, one_or_many, to_message
from stepstream.llm.tools.arguments import Arguments
from stepstream.llm.tools.results import as_text, describe_error, failure_of, result_of
from stepstream.llm.tools.tool import Tool, ToolError

AroundTool = Callable[[ToolCall, Callable[[ToolCall], Awaitable[Any]]], Awaitable[Any]]

# Our errors that say only that a tool's own work failed. The others say that the program is wrong,
# the store is failing or a budget is spent, which no model can mend.
_TOOL_FAILURES = (ToolError, ModelError, NodeTimeoutError, StepLimitError)


class PendingCall(Struct, frozen=True, omit_defaults=True):
    """The input of a "tool" task. It is stored, so a denial holds though `approve=` changes."""

    call: ToolCall
    needs_approval: bool = False
    refusal: str | None = None


class ToolNode:
    """Runs a call, and answers it whatever comes of that."""

    def __init__(
        self, tools: Mapping[str, Tool], approve: Collection[str], around: AroundTool | None
    ) -> None:
        self._tools, self._approve, self._around = tools, approve, around

    def pending(self, call: ToolCall, offered: Collection[str]) -> PendingCall:
        """The task for a call by a model that was offered these tools."""
        refusal = None if call.name in offered else _no_such_tool(call.name, offered)
        return PendingCall(call, call.name in self._approve, refusal)

    async def __call__(self, pending: PendingCall, rt: Runtime) -> Command[str]:
        call, note = pending.call, ""
        try:
            decision = await self._decide(pending, rt)
            if not decision.approved:
                text = f"The user denied this call, so it was not made. {decision.reason}"
                return _answer(failure_of(call, "denied", text.strip()))
            note = _note_on(decision)
            if decision.arguments is not None:
                call = structs.replace(call, arguments=as_text(decision.arguments))
            around = self._around
            returned = await (self._run(call) if around is None else around(call, self._run))
        except Exception as error:
            if _stops_the_run(error):
                raise
            returned = failure_of(call, "error", describe_error(error))
        if type(returned) is Command:
            return _answer_with(returned, call, note)
        return _answer(_noted(result_of(call, returned), note))

    async def timed_out(self, pending: PendingCall, error: Exception) -> Command[str]:
        """The node's `on_failure`, since a graph's `timeout` strikes outside of `__call__`."""
        if not isinstance(error, NodeTimeoutError):
            raise error
        text = "The call took too long and was stopped. It may have run in part."
        return _answer(failure_of(pending.call, "error", text))

    async def _decide(self, pending: PendingCall, rt: Runtime) -> Decision:
        call = pending.call
        if pending.refusal is not None:
            raise ToolError(pending.refusal)
        if not pending.needs_approval and call.name not in self._approve:
            return Decision(True)
        tool, arguments = self._find(call), _parse(call)
        tool.check(arguments)  # nobody is asked about a call that cannot run
        return await ask_approval(rt, tool, call, dict(arguments))

    async def _run(self, call: ToolCall) -> Any:
        try:
            return await self._find(call).call(_parse(call))
        except ParentCommand as handoff:  # which would end this task with its call unanswered
            return handoff.command

    def _find(self, call: ToolCall) -> Tool:
        if call.name not in self._tools:
            raise ToolError(_no_such_tool(call.name, self._tools))
        return self._tools[call.name]


def _no_such_tool(name: str, known: Collection[str]) -> str:
    return f"There is no tool {name!r}. {did_you_mean(name, known)}"


def _parse(call: ToolCall) -> dict[str, Any]:
    try:
        arguments = parse_json(call.arguments.strip() or "{}")
    except (DecodeError, UnicodeError, RecursionError) as error:
        raise ToolError(f"Bad arguments for {call.name}: they are not JSON ({error})") from None
    if not isinstance(arguments, dict):
        raise ToolError(f"Bad arguments for {call.name}: they must be one JSON object")
    return Arguments(arguments)


def _stops_the_run(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_stops_the_run, error.exceptions))
    return isinstance(error, StepstreamError) and not isinstance(error, _TOOL_FAILURES)


def _note_on(decision: Decision) -> str:
    """What the model must know of an approval. Its own message still has its own arguments."""
    note = ""
    if decision.arguments is not None:
        note += f"The user changed the arguments to {as_text(decision.arguments)}.\n"
    if decision.reason:
        note += f"The user approved this call, and said: {decision.reason}\n"
    return note


def _noted(result: Message, note: str) -> Message:
    return structs.replace(result, content=note + result.content) if note else result


def _answer(result: Message) -> Command[str]:
    return Command(update={"messages": [result]})


def _answer_with(command: Command[str], call: ToolCall, note: str) -> Command[str]:
    """A tool's `command`, with the call's result first among its messages."""
    update = {} if command.update is None else command.update
    if not isinstance(update, Mapping):
        raise UpdateError(
            f"Tool {call.name!r} gave {describe_value(update)} as its Command's update. "
            "Give a dict of the fields to change."
        )
    if command.parent and not _parent_shares_messages():
        return command  # the agent ends here, and its conversation with it
    messages = _messages_in(update, call)
    own = next((m for m in messages if isinstance(m, Message) and m.role == "tool"), None)
    result = _noted(result_of(call, own or "Done."), note)
    others = [message for message in messages if message is not own]
    return structs.replace(command, update={**update, "messages": [result, *others]})


def _messages_in(update: Mapping[str, Any], call: ToolCall) -> list[Message | Remove]:
    written = update.get("messages", ())
    if type(written) is Overwrite:
        raise GraphError(
            f"Tool {call.name!r} cannot Overwrite the messages, since calls in them await their "
            "results. Write Remove(id) for each message to drop."
        )
    try:
        return [item if type(item) is Remove else to_message(item) for item in one_or_many(written)]
    except (TypeError, ValueError) as error:
        raise UpdateError(f"Tool {call.name!r} cannot write that to 'messages': {error}") from None


def _parent_shares_messages() -> bool:
    task = current_task()
    return task is not None and task.hands_up("messages")
