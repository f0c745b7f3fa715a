"""Expiring many idle threads of a SQLite store."""

import sqlite3
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import psutil

from benchmarks import units
from benchmarks.workload import Trial, Workload, expect, timed


async def seconds_to_expire(trial: Trial) -> float:
    return (await _expire(trial))[0]


async def memory_to_expire(trial: Trial) -> float:
    return (await _expire(trial))[1]


async def _expire(trial: Trial) -> tuple[float, int]:
    """The seconds that it takes, and the most that the resident set grows by meanwhile."""
    path = trial.folder / "idle.db"
    async with trial.graphs.open_store(str(path)) as store:
        await trial.graphs.counter(1, store).invoke({"count": 0}, thread="new")
    _add_idle_copies(path, trial.size)
    process = psutil.Process()
    async with trial.graphs.open_store(str(path)) as store:
        await store.info("new")
        before = peak = process.memory_info().rss

        def note_memory(_: list[str]) -> None:
            nonlocal peak
            peak = max(peak, process.memory_info().rss)

        idle = timedelta(days=1)
        seconds, count = await timed(lambda: store.expire(idle, on_progress=note_memory))
        note_memory([])
        expect((count, len(await store.threads())), (trial.size, 1))
    return seconds, peak - before


def _add_idle_copies(path: Path, count: int) -> None:
    """Copy the store's one thread in SQL, since running each would take minutes."""
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
    name = "printf('%022x', i)"
    changes = {"thread": name, "origin": name, "created": "i", "updated": "i", "seq": "NULL"}
    with closing(sqlite3.connect(path)) as database, database:
        for table in ("stepstream_threads", "stepstream_log"):
            columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            values = ", ".join(changes.get(column, column) for column in columns)
            database.execute(f"INSERT INTO {table} {numbers} SELECT {values} FROM n, {table}")


EXPIRY = Workload(
    "expiry",
    "threads a second, of {size} idle ones expired from SQLite, with the pauses for other writers",
    seconds_to_expire,
    size=10_000,
    show=units.rate,
    repeat=False,
)
MEMORY = replace(
    EXPIRY,
    name="expiry-memory",
    title="most memory added while {size} idle threads are expired from SQLite",
    measure=memory_to_expire,
    per=EXPIRY.size,
    show=units.size,
)
MEMORY_AT_SCALE = replace(
    MEMORY, name="expiry-memory-x10", size=100_000, per=100_000, baseline=MEMORY
)

WORKLOADS = [EXPIRY, MEMORY, MEMORY_AT_SCALE]
