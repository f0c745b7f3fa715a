"""`stepstream upgrade`."""

import anyio
import click

from stepstream.checkpoint import FORMAT
from stepstream.cli.display.output import StandardOutput
from stepstream.cli.stores import existing_store, store_option


@click.command("upgrade")
@store_option(required=True, help="A SQLite file or a PostgreSQL database.")
def command(store: str) -> None:
    """Bring a store's tables up to this version's format.

    Any process that opens a store does this, if it may change the tables. Use this command where
    your services may not: run it once, as a user or a role that may.
    """

    async def open_once() -> str:
        async with existing_store(store) as opened:
            await opened.threads(limit=1)
            return opened.name

    StandardOutput().lines([f"The store {anyio.run(open_once)} has format {FORMAT}."])
