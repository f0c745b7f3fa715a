"""The bounded queue of parts between a run and its one reader. A slow reader slows the run.

It is not anyio's memory channel, which can lose an item when asyncio cancels a read, and has no
way to add the few parts that must not wait, such as a `discard` from a cancelled task.

So waiting and adding are separate calls. A writer that can wait awaits `room`, which reserves a
place, and then calls `put`. One that cannot wait calls only `put`, and may pass the capacity.
"""

import sys
from collections import deque
from collections.abc import Sized
from typing import Any, Protocol

from msgspec.structs import force_setattr, replace

from stepstream.concurrency.loops import Loop, LoopEvent
from stepstream.concurrency.workers import Wakeup

# How often a writer yields to the reader before it joins the queue. Once is not enough, because
# trio runs the tasks of one turn of its loop in any order.
_TWICE = range(2)


class PartSink(Protocol):
    """Where a run's parts go. A writer that finds it full awaits `room` before it calls `put`.

    Attributes:
        capacity: How many parts it holds before writers have to wait. Hot paths test
            `len(parts) >= capacity` in place of `is_full`, to save a call.
    """

    @property
    def parts(self) -> Sized:
        """The parts that it holds. Only their number is read."""

    @property
    def is_full(self) -> bool:
        """Whether a writer that can wait should await `room` before it calls `put`."""

    capacity: int

    def put(self, part: Any) -> None:
        """Take a part at once, even if the sink is full.

        Args:
            part: The part, which nobody else holds yet.
        """

    async def room(self) -> None:
        """Wait for a free place. The caller then calls `put`, or else `admit`, without awaiting."""

    def admit(self) -> None:
        """Offer each free place to a writer that is waiting in `room`."""


class _Waiter(Protocol):
    """A writer that waits for a place. `set` wakes it."""

    def set(self) -> None: ...


class _OnlyWriter:
    """A buffer's only writer, waiting in another thread.

    No other writer can take its place, so the reservation that `admit` makes is undone at once.
    """

    __slots__ = ("_buffer", "_wakeup")

    def __init__(self, buffer: "PartBuffer", wakeup: Wakeup) -> None:
        self._buffer, self._wakeup = buffer, wakeup

    def set(self) -> None:
        self._buffer.capacity += 1  # an async writer does this in `room`
        self._wakeup.set()


class PartBuffer:
    """A queue of up to `size` parts for one reader. Waiting writers are served in order."""

    __slots__ = (
        "_loop",
        "_reader",
        "_seq",
        "capacity",
        "is_ended",
        "is_pressed",
        "parts",
        "writers",
    )

    def __init__(self, loop: Loop, size: int) -> None:
        self._loop = loop
        self._reader: LoopEvent | None = None
        self._seq = 0
        self.parts: deque[Any] = deque()
        self.writers: deque[_Waiter] = deque()
        self.capacity = size
        """`size`, less the places reserved for writers that were woken and have yet to run."""
        self.is_ended = False
        self.is_pressed = False
        """Whether a writer has just yielded to the reader, which can then yield back, not sleep."""

    @property
    def is_full(self) -> bool:
        return len(self.parts) >= self.capacity

    def put(self, part: Any) -> None:
        """Add a part that nobody else holds yet, and give it its `seq`. Never waits."""
        force_setattr(part, "seq", self._seq)
        self._seq += 1
        self.parts.append(part)
        if self._reader is not None:
            self._wake_reader()

    async def room(self) -> None:
        """Wait for a free place.

        The caller must then `put` a part without awaiting anything first. If it has none to put
        after all, it must call `admit`, to pass the place on.
        """
        # A reader that keeps up has been woken already. Letting it run is cheaper than queueing,
        # and halves the turns of the event loop that a full buffer costs.
        for _ in _TWICE:
            if self.writers:
                break
            self.is_pressed = True
            try:
                await self._loop.checkpoint()
            finally:
                self.is_pressed = False
            if not self.writers and len(self.parts) < self.capacity:
                return
        turn = self._loop.event()
        self.writers.append(turn)
        self.admit()
        try:
            await turn.wait()
        except BaseException:
            if turn.is_set():
                self.capacity += 1
                self.admit()
            else:
                self.writers.remove(turn)
            raise
        self.capacity += 1

    def wake_when_room(self, wakeup: Wakeup) -> None:
        """Set `wakeup` once there is a free place, for a buffer's only writer in another thread."""
        self.writers.append(_OnlyWriter(self, wakeup))
        self.admit()

    def admit(self) -> None:
        """Reserve each free place for a waiting writer, and wake that writer."""
        while self.writers and len(self.parts) < self.capacity:
            self.capacity -= 1
            self.writers.popleft().set()

    async def readable(self) -> bool:
        """Wait for a part, and say whether there is one. Cancelling this loses nothing."""
        while not self.parts and not self.is_ended:
            if self.writers:
                self.admit()
            if self._reader is None:
                self._reader = self._loop.event()
            await self._reader.wait()
        return bool(self.parts)

    def lift_limit(self) -> None:
        """From now on, let no writer wait. The parts are kept for the reader."""
        self.capacity = sys.maxsize
        self.admit()

    def abandon(self) -> None:
        """Note that the reader has left. From now on no writer waits, and every part is dropped."""
        self.parts = deque(maxlen=0)
        self.lift_limit()

    def end(self) -> None:
        """Tell the reader that there will be no more parts."""
        self.is_ended = True
        if self._reader is not None:
            self._wake_reader()

    def _wake_reader(self) -> None:
        reader, self._reader = self._reader, None
        assert reader is not None
        reader.set()


class Tee:
    """The sink of a graph that a node streams, whose parts have two readers.

    The node reads `modes` from `buffer`, with the first `depth` items cut from each namespace, and
    gets the parts of deeper graphs only if `subgraphs`. The stream of the node's own run, `outer`,
    gets `outer_modes` with whole namespaces.
    """

    parts = ()
    capacity = 0  # so that it always looks full, and writers call `room`

    def __init__(
        self,
        buffer: PartBuffer,
        modes: frozenset[str],
        depth: int,
        subgraphs: bool,
        outer: PartSink | None,
        outer_modes: frozenset[str],
    ) -> None:
        self.buffer, self._modes, self._depth, self._subgraphs = buffer, modes, depth, subgraphs
        self._outer, self._outer_modes = outer, outer_modes

    def put(self, part: Any) -> None:
        namespace = part.namespace[self._depth :]
        if part.type in self._modes and (self._subgraphs or not namespace):
            self.buffer.put(replace(part, namespace=namespace))
        if self._outer is not None and part.type in self._outer_modes:
            self._outer.put(part)
        self.admit()  # a place that was held for this part may have gone unused

    async def room(self) -> None:
        """Wait until both sinks have a free place at the same moment."""
        sinks: list[PartSink] = [self.buffer]
        if self._outer is not None:
            sinks.append(self._outer)
        reserved: PartSink | None = None
        while True:
            full = [sink for sink in sinks if sink is not reserved and sink.is_full]
            if not full:
                return
            if reserved is not None:
                reserved.admit()  # give up our place in one sink while we wait for the other
            reserved = full[0]
            await reserved.room()

    def admit(self) -> None:
        self.buffer.admit()
        if self._outer is not None:
            self._outer.admit()

    @property
    def is_full(self) -> bool:
        return self.buffer.is_full or (self._outer is not None and self._outer.is_full)
