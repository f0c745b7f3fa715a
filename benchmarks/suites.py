"""Which workloads are run together."""

import fnmatch

from benchmarks import wide
from benchmarks.workload import Workload
from benchmarks.workloads import discover

# The rows that the chart draws, with their labels.
HEADLINE = {
    "loop": "A step of a loop",
    "fan-out": "A task of a fan-out",
    "events": "A custom event",
    "tokens": "A model's token",
    "tiny-run": "A run of one node",
    "stored-loop": "A step stored in SQLite",
    "chat": "A stored chat turn",
    "many-runs": "250 stored runs at once",
    "start-up": "Start-up",
    "parked": "Memory of a waiting run",
    "chat-on-disk": "1,000 chat turns on disk",
}

# Larger sizes of rows in the default suite, which would push it past four minutes.
LONG = ("http-1000-*", "held-replies-x10")


def every_workload() -> dict[str, Workload]:
    return {**discover(), **{workload.name: workload for workload in wide.workloads()}}


def suites() -> dict[str, list[Workload]]:
    found = discover()
    headline = [found.pop(name) for name in HEADLINE]
    long = [found.pop(name) for pattern in LONG for name in fnmatch.filter(found, pattern)]
    floors = [found.pop(name) for name in fnmatch.filter(found, "floor-*")]
    return {
        "default": [*headline, *found.values()],
        "headline": headline,
        "floors": floors,
        "long": long,
        "wide": wide.workloads(),
    }
