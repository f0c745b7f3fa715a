"""Stores: each keeps threads as append-only logs of records, in SQLite or PostgreSQL.

store, connect  `Store`, which is what callers hold, and `open_store`
replication     copies one store's changes to another
guards          a view of a store that checks each thread as it is used
bundled         names the extensions that every store has
format/         the stored bytes, with no I/O
sql/            the tables, the queries on them, and extensions' tables
commit/         one writer for each thread, and the group commit
backends/       what is particular to each database
"""

from typing import TYPE_CHECKING

from stepstream.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.checkpoint.connect import open_store
    from stepstream.checkpoint.format.records import Record
    from stepstream.checkpoint.replication import Progress, replicate
    from stepstream.checkpoint.sql.database import Database, Transaction
    from stepstream.checkpoint.sql.search import ThreadInfo
    from stepstream.checkpoint.store import Change, Store
    from stepstream.control import Codec

__all__ = [
    "Change",
    "Codec",
    "Database",
    "Progress",
    "Record",
    "Store",
    "ThreadInfo",
    "Transaction",
    "open_store",
    "replicate",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        {
            "stepstream.control": "Codec",
            "stepstream.checkpoint.sql.database": "Database Transaction",
            "stepstream.checkpoint.connect": "open_store",
            "stepstream.checkpoint.format.records": "Record",
            "stepstream.checkpoint.replication": "Progress replicate",
            "stepstream.checkpoint.store": "Change Store",
            "stepstream.checkpoint.sql.search": "ThreadInfo",
        },
    )
