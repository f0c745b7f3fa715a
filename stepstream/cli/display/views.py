"""What a view of a stream is, and the two for output that is not a terminal."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any, Protocol

from stepstream import StreamPart
from stepstream.cli.display.live_model import StreamedMessage, StreamingMessages, origin
from stepstream.cli.display.output import StandardOutput, json_text, plain_text
from stepstream.cli.display.text import one_line, visible

READABLE_MODES = ("custom", "messages")


class View(Protocol):
    """Shows one stream. It asks for `modes`, which may be more than the user's."""

    modes: Collection[Any]

    @asynccontextmanager
    async def showing(self, thread: str | None) -> AsyncIterator[None]:
        """Wraps the reading of the stream."""
        yield

    def add(self, part: StreamPart[Any]) -> None: ...

    def completed(self) -> None:
        """Show the result, if the view has a place for it."""
        return


class JsonView(View):
    """Each part as a line of JSON, and nothing else."""

    def __init__(self, modes: Collection[str], output: StandardOutput) -> None:
        self.modes = modes or ("updates",)
        self._output = output

    def add(self, part: StreamPart[Any]) -> None:
        self._output.json(part)


class PlainView(View):
    """For a log: a line for each part, each message once it is whole, and then the state."""

    def __init__(self, modes: Collection[str], output: StandardOutput, shows_state: bool) -> None:
        self._shows_state = shows_state
        self._printed = frozenset(modes or READABLE_MODES)
        # The state comes from a values part and not the result, which has the Private fields too.
        self.modes = self._printed | {"values", "tasks"}
        self._output = output
        self._messages = StreamingMessages()
        self._state: Any = None

    @asynccontextmanager
    async def showing(self, thread: str | None) -> AsyncIterator[None]:
        if thread is not None:
            self._output.lines([f"thread {thread}"])
        yield

    def add(self, part: StreamPart[Any]) -> None:
        if part.type == "messages":
            message = self._messages.add(part)
            if message is not None:
                self._print(message)
            return
        if part.type == "values" and not part.namespace:
            self._state = part.data
        elif part.type == "tasks":
            for message in self._messages.end_task(part.task):
                self._print(message)
        if part.type in self._printed:
            self._output.text(" ".join(filter(None, describe(part))) + "\n")

    def completed(self) -> None:
        if self._shows_state:
            self._output.text(f"result {json_text(self._state)}\n")

    def _print(self, message: StreamedMessage) -> None:
        text = visible("".join(text for _, text in message.pieces))
        self._output.text(f"messages {one_line(message.author)} {text}\n")


def describe(part: StreamPart[Any]) -> tuple[str, str, str]:
    """A part's mode, origin and data, each safe to print."""
    data: Any = part.data
    if part.type == "updates":
        data = part.data.get(part.node or "", part.data)
    elif part.type == "checkpoints":
        record = part.data
        data = f"{record.position} {record.kind}, {len(record.body):,} bytes"
    elif part.type == "tasks":
        error = part.data.error
        data = part.data.event + (f" {error.kind}: {error.message}" if error else "")
    return part.type, one_line(origin(part)), plain_text(data)
