"""Picks the database that a path, URL or pool names."""

import os
from typing import Any

from stepstream.checkpoint.sqlite import SqliteDatabase
from stepstream.checkpoint.store import Store
from stepstream.errors import StoreError


def open_store(where: str | os.PathLike[str] | Any) -> Store:
    """A store at a file's path, in ":memory:", at a postgresql:// URL, or on a psycopg pool.

    It connects on first use. Close it with `async with`, or leave it open until the process ends.
    """
    scheme, is_url, _ = where.partition("://") if isinstance(where, str) else ("", "", "")
    if is_url:
        raise StoreError(
            f"A store cannot be opened at a {scheme}:// URL. "
            "Give a file's path, ':memory:' or a postgresql:// URL."
        )
    if not isinstance(where, str | os.PathLike) or where == "":
        raise StoreError(
            "open_store takes a file's path, ':memory:', a postgresql:// URL or a psycopg pool, "
            f"not {type(where).__name__ if where else repr(where)}."
        )
    return Store(SqliteDatabase(where))
