"""What a workload is, and the instruments that workloads share."""

import gc
import reprlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from benchmarks import units
from benchmarks.contenders import OURS
from benchmarks.loops import Loop

T = TypeVar("T")


@dataclass(frozen=True)
class Trial:
    """What a workload is given to work with."""

    graphs: ModuleType  # The contender's module.
    loop: Loop
    size: int
    store: Any  # The contender's own store, open, if the workload asked for one.
    folder: Path  # Empty, and removed afterwards.
    thread: str  # A thread id, or a prefix for several, that the store has not seen.
    database: str | None = None  # Where `store` is, for opening it again.


@dataclass(frozen=True)
class Workload:
    """`measure` returns the cost of `size` units of work, in seconds or bytes. Lower is better."""

    name: str
    title: str  # May refer to `{size}`.
    measure: Callable[[Trial], Awaitable[float]]
    size: int
    per: int = 1  # The figure reported is the cost of this many units.
    show: Callable[[float], str] = units.duration
    contenders: tuple[str, ...] = OURS
    store: Literal["sqlite", "postgres"] | None = None
    repeat: bool = True  # False when more rounds would tell too little for their time.
    baseline: "Workload | None" = None  # What to compare with, where there are no peers.
    group: str | None = None  # The workloads of a group share a process for each contender.
    has_sizes: bool = True  # Whether its group is reported at a small and a large size.

    @property
    def description(self) -> str:
        return self.title.format(size=f"{self.size:,}")

    def tenfold(self) -> "Workload":
        """Ten times the work for stepstream alone, to show whether the cost per unit grows."""
        return replace(
            self,
            name=f"{self.name}-x10",
            size=self.size * 10,
            contenders=OURS,
            repeat=self.store is None,  # A stored one takes seconds, which evens out the noise.
            baseline=self,
        )


async def timed(work: Callable[[], Awaitable[T]]) -> tuple[float, T]:
    """Return the seconds that `work` took, and its result. The garbage collector stays on."""
    gc.collect()
    start = time.perf_counter()
    result = await work()
    return time.perf_counter() - start, result


def expect(actual: object, expected: object) -> None:
    """Fail the trial on a wrong output. Unlike `assert`, this survives `python -O`."""
    if actual != expected:
        raise AssertionError(f"expected {reprlib.repr(expected)}, got {reprlib.repr(actual)}")
