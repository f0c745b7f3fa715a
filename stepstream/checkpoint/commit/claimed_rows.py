"""The rows of the threads that one database has claimed, as it last wrote them.

Each commit of a run would read back the row that the commit before it wrote. A database may recall
it from here instead, if it makes sure in the same transaction that nobody has changed it since.
"""

from collections.abc import Sequence

from stepstream.checkpoint.sql.appends import Append
from stepstream.checkpoint.sql.database import Row
from stepstream.checkpoint.sql.queries import THREAD_COLUMNS

_OWNER = THREAD_COLUMNS.index("owner")


class ClaimedRows:
    """A row is dropped with its claim, so there are no more than there are runs."""

    def __init__(self) -> None:
        self._rows: dict[str, Row] = {}

    def note(self, rows: Sequence[Row], owner: str) -> None:
        """`owner` is writing these whole rows of `stepstream_threads`."""
        for row in rows:
            if row[_OWNER] == owner:
                self._rows[row[0]] = row
            else:
                self._rows.pop(row[0], None)

    def recall(self, threads: Sequence[str]) -> list[Row] | None:
        """The rows of `threads`, if all of them are here."""
        try:
            return list(map(self._rows.__getitem__, threads))
        except KeyError:
            return None

    def heed(self, statement: str) -> None:
        """Forget everything if `statement`, which is not an `insert`, may change a row."""
        if "stepstream_threads" in statement and not statement.startswith("SELECT"):
            self.forget()

    def drop(self, appends: Sequence[Append]) -> None:
        """The rows of these threads are being changed, outside any transaction."""
        for append in appends if self._rows else ():
            self._rows.pop(append.thread, None)

    def forget(self) -> None:
        self._rows.clear()
