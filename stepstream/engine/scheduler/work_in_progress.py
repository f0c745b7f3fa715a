"""Keeps track of what a node has under way that should not be cut off halfway.

A question unwinds its node, and with that `asyncio.gather` or a task group drops whatever else the
node was doing. A tool that was in the middle of a payment would be run again after the answer. So
whoever asks first waits for that other work to end, or to come to a question of its own, just as
the tasks of a step do.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

from stepstream.concurrency.loops import Loop, LoopEvent
from stepstream.modes.buffer import PartBuffer

WorkKind = Literal["once", "invoke", "stream"]
"""A call of `rt.once`, or a graph that the node has called in one of these ways."""

_enclosing: ContextVar[tuple[object, ...]] = ContextVar("stepstream_work", default=())
"""A token for each piece of work that the running code is part of."""


class WorkInProgress:
    """That of one attempt. Work may begin and end in any thread. Waiting is done on `loop`."""

    __slots__ = ("_changed", "_loop", "_tokens")

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._tokens: dict[WorkKind, dict[object, PartBuffer | None]] = defaultdict(dict)
        self._changed: LoopEvent | None = None

    @contextmanager
    def doing(self, kind: WorkKind, buffer: PartBuffer | None = None) -> Iterator[None]:
        """A block that is one piece of work. A stream has the `buffer` that the node reads."""
        token, outer = object(), _enclosing.get()
        self._tokens[kind][token] = buffer
        _enclosing.set((*outer, token))
        try:
            yield
        finally:
            _enclosing.set(outer)
            self._remove(kind, token)

    def has(self, kinds: Collection[WorkKind]) -> bool:
        return any(map(self._tokens.get, kinds))

    def step_aside(self) -> None:
        """The calling code has come to a question, so nobody is to wait for the work it is in."""
        for kind in list(self._tokens):
            for token in _enclosing.get():
                self._remove(kind, token)

    async def wait(self, kinds: Collection[WorkKind]) -> None:
        """Wait until no work of these kinds is left."""
        if "stream" in kinds:
            for buffer in filter(None, list(self._tokens["stream"].values())):
                buffer.lift_limit()  # its reader may be the very task that waits here
        while True:
            # The event comes first, so that work which ends in a thread just now is not missed.
            changed = self._changed = self._changed or self._loop.event()
            if not self.has(kinds):
                return
            await changed.wait()

    def _remove(self, kind: WorkKind, token: object) -> None:
        tokens = self._tokens[kind]
        if token in tokens:
            tokens.pop(token, None)
            if not tokens and self._changed is not None:
                self._loop.post(self._wake)

    def _wake(self) -> None:
        changed, self._changed = self._changed, None
        if changed is not None:
            changed.set()
