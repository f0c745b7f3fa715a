"""Rows for an extension's tables, and how they join the commits of a run."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.checkpoint.sql.definitions import Table
from stepstream.errors import StoreError


class InsertTarget:
    """Some columns of a table, to write rows to. Bodies pass through the store's codec on the way.

    Make one for each kind of write, and keep it: rows with the same target share a statement.

    Args:
        table: The table.
        columns: The columns for which each row has a value, in order. By default, all of them.
        key: One unique column. A row whose value there is taken updates the row that has it.
            By default there is none, and rows are only inserted.

    Raises:
        StoreError: If the table lacks one of the columns, or `key` is not one of them.
    """

    def __init__(self, table: Table, columns: Sequence[str] | None = None, key: str = "") -> None:
        self.table = table
        self.columns = tuple(table.columns if columns is None else columns)
        self.key = key
        self._bodies = [at for at, name in enumerate(self.columns) if table.column(name).is_body]
        has_thread = table.thread_key in self.columns
        self._thread = self.columns.index(str(table.thread_key)) if has_thread else None
        if key and (not isinstance(key, str) or "," in key):
            raise StoreError(
                f"The key must be the name of one column, not {key!r}. For a key of several, "
                "use sql.run with INSERT ... ON CONFLICT."
            )
        if key and key not in self.columns:
            raise StoreError(f"The key {key!r} is not among the columns {self.columns}.")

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
        for at in self._bodies:
            if isinstance(values[at], bytes):
                values[at] = sql.codec.encode(values[at])
            elif values[at] is not None:
                given = type(values[at]).__name__
                raise StoreError(f"{self.table.name}.{self.columns[at]} takes bytes, not {given}.")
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
