"""The body that an AG-UI client posts."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

from msgspec import DecodeError, Struct, json, to_builtins

from stepstream.control import Interrupt
from stepstream.errors import ResumeError
from stepstream.llm import APPROVAL_KEY, ClientResult, ContextItem, Message, ToolCall, ToolOffer
from stepstream.server.routes.offers import ClientPolicy
from stepstream.server.ui.ag_ui.content import parts_from
from stepstream.server.ui.ag_ui.events import AgUiTranslator
from stepstream.server.ui.content import cache_marker
from stepstream.server.ui.run_start import RunStart
from stepstream.server.ui.turn import Id, Turn


class _Camel(Struct, rename="camel", omit_defaults=True):
    pass


class AgUiFunction(_Camel):
    name: str
    arguments: str


class AgUiCall(_Camel):
    id: str
    type: Literal["function"]
    function: AgUiFunction
    encrypted_value: str | None = None
    metadata: Any = None


class AgUiMessage(_Camel):
    """It has each of the protocol's fields, since a snapshot hands the client's messages back."""

    id: Id
    role: Literal["user", "assistant", "tool", "system", "developer", "reasoning", "activity"]
    content: str | list[dict[str, Any]] | dict[str, Any] | None = None
    tool_calls: list[AgUiCall] = []
    tool_call_id: str | None = None
    error: str | None = None
    name: str | None = None
    subagent_run_id: str | None = None
    activity_type: str | None = None
    encrypted_value: str | None = None
    metadata: Any = None


class AgUiAnswer(_Camel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiProps(_Camel):
    input: dict[str, Any] = {}


class RunAgentInput(_Camel):
    """AG-UI's request. `forwardedProps.input` holds further fields to write."""

    thread_id: Id
    run_id: Id
    messages: list[AgUiMessage] = []
    state: dict[str, Any] | None = None
    tools: list[ToolOffer] | None = None
    context: list[ContextItem] | None = None
    resume: list[AgUiAnswer] | None = None
    forwarded_props: AgUiProps | None = None


class AgUiTurn(Turn):
    def __init__(self, body: RunAgentInput, policy: ClientPolicy) -> None:
        self._body = body
        kept = [given for given in body.messages if given.role in ("user", "assistant", "tool")]
        messages = [_message(given, strict=given is kept[-1]) for given in kept]
        props = body.forwarded_props or AgUiProps()
        client = policy.admit(body.tools or (), body.context or ())
        state = body.state or {}
        super().__init__(body.thread_id, messages, props.input, state, client, _results(messages))

    @property
    def is_watching(self) -> bool:
        return not (self.said or self._input or self._body.resume)

    def translator(self, run: str | None, shows_errors: bool) -> AgUiTranslator:
        held = to_builtins(self._body.messages)
        return AgUiTranslator(
            self.thread,
            self._body.run_id,
            held,
            self._page_state,
            ours=run,
            edit=self._edit,
            shows_errors=shows_errors,
        )

    def _answer(
        self, interrupts: Sequence[Interrupt], has_news: bool, results: dict[str, Any]
    ) -> RunStart | None:
        given = self._body.resume
        if not given:
            return RunStart(resume=results) if results else None
        if has_news and all(entry.status == "cancelled" for entry in given):
            return None  # the client has to cancel every question in order to move on
        keys = {interrupt.id: interrupt.key for interrupt in interrupts}
        answers = dict(results)
        for entry in given:
            id, is_resolved = entry.interrupt_id, entry.status == "resolved"
            if id not in keys:
                raise ResumeError(
                    f"Thread {self.thread!r} has no open interrupt with the id {id!r}: it is "
                    "unknown, or was answered or dropped."
                )
            if keys[id] == APPROVAL_KEY:
                answers[id] = is_resolved and _decision(entry.payload)
            elif is_resolved:
                answers[id] = entry.payload
        return RunStart(resume=answers) if answers else RunStart(drops_questions=True)


def _decision(payload: Any) -> Any:
    """The answer to an approval in our form. CopilotKit sends it as a tool's result, in JSON."""
    if isinstance(payload, str):
        with suppress(DecodeError, RecursionError):
            payload = json.decode(payload)
    if not isinstance(payload, dict):
        return payload
    return {"arguments" if key == "editedArgs" else key: value for key, value in payload.items()}


def _message(given: AgUiMessage, strict: bool) -> Message:
    parts = parts_from(given.content, strict and given.role != "assistant")
    cache = cache_marker(given.metadata)
    fields: dict[str, Any] = {"id": given.id} | ({"cache": cache} if cache else {})
    if given.role == "user":
        return Message.from_parts("user", parts, **fields)
    if given.role == "tool":
        fields |= {"tool_call_id": given.tool_call_id, "is_error": bool(given.error)}
        return Message.from_parts("tool", parts or parts_from(given.error, strict), **fields)
    calls = (ToolCall(c.id, c.function.name, c.function.arguments) for c in given.tool_calls)
    texts = [part for part in parts if part.text is not None]
    return Message.from_parts("assistant", texts, tool_calls=tuple(calls), **fields)


def _results(messages: list[Message]) -> dict[str, ClientResult]:
    """The results in the client's latest reply. A call that reuses an id is open again."""
    results: dict[str, ClientResult] = {}
    for before, message in zip([None, *messages], messages, strict=False):
        if message.role != "user" and before is not None and before.role == "user":
            results.clear()
        for call in message.tool_calls:
            results.pop(call.id, None)
        if message.tool_call_id is not None:
            results[message.tool_call_id] = ClientResult(
                message.content, message.is_error, message.images, message.files
            )
    return results
