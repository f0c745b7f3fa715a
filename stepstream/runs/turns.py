"""Finds out whether a stored run may have its thread now, and from where it goes on."""

from msgspec import Struct

from stepstream import Store
from stepstream.checkpoint import CHECKPOINT_KINDS, Transaction
from stepstream.engine import pauses_since
from stepstream.extend import ThreadRow, find_row, parse_json
from stepstream.runs import rows
from stepstream.runs.crashes.tries import WorkProgress
from stepstream.runs.journal.stored import Bookmark, read_bookmark
from stepstream.runs.rows import Given, RunRow
from stepstream.runs.tables import RUN_INPUT


class Go(Struct, frozen=True):
    """The thread is free, and the run is the next on it."""

    row: RunRow
    given: Given
    mark: Bookmark
    position: int | None = None
    """Where the thread stood at that moment, if that was looked up."""
    paused: frozenset[int] = frozenset()
    """The root's tasks in which a subgraph had asked an earlier job of this run to pause."""
    progress: WorkProgress = WorkProgress("", 0)


class Wait(Struct, frozen=True):
    """It is not the run's turn yet."""

    ahead: str | None
    """The run just before this one. None if it is next, but the thread is in use."""


class Stop(Struct, frozen=True):
    """The run is not to go on."""

    reason: str | None
    """Why the run is to be ended. None if it has ended already, or is gone."""


def look(store: Store, run: str, sql: Transaction) -> Go | Wait | Stop:
    """Find out what a job should do with `run` now. This only reads."""
    row = rows.find(sql, run)
    if row is None or row.ended is not None:
        return Stop(None)
    if row.cancel:
        return Stop("cancelled")
    ahead = rows.just_ahead(sql, row)
    if ahead:
        return Wait(ahead)
    thread = find_row(sql, row.thread)
    if thread and store.is_running(sql, thread):
        return Wait(None)
    position = thread.position if thread else 0
    if row.status == "running" and position != row.position:
        return Stop("superseded")  # something else wrote to the thread while nobody had the run
    [(given, began)] = sql.run("SELECT input, began FROM stepstream_runs WHERE id = ?", run)
    paused = pauses_since(sql, thread, began) if thread and began else frozenset()
    progress = WorkProgress(_latest_checkpoint(sql, thread) if thread else "", position)
    given = parse_json(RUN_INPUT.decode(sql, given, run), Given) if given else Given()
    return Go(row, given, read_bookmark(sql, run), position, paused, progress)


def _latest_checkpoint(sql: Transaction, thread: ThreadRow) -> str:
    """Names that checkpoint by its place. Its digest could confirm a guess at the state."""
    found = sql.run(
        "SELECT position FROM stepstream_log WHERE origin = ? AND position > 0 "
        f"AND kind IN ({', '.join('?' * len(CHECKPOINT_KINDS))}) ORDER BY position DESC LIMIT 1",
        *(thread.origin, *CHECKPOINT_KINDS),
    )
    return f"{thread.origin}:{found[0][0]}" if found else ""
