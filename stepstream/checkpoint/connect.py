"""Picks the database that a path, URL or pool names."""

import os
import re
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from stepstream.checkpoint.backends.sqlite import SqliteDatabase
from stepstream.checkpoint.encryption.keys import Keys
from stepstream.checkpoint.sql.database import Database
from stepstream.checkpoint.sql.extensions import StoreExtension
from stepstream.checkpoint.store import Store
from stepstream.errors import StoreError, missing_extra

if TYPE_CHECKING:
    from stepstream.checkpoint.backends.postgres.database import PostgresDatabase
    from stepstream.checkpoint.memory.embedding import Embed

_CHOICES = "a file's path, ':memory:', a postgresql:// URL or a psycopg pool"
# Taken for a path, a mistyped URL or libpq's "key=value" form would put its password on show.
_NOT_A_PATH = re.compile(r"://|^\s*postgres(ql)?:|(^|\s)(host|dbname|password)\s*=", re.IGNORECASE)


def open_store(
    where: str | os.PathLike[str] | Any,
    *,
    key: Keys = None,
    embed: "Embed | None" = None,
    extensions: Iterable[StoreExtension] = (),
) -> Store:
    """Open a store of threads, on SQLite or PostgreSQL.

    It connects on first use, and then creates or upgrades its tables if need be. Close it with
    `async with`, or leave it open until the process ends.

    Args:
        where: A SQLite file's path, `":memory:"`, a `postgresql://` URL, or a psycopg pool. A pool
            stays the caller's to open and close.
        key: A key from `stepstream keys new` to encrypt the store with, or a list of keys with the
            newest first. The default is `$STEPSTREAM_KEY`, where commas part the keys. If that is
            not set, or the list is empty, the store is plain.
        embed: A plain or async function that takes a list of texts and gives a vector for each.
            With it, `memory.search(query=)` ranks items by meaning.
        extensions: Extensions whose tables the store keeps too. See `StoreExtension`.

    Returns:
        The store.

    Raises:
        StoreError: If `where` is none of those, `key` is no key, `embed` is no function, or an
            extension is not well defined.
        StepstreamError: If the `postgres` or `encryption` extra is needed, and not installed.

    Example:
        ```python
        async with open_store("runs.db") as store:
            app = graph.compile(store=store)
            await app.invoke({"text": "hi"}, thread="chat-1")
        ```
    """
    return Store(_database_at(where), extensions=extensions, key=key, embed=embed)


def embed_of(graphs: Iterable[Any]) -> "Embed | None":
    """The `embed` of the graphs' own store, for a store that is opened to take that one's place."""
    stores = (graph.store for graph in graphs if graph.store is not None)
    return next((store.embed for store in stores if store.embed is not None), None)


def _database_at(where: Any) -> Database:
    if isinstance(where, str) and where.startswith(("postgresql://", "postgres://")):
        return _postgres().at_url(where)
    if _is_pool(where):
        return _postgres().on_pool(where)
    if not isinstance(where, str | os.PathLike) or where == "":
        given = repr(where) if where is None or where == "" else type(where).__name__
        raise StoreError(f"open_store takes {_CHOICES}, not {given}.")
    if _NOT_A_PATH.search(os.fsdecode(where)):
        scheme = re.match(r"[\w+.-]+://", os.fsdecode(where))
        given = f"a {scheme[0]} URL" if scheme else "what looks like a database's address"
        raise StoreError(f"A store cannot be opened at {given}. Give {_CHOICES}.")
    return SqliteDatabase(where)


def _is_pool(value: object) -> bool:
    pools = sys.modules.get("psycopg_pool")  # whoever has a pool has imported it
    return pools is not None and isinstance(value, pools.ConnectionPool | pools.AsyncConnectionPool)


def _postgres() -> "type[PostgresDatabase]":
    try:
        from stepstream.checkpoint.backends.postgres.database import PostgresDatabase
    except ImportError as error:
        raise missing_extra("A PostgreSQL store", "postgres") from error
    return PostgresDatabase
