"""The body that the AI SDK's chat transport posts."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct, structs

from stepstream import to_json
from stepstream.control import Interrupt
from stepstream.llm import Message, ToolCall, as_text, failure_of, new_id, result_of
from stepstream.server.ui.ai_sdk.events import AiSdkTranslator, message_id_of
from stepstream.server.ui.turn import Id, RunStart, Turn, is_image_url, unreadable

UIMessagePart = dict[str, Any]


class UIMessage(Struct):
    id: Id
    role: Literal["user", "assistant", "system"]
    parts: list[UIMessagePart]


class ChatRequest(Struct, rename="camel"):
    """The AI SDK's request. `input` holds further fields to write, and `resume` answers by id."""

    id: Id
    messages: list[UIMessage] = []
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None
    input: dict[str, Any] = {}
    resume: dict[str, Any] = {}


class AiSdkTurn(Turn):
    def __init__(self, body: ChatRequest) -> None:
        self._resume, self._continued = body.resume, _continued(body)
        messages: list[Message] = []
        for given in body.messages:
            if given.role == "user":
                messages.append(_prompt(given, strict=given is body.messages[-1]))
            elif given.role == "assistant":
                messages += _replies(given)
        super().__init__(body.id, messages, body.input, {})

    def translator(self, run: str | None, shows_errors: bool) -> AiSdkTranslator:
        continued = None if self._continued is None else structs.asdict(self._continued)
        return AiSdkTranslator(run, continued, shows_errors=shows_errors)

    def _answer(self, interrupts: Sequence[Interrupt], has_news: bool) -> RunStart | None:
        approvals = dict(_approvals(self._continued.parts if self._continued else []))
        # A part stays "responded" until its call has a result, so old answers may come with new.
        answers = {i.id: approvals[i.id] for i in interrupts if i.id in approvals} | self._resume
        return RunStart(resume=answers or approvals) if answers or approvals else None


def _continued(body: ChatRequest) -> UIMessage | None:
    """The assistant's message that the client will add this run's parts to."""
    if body.trigger != "submit-message" or not body.messages:
        return None
    named = next((given for given in body.messages if given.id == body.message_id), None)
    message = named or body.messages[-1]
    return message if message.role == "assistant" else None


def _approvals(parts: list[UIMessagePart]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Only the decision is read. The call that it decides on is the stored one."""
    for part in parts:
        match part:
            case {"state": "approval-responded", "approval": {"id": str(id)} as given}:
                yield id, {"approved": given.get("approved"), "reason": given.get("reason") or ""}


def _prompt(given: UIMessage, strict: bool) -> Message:
    """Only the last message is refused for what it holds: the client sends it again forever."""
    texts, images = [], []
    for part in given.parts:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": "file", "mediaType": str(kind), "url": str(url)} if _is_image(kind, url):
                images.append(url)
            case {"type": "file" | "text"} if strict:
                raise unreadable(str(part.get("mediaType", part["type"])))
    return Message("user", "\n".join(texts), given.id, images=tuple(images))


def _is_image(kind: str, url: str) -> bool:
    return kind.partition("/")[0] == "image" and is_image_url(url)


def _replies(given: UIMessage) -> Iterator[Message]:
    """A turn's one message as ours: a reply for each step, followed by its calls' results."""
    steps: list[list[UIMessagePart]] = [[]]
    for part in given.parts:
        if part.get("type") == "step-start" and steps[-1]:
            steps.append([])
        elif part.get("type") != "step-start":
            steps[-1].append(part)
    for number, parts in enumerate(steps):
        id = next(filter(None, map(message_id_of, parts)), new_id() if number else given.id)
        texts = (str(part.get("text", "")) for part in parts if part.get("type") == "text")
        made = [found for found in map(_call_and_result, parts) if found is not None]
        yield Message("assistant", "".join(texts), id, tool_calls=tuple(call for call, _ in made))
        yield from (result for _, result in made)


def _call_and_result(part: UIMessagePart) -> tuple[ToolCall, Message] | None:
    name = part.get("toolName") or str(part.get("type")).removeprefix("tool-")
    id = part.get("toolCallId")
    if not isinstance(id, str):
        return None
    call = ToolCall(id, str(name), to_json(part.get("input") or {}).decode())
    match part.get("state"):
        case "output-available":
            return call, result_of(call, part.get("output"))
        case "output-error":
            return call, failure_of(call, "error", as_text(part.get("errorText")))
        case "output-denied":
            return call, failure_of(call, "denied", "The user denied this call.")
    return None
