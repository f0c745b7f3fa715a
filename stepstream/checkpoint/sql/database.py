"""What a store needs from a database. Everything else about stores is shared.

To add a database, subclass `Database` and `Transaction`, create the tables in docs/storage.md,
and run `stepstream.testing.StoreConformance` against `Store(YourDatabase(...))`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeVar

from stepstream.checkpoint.format.body_codec import BodyCodec
from stepstream.checkpoint.sql.appends import Append
from stepstream.checkpoint.sql.definitions import Dialect, TableSet

T = TypeVar("T")
Row = Sequence[Any]
"""The values of one row of a table, in the order of the columns that were named."""
WRITE_IN_READ = "the work that was given to store.read tried to write. Give it to store.write"
"""Why a transaction that only reads has failed, as the end of a sentence."""


class Routine(str):
    """A statement that is run often, and that one plan suits at any size. It is worth preparing."""

    __slots__ = ()


class Transaction(ABC):
    """One open transaction. Statements are standard SQL, with `?` for each parameter.

    `Store.read` and `Store.write` hand one to their function. Do not keep it past that call.

    Attributes:
        owner: Names this open store in claims. It may change when the database is opened again.
        dialect: Whose additions to standard SQL it takes, if those of SQLite or PostgreSQL.
        codec: What every body passes through. The store sets it, and a database need not use it.
    """

    owner: str
    codec: BodyCodec
    dialect: Dialect | None = None

    @abstractmethod
    def run(self, statement: str, *parameters: Any) -> Sequence[Row]:
        """Run one statement.

        Args:
            statement: The SQL.
            *parameters: A value for each `?` in it.

        Returns:
            Its rows, if it gives any.
        """

    def defer(self, statement: str, *parameters: Any) -> None:
        """Like `run`, but it may wait to travel with the next statement, which raises its errors.

        Args:
            statement: SQL that writes, and gives no rows.
            *parameters: A value for each `?` in it.
        """
        self.run(statement, *parameters)

    def load_library(self, path: str) -> bool:
        """Give the connection the functions of a SQLite extension, if it can load one.

        Args:
            path: The extension's shared library.

        Returns:
            Whether it has them now.
        """
        return False

    @abstractmethod
    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Row], key: str = ""
    ) -> None:
        """Insert rows in order, as they are. `InsertTarget` calls this once it has encoded bodies.

        Args:
            table: The table's name.
            columns: The columns for which each row has a value.
            rows: The rows.
            key: A unique column. A row whose value there is taken updates the row that has it.
        """

    @abstractmethod
    def threads(self, columns: Sequence[str], threads: Sequence[str]) -> Sequence[Row]:
        """Fetch rows of `stepstream_threads`. `find_row` calls this.

        In a writing transaction this comes first, and must keep every other writer from these
        threads until the end, even from those that have no row yet.

        Args:
            columns: The columns to fetch.
            threads: The threads' ids, as the column `thread` holds them.

        Returns:
            The rows that exist, in any order.
        """

    @abstractmethod
    def feed(
        self, columns: Sequence[str], after: str | None, rows: int, size: int
    ) -> Sequence[Row]:
        """Fetch the next committed rows of the log.

        No row may ever be skipped, and a thread's rows come in the order of their insertion.

        Args:
            columns: The columns to fetch. The last is `body`.
            after: The cursor of the last row that was read, or None to start at the beginning.
            rows: The most rows to fetch.
            size: Stop after the row whose body takes the total past this many bytes.

        Returns:
            The rows, each with its cursor in front.

        Raises:
            ValueError: If `after` is not a cursor.
        """

    @abstractmethod
    def is_alive(self, owner: str) -> bool:
        """Whether another store is still open, so that what it has claimed is still its own.

        Args:
            owner: That store's `owner`.

        Returns:
            False if it has closed. Soon after its process has died, False too.
        """

    @abstractmethod
    def stay_alive(self) -> None:
        """Make `is_alive(self.owner)` true for other stores, once this transaction commits.

        It must stay true for as long as the store has `Database.claims`, or the rows of one of its
        extensions name it. It is simplest to keep it true until the store closes.
        """


class Database(ABC):
    """A database that can hold a store. Pass an instance of your subclass to `Store`.

    It connects on first use. Its store never calls it from two threads at once.

    Attributes:
        name: Names the database in messages, so it holds no password.
        identity: Equal for two objects that stand for the same database.
        claims: Has an item for each run that is using the database. The store keeps it up to date.
        extensions: The tables to create and upgrade beside the store's own. The store sets this
            before it first uses the database.
    """

    name: str
    identity: Hashable
    claims: Collection[object] = ()
    extensions: Sequence[TableSet] = ()

    @abstractmethod
    def start(self, serve: Callable[[], None], fail: Callable[[BaseException], None]) -> None:
        """Start the daemon thread in which the store uses the database. This must not block.

        Args:
            serve: Call this in that thread. It returns when the store has been idle for a while,
                and `start` is then called again for the next piece of work.
            fail: Call this instead, with the error, if the thread cannot be started.
        """

    @abstractmethod
    def transact(self, work: Callable[[Transaction], T], write: bool) -> T:
        """Call a function in a transaction, and commit that durably.

        Args:
            work: The function. It may be called again after a rollback.
            write: Whether it may write. A transaction that only reads must see one snapshot,
                and refuse any write.

        Returns:
            What `work` returned. If it raises, roll back and let the error through.

        Raises:
            StoreError: In place of any error of the database's.
        """

    def append(self, appends: Sequence[Append]) -> bool:
        """Durably store some simple commits, if there is a quicker way than `transact`.

        A database may always decline, as it does by default. It must if it cannot keep other
        writers from the threads as `Transaction.threads` does, or if an append takes a claim and
        the store still needs `Transaction.stay_alive`.

        Args:
            appends: The commits, in order. Several may be for one thread.

        Returns:
            True if all were stored. False if none was, as when a row is not as one expects.

        Raises:
            StoreError: In place of any error of the database's.
        """
        return False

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
        anything, since the parent's other threads are gone and may have been anywhere.

        Raises:
            NotImplementedError: By default. A store that was in use at the fork then refuses to
                work in the child.
        """
        raise NotImplementedError

    def shrink(self, pages: int, vacuum: bool) -> bool:
        """Give some free space back to the file system, if the database does not see to that.

        Args:
            pages: About how many pages to give back in this call, which holds up other writers.
            vacuum: Whether it may rewrite the whole database, however long that takes.

        Returns:
            Whether it gave any back. It is then called again.
        """
        return False

    def scrub(self) -> None:  # noqa: B027 - optional
        """Overwrite what the database still holds of deleted rows, if it can.

        This must not wait for other connections. What they hold up should be done later.
        """
