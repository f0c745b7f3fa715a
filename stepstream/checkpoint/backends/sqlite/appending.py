"""Stores any number of `Append`s with one statement, through a view that has a trigger.

Each statement has to win the GIL back from the event loop, and a transaction takes five. The view
is temporary, so it is the connection's own and no part of the file.
"""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

from stepstream.checkpoint.sql.appends import Append, insertion, row_creation, row_update
from stepstream.checkpoint.sql.queries import LOG_COLUMNS


def create_view(sqlite: sqlite3.Connection, owner: str) -> None:
    """Make the connection ready for `append`, as the store that claims name `owner`."""
    new = {name: f"NEW.{name}" for name in Append._fields} | {"owner": f"'{owner}'"}
    creation = insertion("stepstream_threads", row_creation(new))
    sqlite.executescript(
        f"""
        DROP VIEW IF EXISTS temp.stepstream_append;
        CREATE TEMP VIEW stepstream_append
        AS SELECT {", ".join(f"NULL AS {name}" for name in Append._fields)};
        CREATE TEMP TRIGGER stepstream_append INSTEAD OF INSERT ON stepstream_append BEGIN
            {row_update(new, "thread = NEW.thread")};
            {creation} WHERE CASE WHEN changes() THEN 0 WHEN NEW.previous = '' THEN 1
                ELSE RAISE(ABORT, 'the thread has changed') END;
            {insertion("stepstream_log", {name: new[name] for name in LOG_COLUMNS})};
        END
        """
    )


def append(sqlite: sqlite3.Connection, appends: Sequence[Append]) -> None:
    """Commit all of `appends`, or none: `IntegrityError` says that a row was not as expected."""
    values = appends[0] if len(appends) == 1 else tuple(chain.from_iterable(appends))
    sqlite.execute(_statement(len(appends)), values)


@lru_cache(maxsize=256)
def _statement(count: int) -> str:
    row = f"({','.join('?' * len(Append._fields))})"
    return f"INSERT INTO stepstream_append VALUES {','.join([row] * count)}"
