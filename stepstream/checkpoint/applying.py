"""Adds records that another store wrote, inside one transaction."""

from collections.abc import Callable, Sequence

from stepstream.checkpoint import tables, upkeep
from stepstream.checkpoint.claims import busy
from stepstream.checkpoint.database import Transaction
from stepstream.checkpoint.head import Head, damaged
from stepstream.checkpoint.records import Record, follows
from stepstream.checkpoint.tables import ThreadRow
from stepstream.errors import StepstreamError, StoreError


class GapError(StoreError):
    """A record came before those that precede it. This store has its thread up to `position`."""

    def __init__(self, record: Record, position: int) -> None:
        super().__init__(
            f"Record {record.position} of thread {record.thread!r} would leave a gap: this store "
            f"has that thread up to {position}. Apply the records between them first, "
            "or catch up with replicate()."
        )
        self.record = record
        self.position = position


def _diverged(record: Record) -> StoreError:
    return StoreError(
        f"Record {record.position} of thread {record.thread!r} does not fit this store's history: "
        "the two have diverged, or the record is damaged. To take the other history, fork this "
        "store's thread if you need it, and delete it."
    )


class Applier:
    """Applies a batch of records, and writes them with as few statements as it can."""

    def __init__(self, sql: Transaction, is_running: Callable[[ThreadRow], bool]) -> None:
        self._sql = sql
        self._is_running = is_running
        self._rows: dict[str, ThreadRow] = {}
        self._unsaved: list[Record] = []
        self._changed: dict[str, ThreadRow] = {}

    def apply(self, records: Sequence[Record]) -> tuple[int, StepstreamError | None]:
        """Apply `records` up to the first refused. Returns their number, and the refusal."""
        self._rows = tables.find_rows(self._sql, {record.thread for record in records})
        refusal, done = None, 0
        for record in records:
            if refusal := self._refusal(record, self._rows.get(record.thread)):
                break
            done += 1
        self._save()
        return done, refusal

    def _save(self) -> None:
        tables.save(self._sql, self._unsaved, self._changed.values())
        self._unsaved, self._changed = [], {}

    def _refusal(self, record: Record, row: ThreadRow | None) -> StepstreamError | None:
        """Apply `record`, or say why not."""
        if row is not None and row.origin != record.origin:
            is_over = record.kind == "delete" or self._was_deleted(record)
            return None if is_over else _diverged(record)
        position = row.position if row else 0
        if record.position <= position:
            assert row is not None
            if record.position >= row.floor and self._digest_at(row, record) != record.digest:
                return _diverged(record)
            if record.kind != "delete" and (record.kind != "prune" or record.position <= row.floor):
                return None
        if row is not None and self._is_running(row):
            return busy(record.thread)
        if record.kind in ("delete", "prune", "base"):
            self._save()
            return self._rewrite(record, row)
        if record.position != position + 1:
            return GapError(record, position)
        if not follows(record, row.digest if row else ""):
            return _diverged(record)
        self._append(record, row)
        return None

    def _append(self, record: Record, row: ThreadRow | None) -> ThreadRow:
        row = row or ThreadRow(record.thread, record.origin, record.time)
        row.advance(record)
        row.owner, row.copied = None, 1
        self._rows[record.thread] = self._changed[record.thread] = row
        self._unsaved.append(record)
        return row

    def _rewrite(self, record: Record, row: ThreadRow | None) -> StepstreamError | None:
        """Apply a record that takes others away."""
        position = row.position if row else 0
        if record.kind == "prune":
            if row is None or position < record.position:
                return GapError(record, position)
            upkeep.prune(self._sql, row, record.position, record.time)
            return None
        # Nothing shows that a shorter history leads up to this record, unless it was only copied.
        if row and (position > record.position or (position < record.position and not row.copied)):
            return _diverged(record)
        if record.kind == "delete":
            if row is not None:
                upkeep.delete(self._sql, self._rows.pop(record.thread), record.time)
            return None
        head = Head.unseal(record.body)
        if head is None or (head.position, head.digest) != (record.position, record.digest):
            return damaged(record.thread, record.position)
        row = self._append(record, row)
        row.metadata, row.backlog, row.snapshot_size = head.metadata, 0, len(record.body)
        row.floor = record.position
        self._save()
        upkeep.drop_before(self._sql, row, record.position)
        return None

    def _digest_at(self, row: ThreadRow, record: Record) -> str | None:
        if record.position == row.position:
            return row.digest
        self._save()
        found = self._sql.run(
            "SELECT digest FROM stepstream_log WHERE origin = ? AND position = ?",
            *(row.origin, record.position),
        )
        return found[0][0] if found else None

    def _was_deleted(self, record: Record) -> bool:
        statement = "SELECT 1 FROM stepstream_log WHERE origin = ? AND kind = 'delete'"
        return bool(self._sql.run(statement, record.origin))
