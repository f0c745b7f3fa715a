"""Reads parts back from their JSON, which is all that a run's journal keeps of them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct, ValidationError, convert, json

from stepstream import to_json
from stepstream.control import Interrupt
from stepstream.llm import APPROVAL_KEY, CLIENT_TOOL_KEY, Message, Remove, ToolCall

CONVERSATION = "messages"
"""The field of the state that a chat UI shows."""

_LANGCHAIN_TYPES = ("human", "ai", "system", "tool", "chat")


class WirePart(Struct, frozen=True):
    """A part whose `data` has yet to be decoded."""

    type: str
    data: Raw
    namespace: tuple[str, ...] = ()
    node: str | None = None
    task: str | None = None
    step: int = 0
    next: tuple[str, ...] = ()
    reason: str | None = None

    @property
    def label(self) -> str:
        """The task's name within its step, such as "model" or "research:3"."""
        return (self.task or "")[self._split() :].partition(":")[2]

    @property
    def caller(self) -> str:
        """The id of the task that runs this task's graph. Empty at the root."""
        return (self.task or "")[: self._split()].removesuffix("/")

    def _split(self) -> int:
        # A Send's key may hold a slash, so the last one is not always the boundary.
        return (self.task or "").rfind(f"/{self.step}:{self.node}") + 1 if self.namespace else 0


decode_part = json.Decoder(WirePart).decode
decode_fields = json.Decoder(dict[str, Raw]).decode


def message_from(item: Any) -> Message | Remove | None:
    """The message or removal, ours or LangChain's, that parsed JSON stands for, if any."""
    if not isinstance(item, dict) or not isinstance(item.get("id"), str):
        return None
    if item.get("type") == "remove" or item.keys() <= {"id", "missing_ok"}:
        return Remove(item["id"])
    if item.get("type") in _LANGCHAIN_TYPES and "additional_kwargs" in item:
        from langchain_core.messages import messages_from_dict

        from stepstream.llm.langchain import from_langchain

        return from_langchain(messages_from_dict([{"type": item["type"], "data": item}])[0])
    try:
        return convert(item, Message)
    except ValidationError:
        return None


def conversation_in(value: Any) -> list[Message] | None:
    """The messages in a field's parsed value. None if it holds anything else."""
    if not isinstance(value, list):
        return None
    messages = [message for message in map(message_from, value) if isinstance(message, Message)]
    return messages if len(messages) == len(value) else None


def written(value: Any) -> Iterator[Message | Remove]:
    """The items of a parsed write, which may be an `Overwrite` or a subgraph's `Writes`."""
    if isinstance(value, list):
        for item in value:
            yield from written(item)
    elif isinstance(value, dict) and value.keys() in ({"value"}, {"values"}):
        yield from written(*value.values())
    elif (message := message_from(value)) is not None:
        yield message


def call_to_approve(interrupt: Interrupt) -> ToolCall | None:
    """The call that an interrupt asks about, if it is an agent's approval."""
    return _call_in(interrupt.value) if interrupt.key == APPROVAL_KEY else None


def call_to_make(interrupt: Interrupt) -> ToolCall | None:
    """The call that an interrupt waits for, if it is one to a tool of the client's."""
    return _call_in(interrupt.value) if interrupt.key == CLIENT_TOOL_KEY else None


def _call_in(question: Any) -> ToolCall | None:
    match question:
        case {"call_id": str(id), "tool": str(name), "arguments": given}:
            return ToolCall(id, name, to_json(given).decode())
    return None
