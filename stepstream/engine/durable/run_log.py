"""How the holder of a `RunHandle` stores rows of its own in the commits of the run's records."""

from collections.abc import Callable
from typing import Protocol

from stepstream.checkpoint.sql.inserts import ExtraRows


class RunLog(Protocol):
    """A run's writes to its thread.

    Attributes:
        position: The position of the latest record, whether or not that is stored yet.
        committed: The position of the latest record that is known to be stored.
        metadata: The thread's metadata as the run found it, in JSON.
        size: About how many bytes it would take to load the thread.
        unflushed_size: The bytes of the records whose commit has not begun.
        is_started: Whether the first commit, which takes the thread's claim, has begun.
    """

    position: int
    committed: int
    metadata: str
    size: int
    unflushed_size: int
    is_started: bool

    def add_rows(self, source: Callable[[], ExtraRows | None]) -> None:
        """Have each commit from now on carry other rows too.

        The rows are stored if and only if the records beside them are, and only while the run holds
        its thread.

        Args:
            source: Called as each commit begins. It gives the rows, or None if there are none.
        """

    def flush(self) -> None:
        """Begin a commit, if there are records or rows to store."""

    async def wait(self, lag: int = 0) -> object:
        """Wait for the commits that have begun.

        Args:
            lag: How many of the latest ones not to wait for.

        Raises:
            StoreError: If a commit has failed.
            ThreadConflictError: If another run has taken the thread.
        """
