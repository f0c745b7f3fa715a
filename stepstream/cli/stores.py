"""Opens the store that a command names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from stepstream import Store, open_store
from stepstream.checkpoint import MEMORY
from stepstream.cli.exits import STORE_VARIABLE
from stepstream.errors import StoreError

F = TypeVar("F", bound=Callable[..., Any])


def existing_store(where: str, embed: Any = None) -> Store:
    """Like `open_store`, but a mistyped path is an error and not a new, empty store."""
    store = open_store(
        where, embed=embed
    )  # which touches nothing yet, and refuses what is no path or URL
    if "://" not in where and where != MEMORY:
        path = Path(where).expanduser()
        if not path.exists() or (path.is_file() and not path.stat().st_size):
            raise StoreError(f"There is no store at {where}. Check the path.")
    return store


def store_option(*, required: bool, help: str) -> Callable[[F], F]:
    return click.option(
        "--store",
        metavar="PATH|URL",
        envvar=STORE_VARIABLE,
        show_envvar=True,
        required=required,
        help=help,
    )
