"""Store extensions: tables that live in a store's database, and share its transactions."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from hashlib import blake2b
from importlib import import_module
from typing import Any

from stepstream.checkpoint.bundled import BUNDLED
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.definitions import (
    AddColumn,
    Table,
    TableChange,
    TableSet,
    check_addition,
    check_name,
)
from stepstream.checkpoint.sql.migration import READ_REGISTRATIONS, Registration, registrations_from
from stepstream.checkpoint.sql.queries import to_column
from stepstream.checkpoint.sql.tables import TABLES
from stepstream.errors import StoreError


def thread_key(thread: str) -> str:
    """What stands for a thread in an extension's table. An id itself may be too long to index.

    Args:
        thread: The thread's id.

    Returns:
        A hash of the id, as 32 hex digits.
    """
    return blake2b(to_column(thread).encode(), digest_size=16).hexdigest()


class StoreExtension:
    """Adds tables to a store. Subclass it, and pass an instance to `open_store(extensions=)`.

    The store creates and upgrades the tables when it connects. The methods are hooks, which do
    nothing unless they are overridden. Each is called in the store's own thread, inside the
    transaction that changes the thread, and again if that is retried. If one raises, the
    transaction is rolled back. They are plain functions: `open_store` refuses an async one.

    A process that lacks the extension still deletes a thread's rows from the tables that have a
    `thread_key`. It cannot call `on_delete` or `on_prune`, so if either is overridden, it refuses
    to delete or prune.

    Attributes:
        name: Tells the extension from the store's others. Lower-case letters, digits and `_`.
        tables: Its tables, as they are today.
        upgrades: For each version after the first, the changes that lead to it from the one
            before. Only ever append to this, because a store remembers how many it has had.
        lease_query: For an extension whose rows name `Transaction.owner` to show that a process
            is at work on them. It is a PostgreSQL query with one `?`, for an owner. For as long as
            it finds a row, that owner's store keeps its lease, and so counts as alive.

    Example:
        ```python
        class Notes(StoreExtension):
            name = "notes"
            tables = (NOTES,)


        store = open_store("runs.db", extensions=[Notes()])
        ```
    """

    name: str = ""
    tables: Sequence[Table] = ()
    upgrades: Sequence[Sequence[TableChange]] = ()
    lease_query: str = ""

    def on_delete(self, sql: Transaction, thread: str) -> None:
        """A thread is being deleted, by `Store.delete` or because its source deleted it.

        The rows that go with it by their table's `thread_key` are still there.

        Args:
            sql: The transaction that deletes it.
            thread: The thread's id.
        """

    def on_prune(self, sql: Transaction, thread: str, floor: int) -> None:
        """A thread is being pruned, by `Store.prune` or because its source pruned it.

        Args:
            sql: The transaction that prunes it.
            thread: The thread's id.
            floor: The id of the oldest checkpoint that stays.
        """

    def is_reserved(self, sql: Transaction, thread: str) -> bool:
        """Whether an id that no thread has yet is spoken for, so that a fork may not take it.

        Args:
            sql: The transaction that would make the fork.
            thread: The id.

        Returns:
            True to refuse the fork with a `ThreadConflictError`.
        """
        return False


class ExtensionSet:
    """The extensions of one store: those that are bundled, and then those that it was given."""

    def __init__(self, given: Iterable[StoreExtension]) -> None:
        if not isinstance(given, Iterable):
            raise StoreError(f"extensions takes a list of extensions, not {given!r}.")
        self._extensions = [*map(_load, BUNDLED), *given]
        self.table_sets = [_describe(extension) for extension in self._extensions]
        tables = [*TABLES, *(table for each in self.table_sets for table in each.tables)]
        _check_unique([each.name for each in self.table_sets], "extensions")
        _check_unique([table.name for table in tables], "tables")

    def delete(self, sql: Transaction, thread: str) -> None:
        """Remove what any extension has of a thread, even one that this process lacks."""
        registered = self._check_hooks(sql, "delete", thread)
        for extension in self._extensions:
            _call_hook(extension.on_delete, sql, thread)
        columns: dict[str, str] = {}
        for registration in (*registered, *map(Registration.of, self.table_sets)):
            columns |= registration.thread_keys
        # Last table first, since a foreign key can only refer to a table that was made earlier.
        for table, column in reversed(columns.items()):
            sql.run(f"DELETE FROM {table} WHERE {column} = ?", thread_key(thread))

    def prune(self, sql: Transaction, thread: str, floor: int) -> None:
        """Tell the extensions that a thread's checkpoints before `floor` are going."""
        self._check_hooks(sql, "prune", thread)
        for extension in self._extensions:
            _call_hook(extension.on_prune, sql, thread, floor)

    def is_reserved(self, sql: Transaction, thread: str) -> bool:
        return any(_call_hook(each.is_reserved, sql, thread) for each in self._extensions)

    def _check_hooks(self, sql: Transaction, action: str, thread: str) -> list[Registration]:
        """Refuse if the store has hooks that this process lacks. Returns its registrations.

        They are read each time, because another process may have added one since this connected.
        """
        registered = registrations_from(sql.run(READ_REGISTRATIONS))
        known = {extension.name for extension in self._extensions}
        for name, registration in registered.items():
            if registration.has_hooks and name not in known:
                raise StoreError(
                    f"Cannot {action} thread {thread!r}: the store's extension {name!r} has "
                    "clean-up of its own to do, and this process lacks it. Pass it to "
                    "open_store(..., extensions=[...])."
                )
        return list(registered.values())


def _call_hook(hook: Callable[..., object], *arguments: object) -> object:
    """Call a hook. An async one that a decorator hid from `_check_plain` shows only now."""
    result = hook(*arguments)
    if inspect.iscoroutine(result):
        result.close()
        raise StoreError(f"The hook {result.__qualname__} must be a plain function, not async.")
    return result


def _check_plain(extension: StoreExtension) -> None:
    """Refuse a hook whose body would not run when it is called."""
    kinds = (inspect.iscoroutinefunction, inspect.isasyncgenfunction, inspect.isgeneratorfunction)
    for hook in ("on_delete", "on_prune", "is_reserved"):
        if any(is_kind(getattr(extension, hook)) for is_kind in kinds):
            raise StoreError(
                f"The hook {hook} of the extension {extension.name!r} must be a plain function, "
                "not async or a generator, because it runs inside a transaction."
            )


def _load(path: str) -> StoreExtension:
    module, name = path.split(":")
    extension: StoreExtension = getattr(import_module(module), name)()
    return extension


def _describe(extension: StoreExtension) -> TableSet:
    """Check an extension's attributes, and gather those that a database needs."""
    if not isinstance(extension, StoreExtension):
        raise StoreError(f"extensions takes instances of StoreExtension, not {extension!r}.")
    name = check_name(extension.name, "a store extension")
    tables, upgrades = extension.tables, extension.upgrades
    if not _is_list_of(tables, Table):
        raise StoreError(f"The tables of the extension {name!r} must be a list of Tables.")
    if not _is_list_of(upgrades, object) or not all(_is_list_of(u, TableChange) for u in upgrades):
        raise StoreError(
            f"The upgrades of the extension {name!r} must have a list of changes for each version."
        )
    for upgrade in upgrades:
        for change in upgrade:
            if isinstance(change, AddColumn):
                check_addition(change)
    _check_plain(extension)
    has_hooks = any(
        getattr(type(extension), hook) is not getattr(StoreExtension, hook)
        for hook in ("on_delete", "on_prune")
    )
    return TableSet(name, tables, upgrades, extension.lease_query, has_hooks)


def _is_list_of(items: Any, kind: Any) -> bool:
    # By exact type, because a lone change is a named tuple.
    return type(items) in (list, tuple) and all(isinstance(item, kind) for item in items)


def _check_unique(names: list[str], what: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise StoreError(f"The store would have two {what} named {name!r}. Rename one.")
