"""The guards that keep a request to the threads that are its to use. See `GuardedStore`."""

from typing import Any

from msgspec import Struct, json

from stepstream.checkpoint import Guard, ThreadInfo, Transaction, cursor_of
from stepstream.extend import ThreadRow
from stepstream.runs.errors import NotFoundError, no_thread


class _Owned(Struct):
    """The one key of a thread's metadata that is read here. The others are skipped, not built."""

    owner: Any = None


def owned_by(user: str | None) -> Guard:
    """Treats the threads of others as missing. None is no user in particular, and reaches all."""

    def guard(_: Transaction, thread: str, row: ThreadRow | None) -> None:
        if user is None or row is None:
            return
        if json.decode(row.metadata, type=_Owned).owner != user:
            raise no_thread(thread)

    return guard


def same_thread(info: ThreadInfo) -> Guard:
    """Treats the thread of `info` as missing once it is deleted, even if its id is used again."""

    def guard(_: Transaction, thread: str, row: ThreadRow | None) -> None:
        if thread == info.thread and (row is None or cursor_of(row) != info.cursor):
            raise no_thread(thread)

    return guard


def run_exists(run: str, created: float) -> Guard:
    """Refuses any thread once this run is gone.

    A thread's runs are deleted with it. So while a run exists, its thread is the one it ran on.
    """

    def guard(sql: Transaction, _: str, __: ThreadRow | None) -> None:
        if not sql.run("SELECT 1 FROM stepstream_runs WHERE id = ? AND created = ?", run, created):
            raise NotFoundError(f"There is no run {run!r}.")

    return guard
