"""The thread log: records, their codec and deltas, stores and replication."""

from typing import TYPE_CHECKING

from stepstream.base.lazy import lazy_exports

if TYPE_CHECKING:
    from stepstream.base.control import Codec
    from stepstream.checkpoint.database import Database, Transaction
    from stepstream.checkpoint.opening import open_store
    from stepstream.checkpoint.records import Record
    from stepstream.checkpoint.replication import Progress, replicate
    from stepstream.checkpoint.store import Change, Store
    from stepstream.checkpoint.threads import ThreadInfo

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
            "stepstream.base.control": "Codec",
            "stepstream.checkpoint.database": "Database Transaction",
            "stepstream.checkpoint.opening": "open_store",
            "stepstream.checkpoint.records": "Record",
            "stepstream.checkpoint.replication": "Progress replicate",
            "stepstream.checkpoint.store": "Change Store",
            "stepstream.checkpoint.threads": "ThreadInfo",
        },
    )
