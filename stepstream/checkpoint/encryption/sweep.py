"""One pass over a table, which encrypts anew the rows that are not under the newest key."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from stepstream.checkpoint.format import places
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.checkpoint.sql.migration import READ_REGISTRATIONS, registrations_from
from stepstream.errors import StoreError

if TYPE_CHECKING:
    from stepstream.checkpoint.encryption.cipher import Key

_ROWS_PER_BATCH = 256
_BYTES_PER_BATCH = 4 * 1024 * 1024

Batch = tuple[Row, Row]
"""The keys of the first and the last of some rows that follow each other."""


class _Hidden(NamedTuple):
    """A column that is encrypted. `place` works out a value's place from its row."""

    name: str
    place: Callable[[Mapping[str, Any]], places.Place]
    is_digest: bool = False


class _Target(NamedTuple):
    """The rows of `table` that meet `condition`, in the order of the unique columns `key`.

    `others` are the other columns that places are made of. The rows of a cache are dropped.
    """

    table: str
    key: Sequence[str]
    hidden: Sequence[_Hidden]
    others: Sequence[str] = ()
    condition: str = "1 = 1"
    is_cache: bool = False


_DIGEST = _Hidden("digest", lambda row: places.digest(row["thread"], row["origin"]), is_digest=True)
_RECORD = _Hidden("body", lambda row: places.record(row["thread"], row["origin"], row["position"]))
_OWNER = "(SELECT thread FROM stepstream_threads WHERE origin = stepstream_snapshots.origin)"
_SNAPSHOT = _Hidden(
    "body", lambda row: places.snapshot(row[_OWNER], row["origin"], row["position"])
)
_CURSOR = _Hidden("value", lambda row: places.cursor(row["name"]), is_digest=True)
_OWN_TARGETS = (
    _Target("stepstream_threads", ["origin"], [_DIGEST], ["thread"]),
    _Target(
        "stepstream_log",
        ["origin", "position"],
        [_RECORD, _DIGEST],
        ["thread"],
        "position IS NOT NULL",
    ),
    _Target(
        "stepstream_log",
        ["origin", "seq"],
        [_RECORD, _DIGEST],
        ["thread", "position"],
        "position IS NULL",
    ),
    _Target("stepstream_snapshots", ["origin", "position"], [_SNAPSHOT], [_OWNER]),
    _Target("stepstream_settings", ["name"], [_CURSOR], condition="substr(name, 1, 7) = 'cursor:'"),
)


def sweeps(keys: "Sequence[Key]", sql: Transaction) -> list["Sweep"]:
    """A sweep for each table that has bodies, even of an extension that this process lacks."""
    targets = list(_OWN_TARGETS)
    for registration in registrations_from(sql.run(READ_REGISTRATIONS)).values():
        for table, bodies in registration.bodies.items():
            hidden = [_body_of(table, column, bodies.key) for column in bodies.columns]
            targets.append(_Target(table, bodies.key, hidden, is_cache=bodies.is_cache))
    return [Sweep(target, keys) for target in targets]


def _body_of(table: str, column: str, key: Sequence[str]) -> _Hidden:
    return _Hidden(column, lambda row: places.body(table, column, [row[name] for name in key]))


class Sweep:
    """Goes through a table in batches: `next_batch` finds each, and `rewrite` changes it."""

    def __init__(self, target: _Target, keys: "Sequence[Key]") -> None:
        from stepstream.checkpoint.encryption.cipher import Cipher

        self._target, self._newest = target, keys[0]
        self._cipher = Cipher(keys, keys[0], reads_plain=True)
        self._key = ", ".join(target.key)
        self._marks = ", ".join("?" * len(target.key))
        self._after: Row = ()
        self.is_done = False
        self.faults: list[StoreError] = []
        """Why rows could not be read. Its user adds those that `rewrite` gives."""

    def next_batch(self, sql: Transaction) -> Batch | None:
        """Move past some rows, by a look at how each begins. None if all of them can stay."""
        target, width = self._target, len(self._target.key)
        starts = [f"substr({each.name}, 1, {len(self._prefix(each))})" for each in target.hidden]
        size = " + ".join(f"coalesce(length({each.name}), 0)" for each in target.hidden)
        after = f"AND ({self._key}) > ({self._marks})" if self._after else ""
        rows = sql.run(
            f"SELECT {self._key}, {', '.join(starts)}, {size} FROM {target.table} "
            f"WHERE {target.condition} {after} ORDER BY {self._key} LIMIT {_ROWS_PER_BATCH}",
            *self._after,
        )
        self.is_done = not rows
        first, total = None, 0
        for row in rows:
            self._after = row[:width]
            if any(map(self._is_stale, target.hidden, row[width:-1])):
                first = first or self._after
            total += row[-1] if first else 0
            if total > _BYTES_PER_BATCH:
                break
        return None if first is None else (first, self._after)

    def rewrite(self, sql: Transaction, batch: Batch) -> tuple[int, int, list[StoreError]]:
        """Returns how many rows it changed, how many of those were plain, and why others failed."""
        target = self._target
        names = [*target.key, *target.others, *(each.name for each in target.hidden)]
        found = sql.run(
            f"SELECT {', '.join(names)} FROM {target.table} WHERE {target.condition} "
            f"AND ({self._key}) >= ({self._marks}) AND ({self._key}) <= ({self._marks}) "
            f"ORDER BY {self._key}",
            *(*batch[0], *batch[1]),
        )
        changed, plain, faults = 0, 0, []
        for row in (dict(zip(names, values, strict=True)) for values in found):
            stale = [each for each in target.hidden if self._is_stale(each, row[each.name])]
            if not stale:
                continue
            try:
                plain += self._rewrite_row(sql, row, stale)
                changed += 1
            except StoreError as fault:
                faults.append(fault)
        return changed, plain, faults

    def _rewrite_row(self, sql: Transaction, row: Mapping[str, Any], stale: list[_Hidden]) -> bool:
        """Returns whether the row was plain."""
        target, old = self._target, [row[each.name] for each in stale]
        is_this_row = " AND ".join(f"{name} = ?" for name in target.key)
        key = [row[name] for name in target.key]
        if target.is_cache:
            sql.defer(f"DELETE FROM {target.table} WHERE {is_this_row}", *key)
            return False
        plain, new = zip(*(self._recode(each, row) for each in stale), strict=True)
        columns = [f"{each.name} = ?" for each in stale]
        sql.defer(
            f"UPDATE {target.table} SET {', '.join(columns)} "
            f"WHERE {is_this_row} AND {' AND '.join(columns)}",
            *(*new, *key, *old),
        )
        return list(plain) == old

    def _recode(self, column: _Hidden, row: Mapping[str, Any]) -> tuple[Any, Any]:
        """A column's plain value, and that under the newest key."""
        cipher, stored, place = self._cipher, row[column.name], column.place(row)
        if not isinstance(stored, str if column.is_digest else bytes):
            raise StoreError(f"The {column.name} of a row is damaged: {place}.")
        if isinstance(stored, str):
            digest = cipher.decode_digest(stored, place)
            return digest, cipher.encode_digest(digest, place)
        body = cipher.decode(stored, place)
        return body, cipher.encode(body, place)

    def _prefix(self, column: _Hidden) -> str | bytes:
        return self._newest.digest_prefix if column.is_digest else self._newest.body_prefix

    def _is_stale(self, column: _Hidden, stored: Any) -> bool:
        prefix = self._prefix(column)
        if stored is None or stored == "":
            return False
        return type(stored) is not type(prefix) or stored[: len(prefix)] != prefix
