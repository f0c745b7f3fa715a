"""Reads a run's journal from any point, and goes on with the run."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

from msgspec import Struct

from stepstream.checkpoint.database import Transaction
from stepstream.checkpoint.store import Store
from stepstream.runs.board import Board, Group
from stepstream.runs.entries import (
    AtCheckpoint,
    Changed,
    ValuesReader,
    Whole,
    decode_entries,
    with_data,
)
from stepstream.runs.errors import NotFoundError

_GROUPS_PER_PAGE = 256
_BYTES_PER_PAGE = 1024 * 1024


class Event(Struct, frozen=True, gc=False):
    """One part of a run, as JSON."""

    seq: int
    type: str
    json: bytes


class Follower:
    """Gives a run's parts, as many at a time as there are, and stops when the run has ended.

    It holds nothing that needs closing. A cancelled read loses nothing, and a reader that is slow
    holds back neither the run nor other readers.
    """

    def __init__(
        self,
        store: Store,
        board: Board,
        run: str,
        after: int,
        state_at: Callable[[int], Awaitable[Any]],
    ) -> None:
        self._store, self._board, self._run, self._after = store, board, run, after
        self._state_at = state_at
        self._tail = board.tail(run)
        self._values = ValuesReader()
        self._groups: list[Group] = []
        """Fetched and not yet read, last first."""
        self._offset = self._parts_read = 0
        """How many entries, and how many parts, of the first of them have been read."""
        self._events: list[Event] = []
        self._number = 0
        self._is_known = self._is_complete = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Event]:
        tail = self._tail
        while not self._events or self._groups:
            if self._groups:
                if not await self._expand():
                    break
            elif self._is_complete:
                raise StopAsyncIteration
            elif (
                tail.recent and tail.recent[0].number <= self._number + 1 <= tail.recent[-1].number
            ):
                self._groups = [
                    group for group in reversed(tail.recent) if group.number > self._number
                ]
                self._number, self._is_known = self._groups[0].number, True
            elif not self._is_known or self._number < tail.number:
                await self._fetch()
            elif tail.has_ended:
                raise StopAsyncIteration
            else:
                if not tail.is_local:
                    self._board.poll()
                await tail.changed().wait()
        events, self._events = self._events, []
        return events

    async def _expand(self) -> bool:
        """Turn the next group into events. False if that has given enough for now."""
        group, size = self._groups[-1], 0
        while self._offset < len(group.entries):
            entry, seq = group.entries[self._offset], group.seq + self._parts_read
            if type(entry) is Whole:
                if seq > self._after:
                    self._events.append(Event(seq, entry.type, entry.json))
            elif type(entry) is Changed or type(entry) is AtCheckpoint:
                if isinstance(entry, Changed):
                    state = self._values.take(entry)
                else:
                    state = self._values.take_root(await self._state_at(entry.position))
                if seq > self._after:
                    self._events.append(Event(seq, "values", with_data(entry.shell, state)))
                    size += len(self._events[-1].json)
            else:
                self._parts_read -= 1
            self._offset += 1
            self._parts_read += 1
            if size > _BYTES_PER_PAGE:
                return False
        self._groups.pop()
        self._offset = self._parts_read = 0
        return not size

    async def _fetch(self) -> None:
        groups, number, end = await self._store.read(partial(self._page, self._number))
        self._groups, self._number, self._is_known = groups[::-1], number, True
        self._tail.advance(*end)
        self._is_complete = end[1] and number >= end[0]

    def _page(self, after: int, sql: Transaction) -> tuple[list[Group], int, tuple[int, bool]]:
        """The next groups that matter, the number read up to, and where the journal ends."""
        found = sql.run(
            "SELECT (SELECT max(number) FROM stepstream_parts WHERE run = id), ended "
            "FROM stepstream_runs WHERE id = ?",
            self._run,
        )
        if not found:
            raise NotFoundError(f"Run {self._run!r} was removed while it was being read.")
        last, has_ended = found[0][0] or 0, found[0][1] is not None
        # Earlier values parts are needed even by a reader that joins later: each builds on them.
        wanted = (
            "FROM stepstream_parts WHERE run = ? AND number > ? AND (upto > ? OR has_values = 1)"
        )
        parameters = (self._run, after, self._after + 1)
        sizes = sql.run(
            f"SELECT number, length(body) {wanted} ORDER BY number LIMIT ?",
            *parameters,
            _GROUPS_PER_PAGE,
        )
        upto, total = last if len(sizes) < _GROUPS_PER_PAGE else sizes[-1][0], 0
        for number, size in sizes:
            if (total := total + size) > _BYTES_PER_PAGE:
                upto = number
                break
        rows = sql.run(
            f"SELECT number, seq, body {wanted} AND number <= ? ORDER BY number", *parameters, upto
        )
        groups = [Group(number, seq, decode_entries(body)) for number, seq, body in rows]
        return groups, upto, (last, has_ended)
