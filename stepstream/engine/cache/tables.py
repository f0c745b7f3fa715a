"""The table of cached results. Every store imports this module, so it stays small."""

from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.definitions import BYTES, FLOAT, INTEGER, TEXT, Column, Table
from stepstream.checkpoint.sql.extensions import StoreExtension

RESULTS = Table(
    "stepstream_cache",
    {
        "id": Column(TEXT, "PRIMARY KEY"),
        "node": Column(TEXT),
        # Where the result begins and ends, counted in all the bytes ever written for its node.
        "start": Column(INTEGER),
        "stop": Column(INTEGER),
        "user_key": Column(TEXT),
        "expires": Column(FLOAT),
        "body": Column(BYTES, is_body=True),
    },
    indexes={
        "stepstream_cache_by_node": "(node, start)",
        "stepstream_cache_by_user": "(user_key)",
        "stepstream_cache_by_expiry": "(expires)",
    },
    user_key="user_key",
    is_cache=True,
)


class CacheTables(StoreExtension):
    name = "cache"
    tables = (RESULTS,)

    def on_expire(self, sql: Transaction, now: float, limit: int) -> int:
        expired = "SELECT id FROM stepstream_cache WHERE expires <= ? LIMIT ?"
        count = len(sql.run(expired, now, limit))
        if count:
            sql.run(f"DELETE FROM stepstream_cache WHERE id IN ({expired})", now, limit)
        return count
