"""`Transcript`: the messages that a stream's chunks add up to."""

from typing import Any

from msgspec import structs

from stepstream import MessageChunk, MessagesPart
from stepstream.extend import OpenMessages, describe_value
from stepstream.llm.messages import Message, ToolCall
from stepstream.modes import Part


class _PartialMessage:
    """One message's chunks. They are joined when it is read, so adding one copies no text."""

    def __init__(self, id: str) -> None:
        self.id = id
        self._begin()

    def _begin(self) -> None:
        self.has_ended = False
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._names: dict[str, str] = {}
        self._arguments: dict[str, list[str]] = {}
        self._built: Message | None = None

    def add(self, chunk: MessageChunk) -> None:
        if self.has_ended and chunk.kind != "end":
            self._begin()  # a task that runs again streams its message again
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
    """Adds a stream's chunks up to the messages that a reader was shown, less those discarded.

    Example:
        ```python
        transcript = Transcript()
        async for part in app.stream({"messages": "Hello."}, modes="messages"):
            transcript.add(part)
        print(transcript.messages[-1].content)
        ```
    """

    def __init__(self) -> None:
        self._drafts: OpenMessages[_PartialMessage] = OpenMessages()

    def add(self, item: MessageChunk | Part[Any]) -> None:
        """Take the next item of a stream.

        Args:
            item: A chunk, or any part. Parts of modes other than messages change nothing.

        Raises:
            TypeError: `item` is neither.
        """
        chunk = item.data if type(item) is MessagesPart else item
        if isinstance(chunk, Part):
            return
        if not isinstance(chunk, MessageChunk):
            raise TypeError(
                f"A Transcript takes a MessageChunk or a stream's part, not {describe_value(item)}."
            )
        draft = self._drafts.add(chunk, lambda: _PartialMessage(chunk.message_id))
        if draft is not None and chunk.kind != "discard":
            draft.add(chunk)

    @property
    def messages(self) -> list[Message]:
        """The messages in the order they began. An open one has `finish_reason="incomplete"`."""
        return [draft.message() for draft in self._drafts]

    @property
    def unfinished(self) -> list[Message]:
        """The text that a stopped run had shown and not stored, as messages fit for its thread.

        They lack their tool calls, whose arguments may be cut short, and which were never made.
        """
        cut = (draft.message() for draft in self._drafts if not draft.has_ended)
        return [structs.replace(message, tool_calls=()) for message in cut if message.content]
