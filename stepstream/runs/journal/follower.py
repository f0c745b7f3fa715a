"""Reads a run's journal from any point, and goes on with the run."""

from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Self

from msgspec import json

from stepstream import Store, to_json
from stepstream.checkpoint import Transaction
from stepstream.concurrency import LARGE_BYTES, current_loop, off_loop_if
from stepstream.runs.errors import NotFoundError
from stepstream.runs.fairness import heavy_reads
from stepstream.runs.journal.entries import (
    ROOT,
    AtCheckpoint,
    Changed,
    Event,
    Reserved,
    Settled,
    ValuesReader,
    Whole,
    decode_entries,
    parsed_size,
    size_of,
    with_data,
)
from stepstream.runs.journal.notifier import Notifier, PartGroup, ends_of
from stepstream.runs.tables import PARTS_BODY

_GROUPS_PER_PAGE = 256
_BYTES_PER_PAGE = 1024 * 1024
_NOT_PARTS = (Settled, Reserved)


class Follower:
    """Gives a run's parts, as many at a time as there are, and stops when the run has ended.

    Get one from `Runs.follow`, and read it with `async for`, which gives lists of `Event`s. It
    holds nothing that needs closing. A cancelled read loses nothing, and a reader that is slow
    holds back neither the run nor other readers. If the run is removed meanwhile, reading raises
    `NotFoundError`.

    Args:
        store: The store that has the journal.
        notifier: Tells this process's readers when a journal has grown.
        run: The run's id.
        after: The `seq` of the last part that is not wanted.
        state_at: Loads the thread's state at a checkpoint, for a `values` part that only names one.
        user: The run's user. Large parts are fetched and rebuilt off the event loop, and only a few
            at a time for each user.
    """

    def __init__(
        self,
        store: Store,
        notifier: Notifier,
        run: str,
        after: int,
        state_at: Callable[[int], Awaitable[Any]],
        user: str | None,
    ) -> None:
        self._store, self._notifier, self._run = store, notifier, run
        self._after = after
        """The `seq` of the last part that the reader has, which may never have been stored."""
        self._state_at, self._user = state_at, user
        self._tail = notifier.tail(run)
        self._values = ValuesReader()
        self._unread: deque[tuple[int, Whole | Changed | AtCheckpoint]] = deque()
        """The parts that were fetched and not yet read, each with its `seq`."""
        self._events: list[Event] = []
        self._number: int | None = None
        """The number of the last group that was fetched or passed over."""
        self.on_size: Callable[[int], None] = lambda _: None
        """Is told about how many bytes this reader holds, the batch that it gives next included."""
        self.relay: Callable[[list[Event]], bool] | None = None
        """Is offered chunks that come while a read is waiting, which goes on waiting if it returns
        True. This saves waking a task for each token. It must not raise."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Event]:
        tail = self._tail
        while not self._events:
            while not self._unread and self._number is not None and self._number >= tail.number:
                if tail.has_ended:
                    raise StopAsyncIteration
                if early := self._early():
                    self._after = early[-1].seq
                    self.on_size(self._values.size + sum([len(event.json) for event in early]))
                    return early
                tail.is_read = True
                if self.relay is not None and tail.is_local:
                    await self._relay_chunks(self.relay)
                else:
                    await self._notifier.change_of(tail)
            if not await self._advance(has_slot=False):
                async with heavy_reads.slot(self._user):
                    await self._advance(has_slot=True)
        events, self._events = self._events, []
        self._after = events[-1].seq
        return events

    def _early(self) -> list[Event]:
        """The unread chunks that follow the stored groups, once all of those have been read."""
        early = self._tail.early
        return early[max(self._after + 1 - early[0].seq, 0) :] if early else []

    async def _relay_chunks(self, relay: Callable[[list[Event]], bool]) -> None:
        """Give `relay` each chunk as it comes, until it declines or something else happens."""
        tail, is_over = self._tail, current_loop().event()

        def on_change() -> None:
            if is_over.is_set():
                return
            if self._number != tail.number:
                self._take_recent()  # which passes over a group whose chunks were all relayed
            is_up_to_date = self._number == tail.number and not self._unread
            early = self._early()
            if is_up_to_date and early and tail.is_local and not tail.has_ended and relay(early):
                self._after = early[-1].seq
                tail.is_read = tail.is_awaited = True
            else:
                is_over.set()

        tail.watchers.append(on_change)
        tail.is_awaited = True
        try:
            await is_over.wait()
        finally:
            is_over.set()  # a call may be due already
            tail.watchers.remove(on_change)

    async def _advance(self, has_slot: bool) -> bool:
        """Turn the next parts into events: only a page of them, as each state may be large.

        Without a slot, it returns False when it comes to something heavy.
        """
        if not self._unread and not self._take_recent() and not await self._fetch(has_slot):
            return False
        size = 0
        while self._unread and size <= _BYTES_PER_PAGE:
            seq, entry = self._unread[0]
            if isinstance(entry, Whole):
                kind, text = entry.type, entry.json
            elif has_slot or not self._is_heavy(entry):
                kind, text = "values", await self._rebuild(entry, seq > self._after, has_slot)
            elif self._events:
                break  # these need not wait for it
            else:
                return False
            self._unread.popleft()
            if seq > self._after:
                self._events.append(Event(seq, kind, text))
                size += len(text)
        waiting = sum(size_of(entry) for _, entry in self._unread) if self._unread else 0
        self.on_size(self._values.size + waiting + size)
        return True

    def _is_heavy(self, entry: Changed | AtCheckpoint) -> bool:
        if isinstance(entry, AtCheckpoint):
            return True
        return len(entry.op) > LARGE_BYTES or self._values.size > _BYTES_PER_PAGE

    async def _rebuild(
        self, entry: Changed | AtCheckpoint, is_wanted: bool, is_heavy: bool
    ) -> bytes:
        """Remember the state of a values part, and give the part's JSON if that `is_wanted`."""
        stored = await self._state_at(entry.position) if isinstance(entry, AtCheckpoint) else None

        def work() -> tuple[Any, int, bytes, int | None]:
            if isinstance(entry, Changed):
                source, state = entry.op, self._values.state_of(entry)
            else:
                source = to_json(stored)
                state = json.decode(source)
            text = with_data(entry.shell, state) if is_wanted else b""
            return state, parsed_size(source), text, parsed_size(text) if is_wanted else None

        state, added, text, whole = await off_loop_if(is_heavy, work)
        namespace = entry.namespace if isinstance(entry, Changed) else ROOT
        self._values.remember(namespace, state, added, whole)
        return text

    def _take_recent(self) -> bool:
        """Take the next groups from memory, if they are still there."""
        recent, after = self._tail.recent, self._number or 0
        if not recent or not recent[0].number <= after + 1 <= recent[-1].number:
            return False
        groups = [
            group
            for group in recent
            if group.number > after and (group.upto > self._after + 1 or group.has_values)
        ]
        self._take(groups, recent[-1].number)
        return True

    async def _fetch(self, has_slot: bool) -> bool:
        """Take the next groups from the store. Returns False instead if that needs a slot."""
        page = await self._store.read(partial(self._page, self._number or 0, has_slot))
        if page is not None:
            groups, upto, end = page
            self._take(groups, upto)
            self._tail.advance(*end)
        return page is not None

    def _take(self, groups: list[PartGroup], upto: int) -> None:
        self._number = upto
        for group in groups:
            parts = [entry for entry in group.entries if not isinstance(entry, _NOT_PARTS)]
            self._unread.extend(enumerate(parts, group.seq))

    def _page(
        self, after: int, has_slot: bool, sql: Transaction
    ) -> tuple[list[PartGroup], int, tuple[int, bool]] | None:
        """The next groups that matter, the number read up to, and where the journal ends.

        Without a slot, it gives None if they are large.
        """
        end = ends_of([self._run], sql).get(self._run)
        if end is None:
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
            total += size
            if total > _BYTES_PER_PAGE:
                upto = number
                break
        if total > LARGE_BYTES and not has_slot:
            return None
        rows = sql.run(
            f"SELECT number, seq, upto, has_values, body {wanted} AND number <= ? ORDER BY number",
            *(*parameters, upto),
        )
        groups = []
        for number, first, end, has_values, body in rows:
            entries = decode_entries(PARTS_BODY.decode(sql, body, self._run, number))
            groups.append(PartGroup(number, first, end, bool(has_values), entries))
        return groups, upto, (last, has_ended)
