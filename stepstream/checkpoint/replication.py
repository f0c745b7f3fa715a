"""Copies one store's changes to another."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from msgspec import Struct

from stepstream.checkpoint import tables
from stepstream.checkpoint.applying import GapError
from stepstream.checkpoint.database import Transaction
from stepstream.checkpoint.records import Record
from stepstream.checkpoint.store import Change, Store, read_feed
from stepstream.errors import StepstreamError, StoreError

_POLL_SECONDS = 0.05
_BACKFILL_PAGE = 256


class Progress(Struct, frozen=True):
    """How far `replicate` has come."""

    records: int
    """How many changes this call has taken from the source."""
    lag: float
    """The age in seconds of the latest one when it was applied. 0 once there is none left."""
    cursor: str | None


async def replicate(
    source: Store,
    target: Store,
    follow: bool = False,
    on_progress: Callable[[Progress], object] | None = None,
) -> int:
    """Apply to `target` the changes in `source` that it lacks, and return their number.

    The cursor is stored in `target` with the records, so a later call goes on from there. With
    `follow`, this waits for new changes until it is cancelled.
    """
    from anyio import sleep

    if source.lane.database.identity == target.lane.database.identity:
        raise StoreError(f"The store {source.lane.database.name} cannot be replicated to itself.")
    name = f"cursor:{await source.read(partial(_setting, name='id'))}"
    cursor = await target.read(partial(_setting, name=name))
    taken = 0
    while True:
        page = await source.read(partial(read_feed, after=cursor))
        done = 0
        if page:
            done, refusal = await target.write(partial(_apply_page, target, page, name))
            if isinstance(refusal, GapError):
                await _backfill(source, target, refusal)
            elif refusal is not None:
                raise refusal
        if done:
            taken, cursor = taken + done, page[done - 1].cursor
        if on_progress is not None:
            lag = max(0.0, time.time() - page[done - 1].record.time) if page else 0.0
            on_progress(Progress(taken, lag, cursor))
        if not page:
            if not follow:
                return taken
            await sleep(_POLL_SECONDS)


def _setting(sql: Transaction, name: str) -> str | None:
    found = sql.run("SELECT value FROM stepstream_settings WHERE name = ?", name)
    return found[0][0] if found else None


def _apply_page(
    target: Store, page: Sequence[Change], name: str, sql: Transaction
) -> tuple[int, StepstreamError | None]:
    done, refusal = target.apply_in(sql, [change.record for change in page])
    if done:
        sql.insert(
            "stepstream_settings", ("name", "value"), [(name, page[done - 1].cursor)], "name"
        )
    return done, refusal


async def _backfill(source: Store, target: Store, gap: GapError) -> None:
    """Copy the next records that `target` lacks, as when its copy of a thread was deleted."""

    def missing(sql: Transaction) -> list[Record]:
        row = tables.find_row(sql, gap.record.thread)
        if row is None or row.origin != gap.record.origin:
            return []  # deleted since, and its records have left the feed
        after = max(gap.position, row.floor - 1)
        records = list(islice(tables.records_of(sql, row, after, row.position), _BACKFILL_PAGE))
        if not records:
            raise gap
        return records

    if records := await source.read(missing):
        _, refusal = await target.write(lambda sql: target.apply_in(sql, records))
        if refusal is not None:
            raise refusal
