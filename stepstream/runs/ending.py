"""Ties a run's journal to its handle, and writes the run's end."""

import logging
from typing import Any

from msgspec import json

from stepstream import ErrorPart, InterruptPart, Store
from stepstream.checkpoint import Transaction, busy_thread
from stepstream.extend import RunHandle, RunLog, RunState, find_row
from stepstream.modes import Part
from stepstream.runs import rows
from stepstream.runs.errors import no_thread
from stepstream.runs.journal.appender import Journal
from stepstream.runs.journal.notifier import JournalTail, Notifier
from stepstream.runs.journal.stored import read_bookmark
from stepstream.runs.ownership import filter_of, matches
from stepstream.runs.rows import RunEnding, RunRow
from stepstream.runs.turns import Go

log = logging.getLogger("stepstream.runs")


class JournalListener:
    """The `RunListener` of one job. It has the run's parts, and its end, stored in its journal."""

    def __init__(self, go: Go, notifier: Notifier, tail: JournalTail) -> None:
        self.sink = Journal(go.row, go.mark)
        self._row, self._position = go.row, go.position
        self._notifier, self._tail = notifier, tail

    def opened(self, writer: RunLog) -> None:
        row = self._row
        if self._position not in (None, writer.committed):
            raise busy_thread(row.thread)  # the look that gave this turn is out of date
        if writer.position and not matches(filter_of(row), json.decode(writer.metadata)):
            raise no_thread(row.thread)
        self.sink.attach(writer, self._notifier, self._tail)

    def stopped(self, run: RunHandle[Any], error: BaseException | None) -> None:
        """End the run, unless only this go is over: it is handed over, or has lost the store."""
        if self.sink.is_broken:
            return
        journal, result = self.sink, run.result()
        journal.release_discards()
        if isinstance(error, Exception | SystemExit):
            log_failure(self._row, error)
            last = run.last_part(error)
            assert isinstance(last, ErrorPart)
            journal.end("failed", RunEnding("error", error=last.data), last)
        elif result.status == "completed":
            journal.end("completed", RunEnding(), None)
        elif run.state is RunState.STOPPING:
            last = InterruptPart((), step=result.step, next=result.next, reason="cancelled")
            journal.end("cancelled", RunEnding("cancelled", result.next), last)
        elif error is None and not run.was_paused_on_request and result.status != "new":
            outcome = RunEnding(result.reason, result.next, result.interrupts)
            journal.end(result.status, outcome, run.last_part(None))


def log_failure(row: RunRow, error: BaseException) -> None:
    log.error("Run %s of %s failed", row.id, row.graph, exc_info=error)


def end_unclaimed(store: Store, row: RunRow, outcome: RunEnding, sql: Transaction) -> int | None:
    """End a run as failed or cancelled, and withdraw its unfinished messages.

    Returns its journal's last number. Returns None, and changes nothing, if it holds its thread.
    """
    thread = find_row(sql, row.thread)  # first, as that keeps other writers from the thread
    now = rows.find(sql, row.id)
    is_running = now and now.status == "running" and thread and thread.position == now.position
    if is_running and thread and store.is_running(sql, thread):
        return None
    mark = read_bookmark(sql, row.id)
    if now is None or now.ended is not None:
        return mark.number
    last: Part[Any] = (
        ErrorPart(outcome.error) if outcome.error else InterruptPart((), reason=outcome.reason)
    )
    journal = Journal(now, mark)
    journal.end("failed" if outcome.error else "cancelled", outcome, last)
    return journal.store_in(sql)
