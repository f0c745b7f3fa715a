"""`stepstream replicate`."""

import os
import sys
from collections.abc import Callable
from time import monotonic

import anyio
import click

from stepstream import open_store
from stepstream.checkpoint import Progress, replicate
from stepstream.cli.display.output import StandardOutput
from stepstream.cli.display.status_line import status_line
from stepstream.cli.display.text import count, duration
from stepstream.cli.stores import existing_store

_LINE_SECONDS = 1.0
_TARGET_KEY_VARIABLE = "STEPSTREAM_TARGET_KEY"

OnProgress = Callable[[Progress], None]


@click.command("replicate")
@click.argument("source")
@click.argument("target")
@click.option("--follow", is_flag=True, help="Go on copying new changes until Ctrl-C.")
@click.option("--json", "as_json", is_flag=True, help="Print progress as JSON lines.")
def command(source: str, target: str, follow: bool, as_json: bool) -> None:
    """Copy to TARGET the changes in SOURCE that it lacks.

    Each is a SQLite file or a PostgreSQL URL. TARGET remembers how far it has come, so the command
    can be stopped and run again. Both use STEPSTREAM_KEY, unless TARGET has a key of its own in
    STEPSTREAM_TARGET_KEY.
    """

    async def copy(on_progress: OnProgress) -> None:
        key = os.environ.get(_TARGET_KEY_VARIABLE)
        async with existing_store(source) as origin, open_store(target, key=key) as replica:
            await replicate(origin, replica, follow, on_progress)

    if as_json:
        anyio.run(copy, _sparse(StandardOutput().json))
    elif sys.stdout.isatty():
        with status_line(sys.stdout, "Connecting", stays=True) as show:
            anyio.run(copy, lambda progress: show(_describe(progress)))
    else:
        anyio.run(copy, _sparse(lambda progress: StandardOutput().lines([_describe(progress)])))


def _describe(progress: Progress) -> str:
    lag = f"{duration(progress.lag)} behind" if progress.lag else "up to date"
    return f"{count(progress.records, 'record')} copied, {lag}"


def _sparse(show: OnProgress) -> OnProgress:
    """For a log: a line a second while behind, one on catching up, and none while idle."""
    shown: Progress | None = None
    due = 0.0

    def on_progress(progress: Progress) -> None:
        nonlocal shown, due
        if progress != shown and (not progress.lag or monotonic() >= due):
            shown, due = progress, monotonic() + _LINE_SECONDS
            show(progress)

    return on_progress
