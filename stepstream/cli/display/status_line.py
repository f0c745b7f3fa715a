"""A line with a spinner, which says how far a long command has come."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO


@contextmanager
def status_line(file: TextIO, text: str, stays: bool = False) -> Iterator[Callable[[str], None]]:
    """Show `text`, if `file` is a terminal, and give the function that replaces it.

    With `stays`, the last text is left on the screen.
    """
    if not file.isatty():
        yield lambda _: None
        return
    from rich.live import Live
    from rich.spinner import Spinner

    from stepstream.cli.display.drawing import console

    spinner = Spinner("dots", text, style="cyan")
    with Live(spinner, console=console(file), refresh_per_second=10, transient=not stays) as live:
        try:
            yield lambda text: spinner.update(text=text)
        finally:
            live.update(spinner.text)
