"""`stepstream threads expire` and `stepstream threads erase`."""

import sys
from datetime import timedelta

import anyio
import click

from stepstream.cli import params
from stepstream.cli.display.output import StandardOutput
from stepstream.cli.display.status_line import status_line
from stepstream.cli.display.text import count, one_line
from stepstream.cli.stores import existing_store, store_option

_store = store_option(required=True, help="A SQLite file or a PostgreSQL database.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")


@click.command()
@click.option(
    "--idle",
    metavar="DURATION",
    required=True,
    callback=params.duration,
    help="How long a thread must have been idle, such as 30d or 12h.",
)
@click.option("--waiting", is_flag=True, help="Also those that wait for an answer.")
@click.option("--dry-run", is_flag=True, help="List the threads, and change nothing.")
@click.option(
    "--vacuum",
    is_flag=True,
    help="Rewrite a SQLite file of format 1, however large, so that it can shrink. Writers wait.",
)
@_store
@_json
def expire(
    store: str, idle: timedelta, waiting: bool, dry_run: bool, vacuum: bool, as_json: bool
) -> None:
    """Delete idle threads, and expired memory and cached results.

    Threads that are running, or have a queued run, are spared. The store may be in use.
    """
    output = StandardOutput()

    def list_threads(threads: list[str]) -> None:
        for thread in threads:
            if as_json:
                output.json({"thread": thread})
            else:
                output.lines([one_line(thread)])

    async def work() -> int:
        async with existing_store(store) as opened:
            if dry_run:
                return await opened.expire(
                    idle, waiting=waiting, dry_run=True, on_progress=list_threads
                )
            with status_line(sys.stderr, "Looking for idle threads") as show:
                deleted = 0

                def tell(threads: list[str]) -> None:
                    nonlocal deleted
                    deleted += len(threads)
                    show(f"Deleted {count(deleted, 'thread')}")

                return await opened.expire(idle, waiting=waiting, vacuum=vacuum, on_progress=tell)

    total = anyio.run(work)
    if as_json:
        output.json({"threads": total, "dry_run": dry_run})
    else:
        output.lines([f"{'Would delete' if dry_run else 'Deleted'} {count(total, 'thread')}."])


@click.command()
@click.option("--user", metavar="ID", required=True, help="The user, as --auth names them.")
@click.option(
    "--timeout",
    metavar="DURATION",
    default="10s",
    show_default=True,
    callback=params.duration,
    help="How long to wait for their runs to stop.",
)
@_store
@_json
def erase(store: str, user: str, timeout: timedelta, as_json: bool) -> None:
    """Remove a user's threads, runs, memory, cached results and schedules.

    Their served runs are cancelled. A thread that is still running after --timeout stays, and the
    command fails once all else is gone. Run it again when that run has ended.
    """

    async def work() -> dict[str, int]:
        async with existing_store(store) as opened:
            with status_line(sys.stderr, "Erasing"):
                return await opened.erase(user, timeout=timeout.total_seconds())

    removed = anyio.run(work)
    if as_json:
        StandardOutput().json({"user": user, "removed": removed})
    elif any(removed.values()):
        counts = ", ".join(f"{name}: {number:,}" for name, number in removed.items())
        StandardOutput().lines([f"Erased user {user!r} ({counts})."])
    else:
        StandardOutput().lines([f"The store has nothing of user {user!r}."])
