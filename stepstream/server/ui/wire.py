"""Reads parts back from their JSON, which is all that a run's journal keeps of them."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw, Struct, ValidationError, convert, json, structs

from stepstream import to_json
from stepstream.control import Interrupt
from stepstream.llm import APPROVAL_KEY, CLIENT_TOOL_KEY, Message, Remove, ToolCall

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
    """The message or removal, ours or LangChain's, that parsed JSON stands for, if any.

    A typed answer loses its text, since a chat has that value in the state.
    """
    if not isinstance(item, dict) or not isinstance(item.get("id"), str):
        return None
    if item.get("type") == "remove" or item.keys() <= {"id", "missing_ok"}:
        return Remove(item["id"])
    if _is_langchains(item):
        from langchain_core.messages import messages_from_dict

        from stepstream.llm.langchain import from_langchain

        return from_langchain(messages_from_dict([{"type": item["type"], "data": item}])[0])
    try:
        message = convert(item, Message)
    except ValidationError:
        return None
    return structs.replace(message, content="") if message.is_output else message


def _is_langchains(item: dict[str, Any]) -> bool:
    return item.get("type") in _LANGCHAIN_TYPES and "additional_kwargs" in item


def without_provider_data(text: Raw) -> Raw:
    """JSON less what any message in it holds only for a provider, such as signed reasoning."""
    given = bytes(text)
    if b'"provider_data"' not in given and b'"additional_kwargs"' not in given:
        return text
    return Raw(to_json(_cleaned(json.decode(given))))


def _cleaned(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_cleaned, value))
    if not isinstance(value, dict):
        return value
    if value.get("type") in ("ai", "AIMessageChunk") and "additional_kwargs" in value:
        content = value.get("content")
        if isinstance(content, list):
            texts = (
                block.get("text", "") if isinstance(block, dict) else block for block in content
            )
            content = "".join(map(str, texts))
        return value | {"content": content, "additional_kwargs": {}, "response_metadata": {}}
    hidden = "provider_data" if "role" in value else None
    return {key: _cleaned(item) for key, item in value.items() if key != hidden}


def interrupts_in(text: Raw) -> list[Interrupt]:
    """The questions in the `data` of an interrupt part."""
    return json.decode(without_provider_data(text), type=list[Interrupt])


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
