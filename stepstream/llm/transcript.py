"""`Transcript`: the messages that a stream's chunks add up to."""

from typing import Any

from msgspec import structs

from stepstream.channels.types.hints import describe_value
from stepstream.llm.messages import Message, ToolCall
from stepstream.modes.parts import MessageChunk, MessagesPart, Part


class _Draft:
    """One message's chunks. They are joined when it is read, so adding one copies no text."""

    def __init__(self, id: str) -> None:
        self.id = id
        self.has_ended = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._names: dict[str, str] = {}
        self._arguments: dict[str, list[str]] = {}
        self._built: Message | None = None

    def add(self, chunk: MessageChunk) -> None:
        self._built = None
        if chunk.kind == "reasoning":
            self._reasoning.append(chunk.text)
        elif chunk.kind == "tool_call":
            call_id = chunk.call_id or next(reversed(self._names), "")
            self._names[call_id] = chunk.tool or self._names.get(call_id, "")
            self._arguments.setdefault(call_id, []).append(chunk.text)
        else:
            self._text.append(chunk.text)
            self.has_ended = chunk.kind == "end"

    def message(self) -> Message:
        if self._built is None:
            calls = (
                ToolCall(id, name, "".join(self._arguments[id]) or "{}")
                for id, name in self._names.items()
            )
            self._built = Message(
                "assistant",
                "".join(self._text),
                self.id,
                reasoning="".join(self._reasoning),
                tool_calls=tuple(calls),
                finish_reason=None if self.has_ended else "incomplete",
            )
        return self._built


class Transcript:
    """Folds chunks into the messages that a reader has been shown, less those discarded."""

    def __init__(self) -> None:
        self._drafts: dict[str, _Draft] = {}

    def add(self, item: MessageChunk | Part[Any]) -> None:
        """Take a chunk, or any part of a stream. Parts of other modes change nothing."""
        chunk = item.data if type(item) is MessagesPart else item
        if isinstance(chunk, Part):
            return
        if not isinstance(chunk, MessageChunk):
            raise TypeError(
                f"A Transcript takes a MessageChunk or a stream's part, not {describe_value(item)}."
            )
        id, draft = chunk.message_id, self._drafts.get(chunk.message_id)
        if chunk.kind == "discard":
            self._drafts.pop(id, None)
            return
        if draft is None or (draft.has_ended and chunk.kind != "end"):
            draft = self._drafts[id] = _Draft(id)  # a task that runs again streams again
        draft.add(chunk)

    @property
    def messages(self) -> list[Message]:
        """In the order in which they began. Until its end, one has finish_reason="incomplete"."""
        return [draft.message() for draft in self._drafts.values()]

    @property
    def unfinished(self) -> list[Message]:
        """The text that a stopped run had shown and not stored, as messages fit for its thread.

        They lack their tool calls, whose arguments may be cut short, and which were never made.
        """
        cut = (draft.message() for draft in self._drafts.values() if not draft.has_ended)
        return [structs.replace(message, tool_calls=()) for message in cut if message.content]
