"""Reads a run's journal from any point, and goes on with the run."""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

from msgspec import Struct

from stepstream.checkpoint.database import Transaction
from stepstream.checkpoint.store import Store
from stepstream.runs.board import Board, Group, ends_of
from stepstream.runs.entries import (
    AtCheckpoint,
    Changed,
    Settled,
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
        self._unread: deque[tuple[int, Whole | Changed | AtCheckpoint]] = deque()
        """The parts that were fetched and not yet read, each with its `seq`."""
        self._events: list[Event] = []
        self._number: int | None = None
        """That of the last group that was fetched or passed over."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Event]:
        while not self._events:
            if not self._unread and not await self._fetch():
                raise StopAsyncIteration
            await self._expand()
        events, self._events = self._events, []
        return events

    async def _fetch(self) -> bool:
        """Wait for more groups, and take their parts. False if the run has no more."""
        tail = self._tail
        while self._number is not None and self._number >= tail.number:
            if tail.has_ended:
                return False
            await self._board.change_of(tail)
        after = self._number or 0
        if tail.recent and tail.recent[0].number <= after + 1 <= tail.recent[-1].number:
            groups = [group for group in tail.recent if group.number > after]
            self._number = groups[-1].number
        else:
            groups, self._number, end = await self._store.read(partial(self._page, after))
            tail.advance(*end)
        for group in groups:
            parts = [entry for entry in group.entries if not isinstance(entry, Settled)]
            self._unread.extend(enumerate(parts, group.seq))
        return True

    async def _expand(self) -> None:
        """Turn unread parts into events: only a page of them, as each state may be large."""
        size, state = 0, None
        while self._unread and size <= _BYTES_PER_PAGE:
            seq, entry = self._unread[0]
            if isinstance(entry, Changed):
                state = self._values.take(entry)
            elif isinstance(entry, AtCheckpoint):
                state = self._values.take_root(await self._state_at(entry.position))
            self._unread.popleft()
            if seq <= self._after:
                continue
            if isinstance(entry, Whole):
                self._events.append(Event(seq, entry.type, entry.json))
            else:
                self._events.append(Event(seq, "values", with_data(entry.shell, state)))
            size += len(self._events[-1].json)

    def _page(self, after: int, sql: Transaction) -> tuple[list[Group], int, tuple[int, bool]]:
        """The next groups that matter, the number read up to, and where the journal ends."""
        if (end := ends_of([self._run], sql).get(self._run)) is None:
            raise NotFoundError(f"Run {self._run!r} was removed while it was being read.")
        last, has_ended = end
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
