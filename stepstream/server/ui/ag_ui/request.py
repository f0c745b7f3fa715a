"""The body that an AG-UI client posts."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct, to_builtins

from stepstream.control import Interrupt
from stepstream.errors import ResumeError
from stepstream.llm import APPROVAL_KEY, Message, ToolCall
from stepstream.server.ui.ag_ui.events import AgUiTranslator
from stepstream.server.ui.turn import Id, RunStart, Turn, is_image_url, unreadable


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
    resume: list[AgUiAnswer] | None = None
    forwarded_props: AgUiProps | None = None


class AgUiTurn(Turn):
    def __init__(self, body: RunAgentInput) -> None:
        self._body = body
        kept = [given for given in body.messages if given.role in ("user", "assistant", "tool")]
        messages = [_message(given, is_last=given is kept[-1]) for given in kept]
        props = body.forwarded_props or AgUiProps()
        super().__init__(body.thread_id, messages, props.input, body.state or {})

    @property
    def is_watching(self) -> bool:
        return not (self.said or self._input or self._body.resume)

    def translator(self, run: str | None, shows_errors: bool) -> AgUiTranslator:
        held = to_builtins(self._body.messages)
        return AgUiTranslator(
            self.thread, self._body.run_id, held, ours=run, shows_errors=shows_errors
        )

    def _answer(self, interrupts: Sequence[Interrupt], has_news: bool) -> RunStart | None:
        given = self._body.resume
        if not given:
            return None
        keys = {interrupt.id: interrupt.key for interrupt in interrupts}
        answers = {
            entry.interrupt_id: entry.payload for entry in given if entry.status == "resolved"
        }
        if has_news and not answers:
            return None  # the client has to cancel every question in order to move on
        for id in (entry.interrupt_id for entry in given):
            if id not in keys:
                raise ResumeError(
                    f"Thread {self.thread!r} has no open interrupt with the id {id!r}: it is "
                    "unknown, or was answered or dropped."
                )
            if keys[id] == APPROVAL_KEY:
                answers.setdefault(id, False)
        return RunStart(resume=answers) if answers else RunStart(rewind={})


def _message(given: AgUiMessage, is_last: bool) -> Message:
    text, images = _content(given.content, strict=is_last and given.role == "user")
    if given.role == "user":
        return Message("user", text, given.id, images=images)
    if given.role == "tool":
        return Message(
            "tool", text, given.id, tool_call_id=given.tool_call_id, is_error=bool(given.error)
        )
    calls = (ToolCall(c.id, c.function.name, c.function.arguments) for c in given.tool_calls)
    return Message("assistant", text, given.id, tool_calls=tuple(calls))


def _content(content: Any, strict: bool) -> tuple[str, tuple[str, ...]]:
    """Only the last message is refused for what it holds: the client sends it again forever."""
    if content is None or isinstance(content, str):
        return content or "", ()
    texts, images = [], []
    for part in content if isinstance(content, list) else [content]:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": "image", "source": dict(source)} if is_image_url(_url(source)):
                images.append(_url(source))
            case _ if strict:
                raise unreadable(str(part.get("type")))
    return "\n".join(texts), tuple(images)


def _url(source: dict[str, Any]) -> str:
    match source:
        case {"type": "url", "value": str(url)}:
            return url
        case {"type": "data", "value": str(data), "mimeType": str(kind)}:
            return f"data:{kind};base64,{data}"
    return ""
