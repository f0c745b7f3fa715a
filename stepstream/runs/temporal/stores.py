"""Tells whether a server and a worker have the same store, whatever each of them calls it."""

import secrets

from stepstream import Store
from stepstream.checkpoint import MEMORY, Transaction
from stepstream.errors import GraphError

_FIND = "SELECT value FROM stepstream_settings WHERE name = 'id'"


def check_shared(store: Store) -> None:
    if store.name == MEMORY:
        raise GraphError(
            "Servers and workers cannot share a store in memory. "
            "Use PostgreSQL, or a SQLite file if they are all on one machine."
        )


async def store_id(store: Store) -> str:
    """A random id, which the store is given when it is first asked for one."""
    return await store.write(_identify)


def _identify(sql: Transaction) -> str:
    statement = "INSERT INTO stepstream_settings VALUES ('id', ?) ON CONFLICT DO NOTHING"
    sql.run(statement, secrets.token_hex(12))
    return str(sql.run(_FIND)[0][0])
