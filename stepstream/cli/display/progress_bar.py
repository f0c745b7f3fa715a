"""A bar that says how many of a long command's items are done."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from rich.progress import Progress


class ProgressBar:
    """Does nothing unless it has a `progress` to draw."""

    def __init__(self, progress: "Progress | None" = None) -> None:
        self._progress = progress

    def advance(self) -> None:
        if self._progress is not None:
            self._progress.advance(self._progress.task_ids[0])

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Take the bar off the screen while the block prints to standard output."""
        progress = self._progress if sys.stdout.isatty() else None
        if progress is not None:
            progress.stop()
        yield
        if progress is not None:
            progress.start()


@contextmanager
def progress_bar(file: TextIO, text: str, total: int) -> Iterator[ProgressBar]:
    """Show a bar of `total` items for as long as the block lasts, if `file` is a terminal."""
    if not file.isatty():
        yield ProgressBar()
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    from stepstream.cli.display.drawing import console

    columns = (text, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console(file), transient=True, redirect_stdout=False) as drawn:
        drawn.add_task(text, total=total)
        yield ProgressBar(drawn)
