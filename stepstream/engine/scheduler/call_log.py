"""What an attempt keeps about the subgraphs below it."""

from collections.abc import Container, Iterable
from itertools import count
from typing import TYPE_CHECKING

from stepstream.engine.scheduler.frame import Blame

if TYPE_CHECKING:
    from stepstream.checkpoint.format.bodies import Stamp
    from stepstream.checkpoint.format.codec import Packer
    from stepstream.checkpoint.format.diff import Differ
    from stepstream.engine.durable.call_matching import CallMatcher
    from stepstream.engine.durable.failed_calls import FailedCall


class PastCalls:
    """The calls that the attempts of one task have made in order. See `durable.past_calls`."""

    __slots__ = ("stamps", "with_effects")

    def __init__(self) -> None:
        self.stamps: dict[int, Stamp] = {}
        """The latest stamp of each call, by its number."""
        self.with_effects: set[int] = set()
        """The calls in which `rt.once` has stored a result, at any depth."""


class CallLog:
    """The graphs that one attempt has called, each of which goes by a number from 1."""

    __slots__ = ("_last_new", "blame", "differs", "failures", "matcher", "past", "taken")

    def __init__(self, taken: Iterable[int] = ()) -> None:
        self.taken = set(taken)
        """The numbers that it has used."""
        self.blame: Blame = {}
        """Where the exceptions of its subgraphs came from."""
        self.matcher: CallMatcher | None = None
        """What matches its calls with those of the task's earlier attempts, once that is needed."""
        self.past: PastCalls | None = None
        """What it knows of those attempts' calls beyond their progress, once that is needed."""
        self.differs: dict[Packer, Differ] = {}
        """What describes its subgraphs' first states in terms of its own graph's state."""
        self.failures: list[FailedCall] = []
        """The calls that have raised or were cancelled, if the run has a store."""
        self._last_new = 0

    def take(self, number: int | None, earlier: Container[int]) -> int:
        """Mark `number` as used, or else the lowest that no call has, here or in `earlier`."""
        if number is None:
            reserved = self.past.stamps if self.past else ()
            following = count(self._last_new + 1)
            unused = (
                n for n in following if not (n in self.taken or n in earlier or n in reserved)
            )
            number = self._last_new = next(unused)
        self.taken.add(number)
        return number
