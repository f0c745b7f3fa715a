"""Works out the statements that bring a store's tables, and its extensions', up to date.

A database runs them in one transaction that keeps other openers out, and stores the new format's
number in that same transaction. So a store is upgraded whole or not at all.

The store's own tables follow its format. Each extension has a version of its own, in a setting that
also tells processes without the extension how to delete a thread's or a user's rows, and to encrypt
them. That setting holds only names, never SQL, so whoever may write to it cannot have another role
run statements of their own.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import DecodeError, Struct, json

from stepstream.checkpoint.bundled import BUNDLED, IN_FORMAT_1
from stepstream.checkpoint.format.records import FORMAT
from stepstream.checkpoint.sql import tables
from stepstream.checkpoint.sql.definitions import (
    AddTable,
    Dialect,
    TableChange,
    TableSet,
    check_name,
    statements_for,
)
from stepstream.errors import StoreError

_PREFIX = "extension:"
READ_REGISTRATIONS = f"SELECT name, value FROM stepstream_settings WHERE name LIKE '{_PREFIX}%'"
"""The query whose rows `registrations_from` takes."""


class Bodies(Struct, frozen=True):
    """The columns of a table that are bodies, and those of its primary key."""

    columns: tuple[str, ...]
    key: tuple[str, ...]
    is_cache: bool = False


class UserRows(Struct, frozen=True):
    """The column of a table that holds a user's key, and those of its primary key."""

    column: str
    key: tuple[str, ...]


class Registration(Struct, frozen=True):
    """What a store remembers of an extension that has been opened on it."""

    version: int
    thread_keys: dict[str, str] = {}
    """For each table whose rows go with their thread, the column that holds the thread's key."""
    has_hooks: bool = False
    bodies: dict[str, Bodies] = {}
    """For each table that has bodies, what it takes to encrypt them."""
    user_rows: dict[str, UserRows] = {}
    """For each table whose rows go when their user is erased, what it takes to delete them."""
    has_erase_hook: bool = False

    @classmethod
    def of(cls, extension: TableSet) -> "Registration":
        keys = {table.name: table.thread_key for table in extension.tables if table.thread_key}
        bodies, users = {}, {}
        for table in extension.tables:
            if columns := tuple(name for name, column in table.columns.items() if column.is_body):
                bodies[table.name] = Bodies(columns, table.primary_key, table.is_cache)
            if table.user_key:
                users[table.name] = UserRows(table.user_key, table.primary_key)
        return cls(
            extension.version, keys, extension.has_hooks, bodies, users, extension.has_erase_hook
        )

    def names(self) -> Iterator[str]:
        """The names of tables and columns in it, which are written into statements."""
        yield from (*self.thread_keys, *self.thread_keys.values())
        for table, bodies in self.bodies.items():
            yield from (table, *bodies.columns, *bodies.key)
        for table, rows in self.user_rows.items():
            yield from (table, rows.column, *rows.key)


def registrations_from(rows: Iterable[Sequence[Any]]) -> dict[str, Registration]:
    """A store's registrations, by their extensions' names."""
    found = {}
    for setting, value in rows:
        try:
            registration = json.decode(value, type=Registration)
            for name in registration.names():
                check_name(name, "a table or a column")
        except (DecodeError, TypeError, StoreError):
            raise StoreError(f"The store's setting {setting!r} is damaged.") from None
        found[setting.removeprefix(_PREFIX)] = registration
    return found


class Migration:
    """What the store named `store` lacks, for a process that has `extensions`.

    `found` is the store's format, or 0 if it has no tables yet. `settings` are the rows of
    `READ_REGISTRATIONS`. Raises `StoreError` if an extension's tables are newer than its code.
    """

    def __init__(
        self,
        store: str,
        extensions: Sequence[TableSet],
        found: int = 0,
        settings: Iterable[Sequence[Any]] = (),
    ) -> None:
        self._store, self._found = store, found
        registered = registrations_from(settings)
        if found == 1:
            registered |= {name: Registration(version) for name, version in IN_FORMAT_1.items()}
        self._outdated: list[tuple[TableSet, int]] = []
        """Each extension that is not registered as it now is, with its version in the store."""
        for extension in extensions:
            stored = registered.get(extension.name, Registration(0))
            if stored.version > extension.version:
                raise StoreError(
                    f"The store {store} has version {stored.version} of the extension "
                    f"{extension.name!r}, which is newer than this process's version "
                    f"{extension.version}. Upgrade the extension to open it."
                )
            if stored != Registration.of(extension):
                self._outdated.append((extension, stored.version))

    @property
    def is_needed(self) -> bool:
        return self._found < FORMAT or bool(self._outdated)

    def statements(self, dialect: Dialect) -> list[str]:
        """All that is to be run, apart from storing the format's number."""
        changes = self._own_changes()
        for extension, version in self._outdated:
            changes += [*_changes_since(version, extension), _register(extension)]
        return statements_for(changes, dialect)

    def _own_changes(self) -> list[TableChange]:
        if not self._found:
            return list(tables.CREATION)
        formats = range(self._found + 1, FORMAT + 1)
        return [change for number in formats for change in tables.UPGRADES[number]]

    def failure(self, cause: object) -> str:
        """The message for statements that the database refused."""
        if self._found < FORMAT:
            what = f"has format {self._found}, and could not be upgraded to format {FORMAT}"
        else:
            names = ", ".join(repr(extension.name) for extension, _ in self._outdated)
            what = f"could not be given the tables of the extension {names}"
        return f"The store {self._store} {what}: {cause}. Nothing was changed."

    def denial(self, cause: object, who: str, where: str) -> str:
        """The message for statements that were refused for lack of permission, with the remedy.

        `who` begins a sentence, and says who may change the tables. `where` stands for the store
        on a command line.
        """
        if self._found < FORMAT:
            return f"{self.failure(cause)} {who}, run: stepstream upgrade --store {where}"
        return f"{self.failure(cause)} {who}, use the store once with that extension."


def upgrades_hint(extensions: Sequence[TableSet]) -> str:
    """What to add to an error about a missing table or column, if the user has extensions."""
    if len(extensions) <= len(BUNDLED):
        return ""
    return " If that is new in an extension's tables, add the change to its `upgrades` too."


def _changes_since(version: int, extension: TableSet) -> list[TableChange]:
    if not version:
        return [AddTable(table) for table in extension.tables]
    return [change for upgrade in extension.upgrades[version - 1 :] for change in upgrade]


def _register(extension: TableSet) -> str:
    # These can be literals, because `check_name` has seen all the text in them.
    value = json.encode(Registration.of(extension)).decode()
    return (
        f"INSERT INTO stepstream_settings VALUES ('{_PREFIX}{extension.name}', '{value}') "
        "ON CONFLICT (name) DO UPDATE SET value = excluded.value"
    )


def too_new(store: str, found: int) -> str:
    """The message for a store that a later version of stepstream has made or upgraded."""
    return (
        f"The store {store} has format {found}, which is newer than this stepstream's format "
        f"{FORMAT}. Upgrade stepstream to open it."
    )
