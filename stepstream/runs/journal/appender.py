"""Writes a run's parts to the store.

A journal's groups are extra rows in the commits of the run's own thread. So an `updates` part is
stored if and only if the result that it tells of is, which is what makes it arrive exactly once
across a crash, and a writer that has lost its claim can add nothing.

Each job that takes a run up begins by storing a group, even an empty one. Groups have unique
numbers, so a job that has missed another's work, however brief, fails at its first commit and
before any node runs.
"""

import time
from functools import partial
from itertools import chain
from typing import Any

from msgspec import Struct, json
from msgspec.structs import force_setattr

from stepstream import MessagesPart, to_json
from stepstream.checkpoint import Row, Transaction
from stepstream.extend import ExtraRows, InsertTarget, OpenMessages, RunLog
from stepstream.modes import Part, discard_of
from stepstream.runs.journal.entries import (
    JournalEntry,
    Settled,
    ValuesWriter,
    Whole,
    decode_entries,
    encode_entries,
    size_of,
)
from stepstream.runs.journal.notifier import JournalTail, PartGroup
from stepstream.runs.rows import FIXED_COLUMNS, RunEnding, RunRow, RunStatus, fixed_columns
from stepstream.runs.tables import PARTS, RUNS

_PARTS = InsertTarget(PARTS)
# The whole row, so that a run whose thread is deleted just as it starts is still a sound run.
_STARTED = InsertTarget(RUNS, (*FIXED_COLUMNS, "status", "began", "input"), "id")
_ADVANCED = InsertTarget(RUNS, ("id", "position"), "id")
_ENDED = InsertTarget(RUNS, ("id", "status", "ended", "outcome", "input"), "id")

_MOST_PARTS = 1024
_MOST_BYTES = 1024 * 1024
_LARGE_THREAD = 8 * 1024  # bytes, from which on a state is not copied into the journal
_PAGE = 256


class Bookmark(Struct):
    """Where a journal ends, and the parts that withdraw what its unfinished tasks had streamed."""

    number: int = 0
    seq: int = 0
    discards: list[MessagesPart] = []


def read_bookmark(sql: Transaction, run: str) -> Bookmark:
    """Read a run's whole journal, to find where the next job for the run goes on."""
    mark = Bookmark()
    unsettled = OpenMessages[MessagesPart]()
    while page := sql.run(
        "SELECT number, upto, body FROM stepstream_parts WHERE run = ? AND number > ? "
        "ORDER BY number LIMIT ?",
        *(run, mark.number, _PAGE),
    ):
        mark.number, mark.seq, _ = page[-1]
        groups = (decode_entries(sql.codec.decode(body)) for *_, body in page)
        for entry in chain.from_iterable(groups):
            if type(entry) is Settled:
                unsettled.settle(json.decode(entry.task))
            elif type(entry) is Whole and entry.type == "messages":
                part = json.decode(entry.json, type=MessagesPart)
                unsettled.add(part.data, partial(discard_of, part), part.task)
    mark.discards = list(unsettled)
    return mark


class Journal:
    """The sink for one run's parts. It gathers them while a commit is in flight, for the next."""

    def __init__(self, row: RunRow, mark: Bookmark) -> None:
        self.parts: list[JournalEntry] = []
        self.capacity = _MOST_PARTS
        self.is_broken = False
        """Whether a commit has failed, so that no later one can succeed."""
        self._run, self._row = row.id, row
        self._tail: JournalTail
        self._modes = {*row.asked.modes, "interrupt", "error"}
        self._number, self._first, self._seq = mark.number, mark.seq, mark.seq
        self._is_fresh, self._position = True, row.position
        self._writer: RunLog | None = None
        self._values = ValuesWriter()
        self._streaming_tasks: set[str] = set()
        """The tasks that have streamed messages, and whose results have yet to come."""
        self._ending: Row | None = None
        self._size = self._in_flight = 0
        self._has_values = self._is_due = False
        for part in mark.discards:
            self.put(part)

    @property
    def is_full(self) -> bool:
        """Whether the run should wait for `room` before it puts more parts."""
        return len(self.parts) >= self.capacity

    def attach(self, writer: RunLog, tail: JournalTail) -> None:
        """Store groups in the commits of the run's log, and announce each on `tail`."""
        self._writer, self._tail = writer, tail
        writer.add_rows(self._extra_rows)

    def put(self, part: Any) -> None:
        """Number a part and add it to the next group, if the run keeps parts of its kind."""
        kind, writer = part.type, self._writer
        if kind == "messages":
            self._streaming_tasks.add(part.task)
        elif kind == "updates" and part.task in self._streaming_tasks:
            self._streaming_tasks.remove(part.task)
            self.parts.append(Settled(to_json(part.task)))
        if kind not in self._modes:
            return
        force_setattr(part, "seq", self._seq)
        self._seq += 1
        entry = self._entry(part)
        self.parts.append(entry)
        self._size += size_of(entry)
        if self._size > _MOST_BYTES:
            self.capacity = 0
        if writer is None or not writer.is_started or self._in_flight or self._ending:
            return
        # Other parts may be halfway through telling of a record, which the engine then flushes.
        if kind in ("messages", "custom"):
            self._flush_soon()
        elif not writer.unflushed_size:
            writer.flush()

    def _flush_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._tail.pace(self._flush_due)

    def _flush_due(self) -> None:
        self._is_due = False
        if self._writer is not None and self.parts and not self._in_flight:
            self._writer.flush()

    def _entry(self, part: Any) -> JournalEntry:
        if part.type != "values":
            return Whole(part.type, to_json(part))
        writer, self._has_values = self._writer, True
        is_large = writer and writer.size > _LARGE_THREAD
        return self._values.entry(part, writer.position if writer and is_large else None)

    async def room(self) -> None:
        """Wait until the parts that have gathered are on their way to the store."""
        assert self._writer is not None
        while self._in_flight:
            await self._writer.wait()
            if not self.is_full:
                return
        self._writer.flush()
        await self._writer.wait(lag=1)

    def admit(self) -> None:
        """Do nothing, since tasks that wait for room are woken by commits and not by readers."""

    def end(self, status: RunStatus, outcome: RunEnding, last: Part[Any] | None) -> None:
        """Have the run's last commit carry its last part and its end."""
        self._ending = (self._run, status, time.time(), to_json(outcome), None)
        if last is not None:
            self.put(last)

    def store_in(self, sql: Transaction) -> int:
        """Store what has been put, with no writer. Returns the journal's last number."""
        for target, values in self._take()[0]:
            target.insert(sql, [values])
        return self._number

    def _take(self) -> tuple[list[tuple[InsertTarget, Row]], PartGroup | None]:
        """Close the group that is gathering. Gives the rows to store, and the group, if any."""
        rows: list[tuple[InsertTarget, Row]] = []
        group = None
        if self.parts or self._is_fresh:
            self._number += 1
            group = PartGroup(self._number, self._first, self.parts, self._size)
            numbers = (self._number, self._first, self._seq, int(self._has_values))
            rows.append((_PARTS, (self._run, *numbers, encode_entries(self.parts))))
            self.parts, self._first, self._size, self._has_values = [], self._seq, 0, False
            self.capacity = _MOST_PARTS
        if self._ending is not None:
            rows.append((_ENDED, self._ending))
        return rows, group

    def _extra_rows(self) -> ExtraRows | None:
        """As a commit begins: the new group, and the changes to the run's own row."""
        assert self._writer is not None
        rows, group = self._take()
        position = self._writer.position
        if self._is_fresh and self._row.status == "queued":
            rows.append((_STARTED, (*fixed_columns(self._row), "running", position, None)))
        self._is_fresh = False
        if position != self._position:
            self._position = position
            rows.append((_ADVANCED, (self._run, position)))
        if not rows:
            return None
        self._in_flight += 1
        has_ended, self._ending = self._ending is not None, None
        return ExtraRows(rows, partial(self._landed, group, has_ended))

    def _landed(
        self, group: PartGroup | None, has_ended: bool, error: BaseException | None
    ) -> None:
        """Once that commit is over: show its group to readers, and send what has gathered since."""
        assert self._writer is not None
        self._in_flight -= 1
        if error is not None:
            self.is_broken = True
            self.capacity = 0  # so that the next writer asks for room, and meets the error
            return
        if group is not None:
            self._tail.add(group)
        self._tail.advance(group.number if group else 0, has_ended)
        if self.parts and not self._in_flight:
            self._flush_soon()
