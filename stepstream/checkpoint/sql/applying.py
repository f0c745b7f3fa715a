"""Adds records that another store wrote, inside one transaction."""

from collections.abc import Callable, Sequence

from stepstream.checkpoint.format.digests import follows
from stepstream.checkpoint.format.fold import damaged
from stepstream.checkpoint.format.records import REMOVING_KINDS, Record
from stepstream.checkpoint.format.snapshots import unseal
from stepstream.checkpoint.sql import heads, queries, saving, upkeep
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.extensions import ExtensionSet
from stepstream.checkpoint.sql.queries import ThreadRow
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
        "store's thread if you need it, delete it, and call replicate()."
    )


class Applier:
    """Applies a batch of records, and writes them with as few statements as it can.

    A record may be delivered late or twice, which must not bring a deleted thread back. With
    `revive`, the caller has just read the records from a store that still has their threads.
    """

    def __init__(
        self,
        sql: Transaction,
        extensions: ExtensionSet,
        is_running: Callable[[ThreadRow], bool],
        revive: bool = False,
    ) -> None:
        self._sql = sql
        self._extensions = extensions
        self._is_running = is_running
        self._revive = revive
        self._rows: dict[str, ThreadRow] = {}
        self._deleted: dict[str, int] = {}
        self._unsaved: list[Record] = []
        self._changed: dict[str, ThreadRow] = {}

    def apply(self, records: Sequence[Record]) -> tuple[int, StepstreamError | None]:
        """Apply `records` up to the first refused. Returns their number, and the refusal."""
        self._rows = queries.find_rows(self._sql, {record.thread for record in records})
        unknown = {record.origin for record in records} - {r.origin for r in self._rows.values()}
        self._deleted = upkeep.deletions(self._sql, unknown)
        refusal, done = None, 0
        for record in records:
            refusal = self._refusal(record, self._rows.get(record.thread))
            if refusal is not None:
                break
            done += 1
        self._save()
        return done, refusal

    def _save(self) -> None:
        saving.save(self._sql, self._unsaved, self._changed.values())
        for row in self._changed.values():
            if self._deleted.pop(row.origin, None) is not None:
                upkeep.forget_deletion(self._sql, row.origin)
        self._unsaved, self._changed = [], {}

    def _refusal(self, record: Record, row: ThreadRow | None) -> StepstreamError | None:
        """Apply `record`, or say why not."""
        if row is None or row.origin != record.origin:
            if record.kind == "delete":
                self._note_deletion(record)
                return None
            was_deleted = record.position <= self._deleted.get(record.origin, 0)
            if was_deleted and (row is not None or not self._revive):
                return None
            if row is not None:
                return _diverged(record)
        elif record.position <= row.position:
            if record.position >= row.floor and self._digest_at(row, record) != record.digest:
                return _diverged(record)
            if record.kind != "delete" and (record.kind != "prune" or record.position <= row.floor):
                return None
        if row is not None and self._is_running(row):
            return queries.busy_thread(record.thread)
        if record.kind in REMOVING_KINDS:
            self._save()
            return self._rewrite(record, row)
        position, digest = (row.position, row.digest) if row else (0, "")
        if record.position != position + 1:
            return GapError(record, position)
        if not follows(record, digest):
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
            try:
                head = heads.load_head(self._sql, row, record.position)
            except StoreError as damage:  # to this store's copy, found before anything is written
                return damage
            upkeep.prune(self._sql, self._extensions, row, head, record.time)
            return None
        # Nothing shows that a shorter history leads up to this record, unless it was only copied.
        if row and (position > record.position or (position < record.position and not row.copied)):
            return _diverged(record)
        if record.kind == "base":
            return self._rebase(record, row)
        row = self._rows.pop(record.thread)
        row.advance(record)  # the marker must say how far the thread had come at its source
        upkeep.delete(self._sql, self._extensions, row, record.time)
        self._deleted[record.origin] = record.position
        return None

    def _rebase(self, base: Record, row: ThreadRow | None) -> StepstreamError | None:
        """Put `base` in the place of what this store has of the thread."""
        head, stated = unseal(base.body), (base.position, base.digest, base.status)
        if head is None or (head.position, head.digest, head.status) != stated:
            return damaged(base.thread, base.position)
        row = self._append(base, row)
        row.metadata, row.backlog, row.snapshot_size = head.metadata, 0, len(base.body)
        row.floor = base.position
        self._save()
        upkeep.drop_before(self._sql, self._extensions, row, base.position)
        return None

    def _note_deletion(self, marker: Record) -> None:
        """Keep the marker of a thread that never came here, since its records still might."""
        if marker.origin not in self._deleted:
            self._save()
            row = ThreadRow(marker.thread, marker.origin, marker.time)
            row.advance(marker)
            saving.add_marker(self._sql, row, "delete", row, marker.time)
            self._deleted[marker.origin] = marker.position

    def _digest_at(self, row: ThreadRow, record: Record) -> str | None:
        if record.position == row.position:
            return row.digest
        self._save()
        return heads.digest_at(self._sql, row.origin, record.position)
