"""What a client has been shown of a message, which is what a translator may have to take back."""

from typing import Any, Literal

from msgspec import DecodeError, json

from stepstream.llm import Message, ToolCall
from stepstream.server.ui.wire import WirePart

TextKind = Literal["text", "reasoning"]


class ShownMessage:
    """An assistant's message, as far as it has been shown."""

    def __init__(self, id: str, origin: WirePart) -> None:
        self.id, self.origin = id, origin
        self.prose: dict[TextKind, list[str]] = {"text": [], "reasoning": []}
        self.calls: dict[str, tuple[str, list[str]]] = {}
        self.writing: TextKind | None = None
        self.has_ended = False

    def message(self) -> Message:
        calls = (
            ToolCall(id, name, "".join(text) or "{}") for id, (name, text) in self.calls.items()
        )
        text, reasoning = map("".join, self.prose.values())
        return Message("assistant", text, self.id, reasoning=reasoning, tool_calls=tuple(calls))

    def says(self, message: Message) -> bool:
        """Whether `message` has the text and the tool calls that have been shown."""
        mine = self.message()
        return mine.content == message.content and _calls_of(mine) == _calls_of(message)


def _calls_of(message: Message) -> list[tuple[str, str, Any]]:
    """Its calls with their arguments parsed, since LangChain's messages do not keep the text."""
    calls = []
    for call in message.tool_calls:
        try:
            calls.append((call.id, call.name, json.decode(call.arguments)))
        except (DecodeError, RecursionError):
            calls.append((call.id, call.name, call.arguments))
    return calls
