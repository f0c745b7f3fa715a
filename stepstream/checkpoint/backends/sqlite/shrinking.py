"""Gives the free pages of a store's file back to the file system.

A new store has `auto_vacuum = INCREMENTAL`, so its pages can be given back a few at a time. One of
format 1 has not, and only a `VACUUM` can change that. It copies all the live data while other
writers wait, so it is done unasked only if that is little.
"""

import logging
import sqlite3

_INCREMENTAL = 2
_QUICK_VACUUM_BYTES = 64 * 1024 * 1024
_FREE_SHARE = 0.25  # of a file, below which a VACUUM is not worth the wait

_log = logging.getLogger("stepstream.store")


def shrink(sqlite: sqlite3.Connection, name: str, pages: int, vacuum: bool) -> bool:
    """Do `Database.shrink`. Call this during a turn, and outside any transaction."""
    [(mode, free, total, page_size)] = sqlite.execute(
        "SELECT * FROM pragma_auto_vacuum, pragma_freelist_count, pragma_page_count, "
        "pragma_page_size"
    )
    if mode == _INCREMENTAL:
        if free:  # as a script, because `execute` would stop it after one page
            sqlite.executescript(f"PRAGMA incremental_vacuum({pages})")
        return bool(free)
    if not vacuum and free < total * _FREE_SHARE:
        return False
    if not vacuum and (total - free) * page_size > _QUICK_VACUUM_BYTES:
        _log.warning(
            "The store %s has %d MB free, which new data will reuse. To give that back, the file "
            "must be rewritten once, while other writers wait. At a quiet time, expire it with "
            "--vacuum or vacuum=True.",
            *(name, free * page_size // 1_000_000),
        )
        return False
    sqlite.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    return True
