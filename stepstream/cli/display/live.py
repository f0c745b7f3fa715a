"""The live view of a run on a terminal.

Parts only change a `TaskTracker`, and the screen is drawn from that ten times a second, so the cost
of drawing does not grow with the number of parts. What is final (a whole message, a part of a mode
that was asked for) is printed above the moving lines, and stays in the scrollback.
"""

import sys
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import Any

import anyio
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from stepstream import StreamPart
from stepstream.cli.display import drawing
from stepstream.cli.display.live_model import StreamedMessage, StreamingMessages, TaskTracker
from stepstream.cli.display.text import duration
from stepstream.cli.display.views import READABLE_MODES, View, describe
from stepstream.errors import ungrouped

_FRAME_SECONDS = 0.1
_MOST_TASKS = 6
_MOST_MESSAGES = 3
_MOST_INNER_BARS = 3
_MODE_STYLE, _ORIGIN_STYLE = Style(dim=True), Style(color="cyan")


class LiveView(View):
    def __init__(self, modes: Collection[str], screen: Console, shows_state: bool) -> None:
        self._shows_state = shows_state
        self._printed = frozenset(modes)
        self.modes = {*(modes or READABLE_MODES), "values", "tasks"}
        self._screen = screen
        self._tracker, self._messages = TaskTracker(), StreamingMessages()
        self._final: list[Segment] = []
        self._latest: StreamPart[Any] | None = None
        self._latest_step = 0
        self._state: Any = None
        self._steps = 0
        self._since = time.time()

    @asynccontextmanager
    async def showing(self, thread: str | None) -> AsyncIterator[None]:
        if thread is not None:
            self._screen.print(drawing.line(("thread ", "dim"), (thread, "")), "", sep="\n")
        try:
            with ungrouped(), self._live() as live:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._keep_drawing, live)
                    yield
                    group.cancel_scope.cancel()
        finally:
            self._leave()

    def add(self, part: StreamPart[Any]) -> None:
        if part.type == "messages":
            message = self._messages.add(part)
            if message is not None:
                self._keep(message)
            return
        if part.type == "tasks":
            self._tracker.add(part)
            if not part.namespace and self._latest_step < part.step:
                self._latest = None
            for message in self._messages.end_task(part.task):
                self._keep(message)
        elif part.type == "values" and not part.namespace:
            self._state, self._steps = part.data, part.step
            self._tracker.complete()
        elif part.type == "custom" and not self._printed:
            self._latest, self._latest_step = part, self._steps + 1
        if part.type in self._printed:
            mode, origin, data = describe(part)
            self._final += (
                Segment(f"{mode} ", _MODE_STYLE),
                Segment(origin and f"{origin} ", _ORIGIN_STYLE),
                Segment(f"{data}\n"),
            )

    def completed(self) -> None:
        took = f" at step {self._steps:,}, in {duration(time.time() - self._since)}"
        self._screen.print(drawing.line(("Completed", "bold green"), (took, "dim")))
        if self._shows_state:
            self._screen.print(drawing.state(self._state, self._screen.width))

    def _live(self) -> Live:
        is_shared = sys.stderr.isatty()  # then what nodes print has to go above the moving lines
        return Live(
            console=self._screen,
            auto_refresh=False,
            transient=True,
            redirect_stdout=is_shared,
            redirect_stderr=is_shared,
        )

    def _keep(self, message: StreamedMessage) -> None:
        self._final += self._screen.render(drawing.message(message))

    async def _keep_drawing(self, live: Live) -> None:
        while True:
            await anyio.sleep(_FRAME_SECONDS)
            live.update(self._frame())
            self._print_final()
            live.refresh()

    def _print_final(self) -> None:
        if self._final:
            final, self._final = self._final, []
            self._screen.print(Segments(final), crop=False)

    def _frame(self) -> Group:
        """The moving lines, which have to fit the screen."""
        screen, tracker, now = self._screen, self._tracker, time.time()
        share = max((screen.height - 4) // 4, 1)
        lines: list[RenderableType] = []
        streaming = self._messages.streaming()[: min(_MOST_MESSAGES, share)]
        for message in streaming:
            height = max(2 * share // len(streaming) - 2, 1)
            lines += drawing.message_tail(message, screen, height)
        rows = list(tracker.rows.values())
        busy_last = sorted(rows, key=lambda row: (bool(row.running), row.since))
        recent = set(map(id, busy_last[-share:]))
        inner = [row for row in tracker.fan_outs.values() if row.namespace][:_MOST_INNER_BARS]
        rows = [row for row in rows if id(row) in recent] + inner
        lines.append(drawing.rows(rows, now, screen.width))
        lines += drawing.tasks(tracker.innermost(), now, min(_MOST_TASKS, share + 1))
        return Group(*lines, *self._latest_line())

    def _latest_line(self) -> list[Text]:
        if self._latest is None:
            return []
        return [drawing.line(("  » ", "cyan"), (describe(self._latest)[2], "dim"))]

    def _leave(self) -> None:
        """Print for good what the moving lines last showed."""
        for message in self._messages.streaming():
            self._keep(message)
        self._print_final()
        rows = list(self._tracker.rows.values())
        for row in rows:
            if row.running or row.done < row.total:
                row.stop(time.time())
        if rows:
            table = drawing.rows(rows, time.time(), self._screen.width)
            self._screen.print(Group(table, *self._latest_line(), ""))
