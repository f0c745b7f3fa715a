"""What a store needs from a database. Everything else about stores is shared.

To add a database, subclass `Database` and `Transaction`, create the tables in docs/storage.md,
and run `stepstream.testing.StoreConformance` against `Store(YourDatabase(...))`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

from stepstream.checkpoint.format.body_codec import BodyCodec
from stepstream.checkpoint.sql.definitions import TableSet

T = TypeVar("T")
Row = Sequence[Any]


class Transaction(ABC):
    """One open transaction. Statements are standard SQL, with `?` for each parameter."""

    owner: str
    """Names this open store in claims. It may change when the database is opened again."""
    codec: BodyCodec
    """What every body passes through. The store sets this, and a database need not use it."""

    @abstractmethod
    def run(self, statement: str, *parameters: Any) -> Sequence[Row]:
        """Run one statement, and return its rows."""

    @abstractmethod
    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Row], key: str = ""
    ) -> None:
        """Insert `rows` in order. With `key`, a row replaces one that has the same value there."""

    @abstractmethod
    def threads(self, columns: Sequence[str], threads: Sequence[str]) -> Sequence[Row]:
        """The rows of `threads`.

        In a writing transaction this comes first, and must keep every other writer from these
        threads until the end, even from those that have no row yet.
        """

    @abstractmethod
    def feed(
        self, columns: Sequence[str], after: str | None, rows: int, size: int
    ) -> Sequence[Row]:
        """The next committed rows of the log, each with its cursor in front.

        Stops at `rows` rows, or after the one whose body takes the total past `size` bytes. No row
        may ever be skipped, and a thread's rows come in the order of their insertion. Raises
        ValueError if `after` is not a cursor.
        """

    @abstractmethod
    def is_alive(self, owner: str) -> bool:
        """Whether the store that `owner` names, which is not this one, is still open."""

    @abstractmethod
    def stay_alive(self) -> None:
        """Make `is_alive(self.owner)` true for other stores, once this transaction commits.

        It must stay true for as long as the store has `Database.claims`, or is named in the `owner`
        or `tries` of an unfinished run or of its tasks.
        """


class Database(ABC):
    """Connects on first use. Its store never calls it from two threads at once."""

    name: str
    """Names the database in messages, so it holds no password."""
    identity: Hashable
    """Equal for two objects that stand for the same database."""
    claims: Collection[object] = ()
    """Has an item for each run that is using the database. The store keeps it up to date."""
    extensions: Sequence[TableSet] = ()
    """The tables to create and upgrade beside the store's own. The store sets this before use."""

    @abstractmethod
    def start(self, serve: Callable[[], None], fail: Callable[[BaseException], None]) -> None:
        """Have `serve` called in a daemon thread that may use the database, or else `fail`."""

    @abstractmethod
    def transact(self, work: Callable[[Transaction], T], write: bool) -> T:
        """Call `work` in a transaction, and commit it durably. A reading one sees one snapshot.

        `work` may be called again after a rollback. The database's errors become `StoreError`s.
        """

    @abstractmethod
    def close(self) -> None:
        """Let go of connections and locks. `start` may be called again afterwards."""

    @property
    def is_stalled(self) -> bool:
        """Whether the database has stopped answering, so that clean-up should not wait for it.

        Unlike the rest, this is read from any thread.
        """
        return False

    def reset_after_fork(self) -> None:
        """In a forked child: become a new owner that has yet to connect.

        The parent's connections, locks and claims must stay as they are. This may not wait for
        anything, since the parent's other threads are gone and may have been anywhere. Without it,
        a store that was in use at the fork refuses to work in the child.
        """
        raise NotImplementedError

    def scrub(self) -> None:  # noqa: B027 - optional
        """Overwrite what the database still holds of deleted rows, if it can.

        This must not wait for other connections. What they hold up should be done later.
        """
