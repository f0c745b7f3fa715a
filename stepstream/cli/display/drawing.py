"""Draws the live view. Text from a run enters only through `one_line` or `visible`, in a `Text`."""

from collections.abc import Iterable, Sequence
from io import TextIOWrapper
from itertools import groupby
from operator import itemgetter
from typing import Any, TextIO

import msgspec
from rich.console import Console, RenderableType
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from stepstream import to_json
from stepstream.cli.display.live_model import ProgressRow, RunningTask, StreamedMessage
from stepstream.cli.display.output import json_text
from stepstream.cli.display.text import clipped, count, duration, one_line, visible

_SPINNER = Spinner("dots")
_MARKS = {
    "": ("✓", "green"),
    "fail": ("✗", "red"),
    "cancel": ("■", "yellow"),
    "interrupt": ("?", "yellow"),
}
_CHUNK_STYLES = {"reasoning": "dim italic", "tool_call": "magenta", "discard": "yellow"}
_LINES_OF_TEXT = 8


def console(file: TextIO) -> Console:
    if isinstance(file, TextIOWrapper):
        file.reconfigure(errors="replace")  # a terminal that is not UTF-8 must not fail the run
    return Console(file=file, markup=False, emoji=False, highlight=False)


def line(*pieces: tuple[str, str]) -> Text:
    """Pieces of text, each with its style, on one line that is cut at the edge."""
    safe = ((one_line(clipped(text, 500)), style) for text, style in pieces)
    return Text.assemble(*safe, no_wrap=True, overflow="ellipsis")


def spinner(now: float) -> tuple[str, str]:
    frames = _SPINNER.frames
    return frames[int(now * 1000 / _SPINNER.interval) % len(frames)], "cyan"


def rows(shown: Iterable[ProgressRow], now: float, width: int) -> Table:
    """A line for each node, with a bar for each fan-out."""
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True, max_width=max(width // 3, 8))
    table.add_column()
    table.add_column(no_wrap=True, justify="right")
    table.add_column(no_wrap=True, justify="right")
    for row in shown:
        is_busy = row.running or (not row.setback and row.done < row.total)
        mark = spinner(now) if is_busy else _MARKS[row.setback]
        name = "/".join((*row.namespace, ", ".join(row.nodes)))
        bar: RenderableType = ""
        if row.total:
            bar = ProgressBar(
                row.total,
                row.done,
                width=max(min(width // 3, 40), 4),
                complete_style="cyan",
                finished_style="green",
            )
            tally, seconds = f"{row.done:,}/{row.total:,}", row.seconds
            seconds = now - row.since if is_busy else seconds
        else:
            tally = count(row.started, "run") if row.started > 1 else ""
            seconds = row.seconds + (now - row.since if is_busy else 0)
        time = Text(duration(max(seconds, 0)), "dim")
        table.add_row(line(mark, (f" {name}", "bold" if is_busy else "")), bar, tally, time)
    return table


def tasks(running: Sequence[RunningTask], now: float, height: int) -> list[Text]:
    """The longest-running tasks, in the order of their namespaces."""
    shown = running if len(running) <= height else running[: height - 1]
    lines = [
        line(
            ("    " + "".join(f"{name}/" for name in task.path[:-1]), "dim"),
            (task.path[-1], "cyan"),
            (f"  {duration(max(now - task.since, 0))}", "dim"),
            (f"  {task.trouble}", "yellow"),
        )
        for task in sorted(shown, key=lambda task: task.path)
    ]
    if more := len(running) - len(shown):
        lines.append(line((f"    and {more:,} more", "dim")))
    return lines


def message(shown: StreamedMessage) -> Text:
    """A whole message, under the name of the task that wrote it."""
    return Text("\n").join([_author(shown), _body(shown.pieces), Text()])


def message_tail(shown: StreamedMessage, screen: Console, height: int) -> list[Text]:
    """The last lines of a message. It costs the same however long the message has grown."""
    most = screen.width * height
    lines = _body(shown.pieces[-most:])[-2 * most :].wrap(screen, screen.width)
    return [_author(shown), *lines[-height:], Text()]


def _author(shown: StreamedMessage) -> Text:
    return line((shown.author, "bold magenta"))


def _body(pieces: Sequence[tuple[str, str]]) -> Text:
    body = Text()
    for kind, run in groupby(pieces, itemgetter(0)):
        text = visible("".join(text for _, text in run)).strip("\n")
        body.append("\n" * bool(body) + text, _CHUNK_STYLES.get(kind))
    return body


def state(value: Any, width: int) -> Table:
    """A state, with a line for each field, or a few for text."""
    fields = msgspec.json.decode(to_json(value))
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    room = max(width - max(map(len, fields), default=0) - 4, 30)
    for name, item in fields.items():
        table.add_row(Text(f"  {one_line(name)}"), _field(item, room))
    return table


def _field(value: Any, room: int) -> Text:
    if value and isinstance(value, str):
        lines = visible(clipped(value, room * _LINES_OF_TEXT)).split("\n")
        rest = "…" if len(lines) > _LINES_OF_TEXT else ""
        return Text("\n".join(lines[:_LINES_OF_TEXT]) + rest)
    text = json_text(value)
    if len(text) <= room or not isinstance(value, list | dict):
        return Text(text)
    size = f" {count(len(value), 'item')}"
    return Text.assemble(clipped(text, room - len(size)), (size, "dim"))
