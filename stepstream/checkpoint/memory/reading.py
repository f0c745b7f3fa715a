"""Looks items up, and goes through those under a prefix, a page to a transaction."""

import time
from bisect import bisect
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple, Protocol, TypeVar

from msgspec import DecodeError, json

from stepstream.checkpoint.commit.queue import BatchWork
from stepstream.checkpoint.encryption.status import read_status
from stepstream.checkpoint.memory.addresses import Address, Prefix
from stepstream.checkpoint.memory.embedding import Embed
from stepstream.checkpoint.memory.filters import Clause, Filter
from stepstream.checkpoint.memory.tables import IS_LISTED, ITEMS, VECTORS
from stepstream.checkpoint.memory.values import split_body
from stepstream.checkpoint.memory.writing import AT_ADDRESS, select_by_seq
from stepstream.checkpoint.sql.database import Routine, Row, Transaction
from stepstream.checkpoint.sql.inserts import BodyColumn
from stepstream.errors import GraphError

T = TypeVar("T")
U = TypeVar("U")

BODY, VECTOR = BodyColumn(ITEMS, "body"), BodyColumn(VECTORS, "vector")

# Each row that is read has these columns and then its body. A scan adds the body's size, and one
# column more. It leaves out large bodies at first, to learn how many rows a page has room for.
_COLUMNS = "namespace, created, key, updated, expires, version, item.seq"
SEQ, _BODY, _SIZE = 6, 7, 8
_SMALL_BODY = "CASE WHEN length(body) <= 2048 THEN body END, length(body)"
_IS_LIVE = "(expires IS NULL OR expires > ?)"
_FIND = Routine(f"SELECT {_COLUMNS}, body FROM {ITEMS.name} item WHERE {AT_ADDRESS} AND {_IS_LIVE}")
_NO_COLUMN, _NO_JOIN = Clause("NULL"), Clause("WHERE")
_FIRST_ROWS, _MOST_ROWS = 32, 2048
_PAGE_BYTES = 4 * 1024 * 1024

Place = tuple[str, float, str]
"""An item's namespace, time of creation and key, which is the order of a listing."""


class Transactions(Protocol):
    """What memory needs of a `Store`."""

    embed: Embed | None

    async def read(self, work: Callable[[Transaction], T]) -> T: ...
    async def write(self, work: Callable[[Transaction], T]) -> T: ...
    async def write_batched(self, work: BatchWork[U, T], item: U) -> T: ...
    async def remove(
        self, work: Callable[[Transaction], T], threads: Collection[str] | None = None
    ) -> T: ...


class Stored(NamedTuple):
    """An item as it was read, with its value still packed."""

    address: Address
    created: float
    updated: float
    expires: float | None
    version: int
    seq: int
    packed: Any
    text: str | None

    @property
    def cursor(self) -> str:
        return json.encode((self.address.namespace, self.created, self.address.key)).decode()


def place_of(cursor: object) -> Place:
    """Undo `Stored.cursor`. Raises `GraphError`."""
    if isinstance(cursor, str):
        with suppress(DecodeError, UnicodeError):
            return json.decode(cursor, type=Place)
    raise bad_cursor(cursor)


def bad_cursor(given: object) -> GraphError:
    return GraphError(f"after must be the cursor of an item of this search, not {given!r:.80}.")


def stored_from(sql: Transaction, owner: str, row: Row) -> Stored:
    """The item in a row that was read here."""
    namespace, created, key, updated, expires, version, seq, body = row[:_SIZE]
    address = Address(owner, namespace, key)
    packed, text = split_body(BODY.decode(sql, body, *address), address)
    return Stored(address, created, updated, expires, version, seq, packed, text)


def find(address: Address, sql: Transaction) -> Stored | None:
    """The item at an address, unless it has expired."""
    rows = sql.run(_FIND, *address, time.time())
    return stored_from(sql, address.owner, rows[0]) if rows else None


def next_namespaces(prefix: Prefix, after: str | None, sql: Transaction) -> list[str]:
    """Some namespaces that have items, in order. Each costs one look at an index."""
    found: list[str] = []
    while len(found) < _FIRST_ROWS:
        is_inside = after is not None and after >= prefix.low
        start = Clause("namespace > ?", [after]) if is_inside else None
        where = _under(prefix, start)
        text = f"SELECT namespace FROM {ITEMS.name} WHERE {where.text} ORDER BY namespace LIMIT 1"
        rows = sql.run(text, *where.parameters)
        if not rows:
            break
        [(after,)] = rows
        found.append(after)
    return found


def _all_of(clauses: Sequence[Clause]) -> Clause:
    parameters = [value for clause in clauses for value in clause.parameters]
    return Clause(" AND ".join(clause.text for clause in clauses), parameters)


def _under(prefix: Prefix, start: Clause | None = None, end: Clause | None = None) -> Clause:
    """Selects live items. `start` and `end` are closer bounds, to use in place of the prefix's."""
    clauses = [Clause("owner = ?", [prefix.owner]), start or Clause("namespace >= ?", [prefix.low])]
    if end or prefix.high:
        clauses.append(end or Clause("namespace < ?", [prefix.high]))
    return _all_of([*clauses, Clause(IS_LISTED), Clause(_IS_LIVE, [time.time()])])


class Scan:
    """Goes through the items under a prefix in order. A page ends once it has four megabytes."""

    def __init__(
        self,
        prefix: Prefix,
        where: Filter | None = None,
        after: Place | None = None,
        *,
        is_reversed: bool = False,
        first_rows: int | None = None,
        most_rows: int = _MOST_ROWS,
    ) -> None:
        if after and (after[0] < prefix.low or (prefix.high and after[0] >= prefix.high)):
            raise GraphError("after is the cursor of an item that is not under this prefix.")
        self.prefix, self.where = prefix, where
        self._after, self._is_reversed = after, is_reversed
        self._rows, self._most_rows = min(first_rows or _FIRST_ROWS, _FIRST_ROWS), most_rows
        self.is_done = False

    async def step(
        self,
        store: Transactions,
        take: Callable[[Transaction, Sequence[Row]], T],
        column: Clause = _NO_COLUMN,
        join: Clause = _NO_JOIN,
    ) -> T:
        """Give what `take` makes of the next page. Each of its rows ends in `column`.

        `join` follows the table's name, and ends in the `WHERE` or the `AND` before a condition.
        """

        def work(sql: Transaction) -> tuple[Sequence[Row], bool, T]:
            direction = " DESC" if self._is_reversed else ""
            order = ", ".join(name + direction for name in ("namespace", "created", "key"))
            found = self.select(sql, column, join, order, self._rows)
            fitting = bisect(list(accumulate(map(_size_of, found))), _PAGE_BYTES) + 1
            page = with_bodies(sql, found[:fitting])
            return page, len(page) == len(found) < self._rows, take(sql, page)

        page, self.is_done, taken = await store.read(work)
        if not self.is_done:
            self._after = page[-1][0], page[-1][1], page[-1][2]
            self._rows = min(4 * len(page), self._most_rows)
        return taken

    def select(
        self, sql: Transaction, column: Clause, join: Clause, order: str, limit: int
    ) -> Sequence[Row]:
        """Rows that have not been read yet, less some that cannot match. See `with_bodies`."""
        bound = None
        if self._after is not None:
            sign = "<" if self._is_reversed else ">"
            bound = Clause(f"(namespace, created, key) {sign} (?, ?, ?)", self._after)
        start, end = (None, bound) if self._is_reversed else (bound, None)
        clauses = [_under(self.prefix, start, end)]
        if self.where is not None and sql.dialect is not None and has_plain_bodies(sql):
            clauses += self.where.clauses(sql.dialect)
        where = _all_of(clauses)
        return sql.run(
            f"SELECT {_COLUMNS}, {_SMALL_BODY}, {column.text} FROM {ITEMS.name} item "
            f"{join.text} {where.text} ORDER BY {order} LIMIT ?",
            *(*column.parameters, *join.parameters, *where.parameters, limit),
        )

    def matching(self, sql: Transaction, rows: Sequence[Row]) -> list[Stored]:
        """The items in `rows` that the filter keeps."""
        items = map(partial(stored_from, sql, self.prefix.owner), rows)
        where = self.where
        return [item for item in items if where is None or where.matches(item.packed)]


def has_plain_bodies(sql: Transaction) -> bool:
    """Whether SQL can look into bodies. Having no key is no proof: the store may need one."""
    return not sql.codec.has_key and read_status(sql) is None


def with_bodies(sql: Transaction, rows: Sequence[Row]) -> Sequence[Row]:
    """Rows from `Scan.select`, with the large bodies that it left out."""
    large = [row[SEQ] for row in rows if row[_BODY] is None]
    if not large:
        return rows
    bodies = {row[0]: row[1] for row in select_by_seq(sql, "seq, body", large)}
    return [(*row[:_BODY], bodies.get(row[SEQ], row[_BODY]), *row[_SIZE:]) for row in rows]


def _size_of(row: Row) -> int:
    """The bytes of a selected row's body, and of its vector if it has one."""
    return int(row[_SIZE]) + (len(row[-1]) if type(row[-1]) is bytes else 0)
