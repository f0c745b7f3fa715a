"""What the server holds, and whether that levels off."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median

import psutil

from benchmarks import units


@dataclass(frozen=True)
class Gauge:
    name: str
    read: Callable[[psutil.Process], float]
    slack: float  # How far it may rise from the middle third of the soak to the last.
    show: Callable[[float], str] = "{:g}".format

    def has_levelled(self, samples: list[float]) -> bool:
        """The first third is for caches and pools to fill."""
        _, middle, last = thirds(samples)
        return last - middle <= self.slack


def thirds(samples: list[float]) -> list[float]:
    """The median of each third, which a burst of load does not move."""
    count = len(samples)
    return [median(samples[count * n // 3 : count * (n + 1) // 3]) for n in range(3)]


def connections(server: psutil.Process) -> int:
    return sum(each.status != psutil.CONN_LISTEN for each in server.net_connections("tcp"))


GAUGES = (
    Gauge("memory", lambda server: server.memory_info().rss, slack=2e6, show=units.size),
    Gauge("threads", psutil.Process.num_threads, slack=2),
    Gauge("open files", psutil.Process.num_fds, slack=4),
    Gauge("connections", connections, slack=4),
)
