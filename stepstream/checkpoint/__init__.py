"""The thread log: records, their codec and deltas, stores and replication."""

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
