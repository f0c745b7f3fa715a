"""`stepstream keys`. A key is only ever read from the environment, since arguments are public."""

import sys

import anyio
import click

from stepstream.checkpoint import Rotation, new_key, prepare_for_key, rotate_keys
from stepstream.cli.display.output import StandardOutput
from stepstream.cli.display.status_line import status_line
from stepstream.cli.display.text import count
from stepstream.cli.stores import existing_store, store_option


@click.group("keys")
def command() -> None:
    """Make a key, and encrypt a store with it."""


@command.command()
def new() -> None:
    """Print a new key, for STEPSTREAM_KEY."""
    StandardOutput().lines([new_key()])


@command.command()
@store_option(required=True, help="A SQLite file or a PostgreSQL database.")
@click.option(
    "--prepare",
    is_flag=True,
    help="Encrypt nothing yet. Only let processes with the key use the plain store.",
)
def rotate(store: str, prepare: bool) -> None:
    """Encrypt a store under the first key in STEPSTREAM_KEY.

    To change keys, set that to NEW,OLD. The store may be in use by processes that have the new key.
    The command can be stopped and run again.
    """

    async def work() -> str:
        async with existing_store(store) as opened:
            if prepare:
                await prepare_for_key(opened)
                return "Give every process the key, and then run this again without --prepare."
            with status_line(sys.stderr, "Looking for rows to encrypt") as show:
                done = await rotate_keys(opened, lambda progress: show(_describe(progress)))
            return f"{_describe(done)}. The store needs only the key with the id {done.key}."

    StandardOutput().lines([anyio.run(work)])


def _describe(progress: Rotation) -> str:
    return (
        f"{count(progress.rows, 'row')} encrypted, of which {progress.plain_rows:,} had been plain"
    )
