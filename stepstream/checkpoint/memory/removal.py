"""Deletes, expires and erases items, and leaves the markers from which replicas learn of it."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from stepstream.checkpoint.memory.addresses import Address
from stepstream.checkpoint.memory.tables import DELETIONS, ITEMS
from stepstream.checkpoint.memory.writing import drop_rows, find_held, take_stamps
from stepstream.checkpoint.sql.database import Routine, Transaction

_MARK = Routine(
    f"INSERT INTO {DELETIONS.name} VALUES (?, ?, ?, ?, ?) ON CONFLICT (owner, namespace, key) "
    "DO UPDATE SET version = excluded.version, seq = excluded.seq"
)
_ERASED_AT_ONCE = 1024


class Deletion(NamedTuple):
    """Says that an item is gone, unless it has a version above `version`."""

    address: Address
    version: int


def everything_of(owner: str) -> Address:
    """The address of the deletion that stands for all of an owner's items."""
    return Address(owner, "", "")


def delete(sql: Transaction, address: Address) -> bool:
    """Remove an item. Returns whether there was one that had not expired."""
    [stamp] = take_stamps(sql, 1)
    held = find_held(sql, [address]).get(address)
    if held is None:
        return False
    drop_rows(sql, [held.seq])
    mark(sql, Deletion(address, stamp), stamp)
    return held.is_live(time.time())


def expire(sql: Transaction, now: float, limit: int) -> int:
    """Remove up to `limit` items whose time is up, and return how many."""
    due = f"SELECT seq, version, owner, namespace, key FROM {ITEMS.name} WHERE expires <= ? LIMIT ?"
    if not sql.run(due, now, 1):
        return 0
    stamps = take_stamps(sql, limit)
    rows = sql.run(due, now, limit)
    drop_rows(sql, [row[0] for row in rows])
    for stamp, (_, version, *address) in zip(stamps, rows, strict=False):
        # With the item's own version, so that a renewal which is on its way from a source stands.
        mark(sql, Deletion(Address(*address), version), stamp)
    return len(rows)


def erase(sql: Transaction, owner: str, limit: int) -> int:
    """Remove up to `limit` of an owner's items, and return how many.

    One marker takes the place of all the owner's, so that none of their keys stays behind.
    """
    [stamp] = take_stamps(sql, 1)
    seqs = _seqs_of(sql, owner, stamp, limit)
    marked = f"SELECT 1 FROM {DELETIONS.name} WHERE owner = ? AND namespace > '' LIMIT 1"
    if seqs or sql.run(marked, owner):
        drop_rows(sql, seqs)
        _mark_everything(sql, owner, stamp, stamp)
    return len(seqs)


def apply_erasure(sql: Transaction, owner: str, version: int, stamp: int) -> None:
    """With the clock held: remove all that an owner had when another store erased them."""
    while seqs := _seqs_of(sql, owner, version, _ERASED_AT_ONCE):
        drop_rows(sql, seqs)
    _mark_everything(sql, owner, version, stamp)


def mark(sql: Transaction, deletion: Deletion, stamp: int) -> None:
    """With the clock held: add a deletion to the feed."""
    sql.defer(_MARK, *deletion.address, deletion.version, stamp)


def _mark_everything(sql: Transaction, owner: str, version: int, stamp: int) -> None:
    sql.defer(f"DELETE FROM {DELETIONS.name} WHERE owner = ? AND version <= ?", owner, version)
    mark(sql, Deletion(everything_of(owner), version), stamp)


def _seqs_of(sql: Transaction, owner: str, version: int, limit: int) -> Sequence[int]:
    text = f"SELECT seq FROM {ITEMS.name} WHERE owner = ? AND version <= ? LIMIT ?"
    return [seq for (seq,) in sql.run(text, owner, version, limit)]
