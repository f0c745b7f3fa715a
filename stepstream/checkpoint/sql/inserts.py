"""Rows for an extension's tables, and how they join the commits of a run."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stepstream.checkpoint.format import places
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.checkpoint.sql.definitions import Table
from stepstream.errors import StoreError


class BodyColumn:
    """A body of an extension's table, to read it, or to write it with a statement of your own.

    In a store with a key, a body is encrypted for its own row. So each call takes the values of the
    row's primary key, in that key's order.

    Args:
        table: The table.
        name: The name of a column that is marked `is_body`.

    Raises:
        StoreError: If the table has no such body.

    Example:
        ```python
        TEXT_OF_NOTE = BodyColumn(NOTES, "text")
        rows = sql.run("SELECT id, text FROM notes")
        texts = [TEXT_OF_NOTE.decode(sql, text, id) for id, text in rows]
        ```
    """

    def __init__(self, table: Table, name: str) -> None:
        if not table.column(name).is_body:
            raise StoreError(f"{table.name}.{name} is not marked is_body.")
        self._table, self._name = table, name

    def encode(self, sql: Transaction, body: bytes, *key: object) -> bytes:
        """Prepare a body for storing.

        Args:
            sql: The transaction that stores it.
            body: The plain bytes.
            *key: The primary key of its row.

        Returns:
            The bytes to store.

        Raises:
            StoreError: If `body` is not bytes, or `key` has too many or too few values.
        """
        if not isinstance(body, bytes):
            given = type(body).__name__
            raise StoreError(f"{self._table.name}.{self._name} takes bytes, not {given}.")
        return sql.codec.encode(body, self._place(key))

    def decode(self, sql: Transaction, stored: bytes, *key: object) -> bytes:
        """Undo `encode`.

        Args:
            sql: The transaction that has read it.
            stored: The bytes that the database holds.
            *key: The primary key of their row.

        Returns:
            The plain bytes.

        Raises:
            StoreError: If they need a key that the store lacks, or were changed or moved.
        """
        return sql.codec.decode(stored, self._place(key))

    def _place(self, key: Sequence[object]) -> places.Place:
        table = self._table
        if len(key) != len(table.primary_key):
            raise StoreError(
                f"A body of {table.name} needs the values of its row's {table.primary_key}."
            )
        return places.body(table.name, self._name, key)


class InsertTarget:
    """Some columns of a table, to write rows to. Bodies pass through the store's codec on the way.

    Make one for each kind of write, and keep it: rows with the same target share a statement.

    Args:
        table: The table.
        columns: The columns for which each row has a value, in order. By default, all of them.
        key: One unique column. A row whose value there is taken updates the row that has it.
            By default there is none, and rows are only inserted.

    Raises:
        StoreError: If the table lacks one of the columns, `key` is not one of them, or they
            have a body and not the primary key.
    """

    def __init__(self, table: Table, columns: Sequence[str] | None = None, key: str = "") -> None:
        self.table = table
        self.columns = tuple(table.columns if columns is None else columns)
        self.key = key
        self._bodies = {
            at: BodyColumn(table, name)
            for at, name in enumerate(self.columns)
            if table.column(name).is_body
        }
        self._row_key = [self.columns.index(n) for n in table.primary_key if n in self.columns]
        has_thread = table.thread_key in self.columns
        self._thread = self.columns.index(str(table.thread_key)) if has_thread else None
        if key and (not isinstance(key, str) or "," in key):
            raise StoreError(
                f"The key must be the name of one column, not {key!r}. For a key of several, "
                "use sql.run with INSERT ... ON CONFLICT."
            )
        if key and key not in self.columns:
            raise StoreError(f"The key {key!r} is not among the columns {self.columns}.")
        if self._bodies and len(self._row_key) < len(table.primary_key):
            raise StoreError(f"A body is written with its row's primary key, {table.primary_key}.")

    def insert(self, sql: Transaction, rows: Iterable[Row]) -> None:
        """Write rows. Of several with the same `key`, the last one counts.

        Args:
            sql: A writing transaction.
            rows: For each row, a value for each of `columns`.

        Raises:
            StoreError: If a row has too many or too few values, a body is not bytes, or the
                table's `thread_key` column is given anything but a thread's key.
        """
        encoded = [self._encoded(sql, row) for row in rows]
        if self.key:  # PostgreSQL does not let one statement change a row twice
            at = self.columns.index(self.key)
            encoded = list({row[at]: row for row in encoded}.values())
        sql.insert(self.table.name, self.columns, encoded, self.key)

    def _encoded(self, sql: Transaction, row: Row) -> Row:
        values = list(row)
        if len(values) != len(self.columns):
            raise StoreError(
                f"A row for {self.table.name} has {len(values)} values, "
                f"and needs one for each of {self.columns}."
            )
        # A row under the thread's id, in place of its key, would silently outlive its thread.
        thread = None if self._thread is None else values[self._thread]
        if thread is not None and not _is_thread_key(thread):
            raise StoreError(
                f"{self.table.name}.{self.table.thread_key} takes thread_key(thread), "
                "not the thread's id itself."
            )
        key = [values[at] for at in self._row_key]
        for at, column in self._bodies.items():
            if values[at] is not None:
                values[at] = column.encode(sql, values[at], *key)
        return values


def _is_thread_key(value: object) -> bool:
    return isinstance(value, str) and len(value) == 32 and not value.strip("0123456789abcdef")


class ExtraRows(NamedTuple):
    """Rows that are stored in the same transaction as a run's records, or not at all.

    Attributes:
        rows: Each row's values, after the target that says where they go.
        landed: Called on the run's event loop once the commit is over, with its error if it failed.
    """

    rows: Sequence[tuple[InsertTarget, Row]]
    landed: Callable[[BaseException | None], None] = lambda error: None
