"""Describes tables and their upgrades once, and spells them for SQLite and for PostgreSQL.

The store's own tables (`tables.py`) and those of its extensions are all described in these terms.
Nothing here touches a database: `migration.py` picks the statements that a store needs.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from stepstream.errors import StoreError

Dialect = Literal["sqlite", "postgres"]

_NAME = re.compile("[a-z_][a-z0-9_]{0,62}")  # PostgreSQL cuts a name off after 63 bytes
_PRIMARY_KEY = re.compile(r"PRIMARY\s+KEY\s*\(([^)]*)\)", re.IGNORECASE)


class Sql(NamedTuple):
    """A piece of SQL as each database spells it. A database whose spelling is empty omits it.

    Attributes:
        sqlite: The spelling for SQLite.
        postgres: The spelling for PostgreSQL.
    """

    sqlite: str = ""
    postgres: str = ""


def _spell(sql: Sql | str, dialect: Dialect) -> str:
    return sql if isinstance(sql, str) else getattr(sql, dialect)


TEXT = Sql("TEXT", "text")
"""The type of a column of `str`."""
ORDERED_TEXT = Sql("TEXT", 'text COLLATE "C"')
"""The type of a column of `str` that sorts by its bytes, whatever the server's locale."""
SMALL_INTEGER = Sql("INTEGER", "integer")
"""The type of a column of 32-bit `int`."""
INTEGER = Sql("INTEGER", "bigint")
"""The type of a column of 64-bit `int`."""
FLOAT = Sql("REAL", "float8")
"""The type of a column of `float`, such as a time in seconds."""
BYTES = Sql("BLOB", "bytea")
"""The type of a column of `bytes`."""


class Column(NamedTuple):
    """A column of a `Table`.

    Attributes:
        type: `TEXT`, `INTEGER`, `FLOAT`, `BYTES`, or any other type as an `Sql`.
        constraints: What follows the type in `CREATE TABLE`. Give `""` to allow nulls.
        is_body: Whether this is a column of `BYTES` that may hold users' values, and so is
            encrypted in a store that has a key. Read it through a `BodyColumn`.
    """

    type: Sql
    constraints: Sql | str = "NOT NULL"
    is_body: bool = False


def check_name(name: object, what: str) -> str:
    """Refuse a name that could not be written into a statement as it is."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise StoreError(
            f"{name!r} cannot be the name of {what}. Use up to 63 lower-case letters, digits and "
            "underscores, and no digit first."
        )
    return name


class Table:
    """A table as it is today, for both databases.

    Args:
        name: The table's name.
        columns: Its columns, by name. Put a new one last, because that is where an upgrade puts it.
        keys: The constraints that span several columns, such as `"PRIMARY KEY (a, b)"`.
        indexes: For each index's name, what follows `ON table` in `CREATE INDEX`.
        thread_key: The column that holds `thread_key(thread)`, if each row belongs to a thread.
            Every process that deletes a thread then deletes its rows. An index or the primary key
            should begin with this column.
        user_key: The column that holds `user_key(user)`, if rows belong to users. Every process
            that erases a user then deletes their rows. An index or the primary key should begin
            with this column. A row that is nobody's holds anything else there, such as `""`.
        options: What follows the closing bracket in `CREATE TABLE`.
        is_cache: Whether its rows can be dropped at any time. A change of the store's key then
            drops them, which a table needs if its rows are found by `BodyCodec.hash`.

    Attributes:
        primary_key: The columns of its primary key, which a body and a `user_key` both need.

    Raises:
        StoreError: If a name is not a plain lower-case one, `thread_key` or `user_key` names no
            column, `keys`, `options` or an index is not SQL of the form that is described here, or
            a primary key is needed and missing.

    Example:
        ```python
        NOTES = Table(
            "notes",
            {"thread_key": Column(TEXT), "text": Column(BYTES, is_body=True)},
            keys="PRIMARY KEY (thread_key)",
            thread_key="thread_key",
        )
        ```
    """

    def __init__(
        self,
        name: str,
        columns: Mapping[str, Column],
        *,
        keys: Sql | str = "",
        indexes: Mapping[str, str] | None = None,
        thread_key: str | None = None,
        user_key: str | None = None,
        options: Sql | str = "",
        is_cache: bool = False,
    ) -> None:
        self.name = check_name(name, "a table")
        self.columns = dict(columns)
        self.keys, self.options = keys, options
        self.indexes = dict(indexes or {})
        self.thread_key, self.user_key, self.is_cache = thread_key, user_key, is_cache
        for column, definition in self.columns.items():
            check_name(column, "a column")
            if not isinstance(definition, Column) or not isinstance(definition.type, Sql):
                raise StoreError(f"Describe {name}.{column} with a Column, as in Column(TEXT).")
        for argument, sql in (("keys", keys), ("options", options)):
            if not isinstance(sql, Sql | str):
                raise StoreError(
                    f"The {argument} of the table {name} must be one string or Sql, not {sql!r}. "
                    "Put commas between several."
                )
        for index, columns_sql in self.indexes.items():
            check_name(index, "an index")
            if not isinstance(columns_sql, str) or "(" not in columns_sql:
                raise StoreError(
                    f"The index {index} must be a string with its columns in brackets, "
                    f'as in "(a, b)", not {columns_sql!r}.'
                )
        for column in filter(None, (thread_key, user_key)):
            self.column(column)
        self.primary_key = self._find_primary_key()
        if not self.primary_key and any(column.is_body for column in self.columns.values()):
            raise StoreError(
                f"The table {name} has a body, and so needs a primary key, to which encryption "
                'binds each body. Add one, as in keys="PRIMARY KEY (a, b)".'
            )
        if not self.primary_key and user_key is not None:
            raise StoreError(
                f"The table {name} has a user_key, and so needs a primary key, by which a user's "
                'rows are deleted in batches. Add one, as in keys="PRIMARY KEY (a, b)".'
            )

    def _find_primary_key(self) -> tuple[str, ...]:
        listed = _PRIMARY_KEY.search(_spell(self.keys, "postgres"))
        if listed:
            return tuple(name.strip() for name in listed[1].split(","))
        columns = self.columns.items()
        constraints = {name: _spell(column.constraints, "postgres") for name, column in columns}
        return tuple(name for name, text in constraints.items() if "PRIMARY KEY" in text.upper())

    def __repr__(self) -> str:
        return f"<Table {self.name}>"

    def column(self, name: str) -> Column:
        """Look up one of the table's columns.

        Args:
            name: The column's name.

        Returns:
            Its definition.

        Raises:
            StoreError: If the table has no such column.
        """
        if name not in self.columns:
            raise StoreError(f"The table {self.name} has no column {name!r}.")
        return self.columns[name]


class AddTable(NamedTuple):
    """The change that creates a table, with its indexes.

    Attributes:
        table: The table.
    """

    table: Table


class AddColumn(NamedTuple):
    """The change that adds a column. It must allow nulls or have a default, for the old rows.

    Attributes:
        table: The table, whose definition has the column.
        name: The column's name.
    """

    table: Table
    name: str


def check_addition(change: AddColumn) -> None:
    """Refuse to add a column that would have no value in the rows that are there already."""
    for dialect in get_args(Dialect):
        column = _column(change.table, change.name, dialect)
        definition = column.removeprefix(change.name).upper()
        is_required = re.search(r"(?<!\bIS )\bNOT\s+NULL\b", definition)  # not inside a CHECK
        is_filled = re.search(r"\b(DEFAULT|AS|(SMALL|BIG)?SERIAL)\b", definition)  # AS: generated
        if is_required and not is_filled:
            raise StoreError(
                f"AddColumn cannot add {change.table.name}.{change.name}: it is NOT NULL and has "
                'no default for the old rows. Allow nulls, as in Column(FLOAT, ""), or give a '
                'default, as in Column(FLOAT, "NOT NULL DEFAULT 0").'
            )


class AddIndex(NamedTuple):
    """The change that creates an index.

    Attributes:
        table: The table, whose definition has the index.
        name: The index's name.
    """

    table: Table
    name: str


TableChange = AddTable | AddColumn | AddIndex | Sql | str
"""One step of an upgrade. An `Sql` or a `str` is a statement, which is run as it is."""


class TableSet(NamedTuple):
    """What a database needs to know of one extension. See `StoreExtension` for the fields."""

    name: str
    tables: Sequence[Table]
    upgrades: Sequence[Sequence[TableChange]]
    lease_query: str
    has_hooks: bool
    """Whether the extension has code that must run when a thread is deleted or pruned."""
    has_erase_hook: bool = False
    """Whether it has code that must run when a user is erased."""

    @property
    def version(self) -> int:
        return len(self.upgrades) + 1


def statements_for(changes: Iterable[TableChange], dialect: Dialect) -> list[str]:
    """The statements that make `changes`, in order."""
    statements: list[str] = []
    created: set[Table] = set()
    for change in changes:
        if isinstance(change, Sql | str):
            statements.append(_spell(change, dialect))
        elif isinstance(change, AddTable):
            statements += _create_table(change.table, dialect)
            created.add(change.table)
        elif change.table in created:
            continue  # it was just made from today's definition, which has all later additions
        elif isinstance(change, AddIndex):
            statements.append(_create_index(change.table, change.name))
        elif column := _column(change.table, change.name, dialect):
            statements.append(f"ALTER TABLE {change.table.name} ADD COLUMN {column}")
    return [statement for statement in statements if statement]


def _column(table: Table, name: str, dialect: Dialect) -> str:
    """A column as `CREATE TABLE` takes it, or nothing if this database has no such column."""
    column = table.column(name)
    type = _spell(column.type, dialect)
    return f"{name} {type} {_spell(column.constraints, dialect)}".rstrip() if type else ""


def _create_table(table: Table, dialect: Dialect) -> list[str]:
    """A table of which this database has no column is left out."""
    columns = [_column(table, name, dialect) for name in table.columns]
    body = ", ".join(filter(None, [*columns, _spell(table.keys, dialect)]))
    if not body:
        return []
    indexes = [_create_index(table, name) for name in table.indexes]
    return [f"CREATE TABLE {table.name} ({body}) {_spell(table.options, dialect)}", *indexes]


def _create_index(table: Table, name: str) -> str:
    if name not in table.indexes:
        raise StoreError(f"The table {table.name} has no index {name!r}.")
    return f"CREATE INDEX {name} ON {table.name} {table.indexes[name]}"
