"""Work on a thread that is already stored: opening, rewinding and replicating it."""

import sqlite3
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from benchmarks import units
from benchmarks.workload import Trial, Workload, expect, timed

OPENINGS = 20
REWINDS = 50
INSERT_BATCH = 1_000
RECORD_BYTES = 64


async def open_thread(trial: Trial) -> float:
    path = await _write_thread(trial)
    return min([await _read_thread(trial, path) for _ in range(OPENINGS)])


async def rewind(trial: Trial) -> float:
    """Time rewinds to checkpoints all along the thread, whose state is one integer throughout."""

    async def go_back() -> list[int]:
        return [(await app.rewind(trial.thread, to=count + 1)).state.count for count in counts]

    counts = [trial.size * share // REWINDS for share in range(REWINDS)]
    async with trial.graphs.open_store(str(await _write_thread(trial))) as store:
        app = trial.graphs.counter(trial.size, store)
        seconds, reached = await timed(go_back)
    expect(reached, counts)
    return seconds / REWINDS


async def replication(trial: Trial) -> float:
    from stepstream.checkpoint import open_store, replicate

    original, copy = await _write_thread(trial), trial.folder / "copy.db"
    async with open_store(str(original)) as source, open_store(str(copy)) as target:
        seconds, _ = await timed(lambda: replicate(source, target))
    await _read_thread(trial, copy)
    return seconds


async def bare_inserts(trial: Trial) -> float:
    rows = [(trial.thread, position, bytes(RECORD_BYTES)) for position in range(trial.size)]
    with closing(sqlite3.connect(trial.folder / "bare.db")) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;"
            "CREATE TABLE log (thread TEXT, position INT, body BLOB, UNIQUE (thread, position))"
        )
        start = time.perf_counter()
        for first in range(0, len(rows), INSERT_BATCH):
            batch = rows[first : first + INSERT_BATCH]
            with database:
                database.executemany("INSERT INTO log VALUES (?, ?, ?)", batch)
        seconds = time.perf_counter() - start
        expect(database.execute("SELECT count(*) FROM log").fetchone(), (trial.size,))
    return seconds


async def _write_thread(trial: Trial) -> Path:
    """Store a record for each of `size` steps. This is set-up, so it need not wait on commits."""
    path = trial.folder / "thread.db"
    async with trial.graphs.open_store(str(path)) as store:
        app = trial.graphs.counter(trial.size, store)
        await app.invoke({"count": 0}, thread=trial.thread, durability="async")
    return path


async def _read_thread(trial: Trial, path: Path) -> float:
    """Time and check `get_state` on a newly opened store, which has nothing cached."""
    async with trial.graphs.open_store(str(path)) as store:
        app = trial.graphs.counter(trial.size, store)
        seconds, result = await timed(lambda: app.get_state(trial.thread))
    expect((result.status, result.state.count), ("completed", trial.size))
    return seconds


OPEN_SHORT = Workload(
    "open-short-thread",
    "time to read the state of a thread of {size} steps from a newly opened SQLite store",
    open_thread,
    size=1_000,
    per=1_000,
    repeat=False,  # It takes the best of its own openings.
)
OPEN_LONG = replace(
    OPEN_SHORT, name="open-long-thread", size=100_000, per=100_000, baseline=OPEN_SHORT
)
REWIND = Workload(
    "rewind",
    "time to rewind a SQLite thread of {size} steps, to any of them",
    rewind,
    size=5_000,
    per=5_000,
    repeat=False,
)
REWIND_LONG = replace(REWIND, name="rewind-x10", size=50_000, per=50_000, baseline=REWIND)
BARE_INSERTS = Workload(
    "bare-inserts",
    f"rows a second, of {{size}} inserted with sqlite3 alone, {INSERT_BATCH:,} to a commit",
    bare_inserts,
    size=20_000,
    show=units.rate,
)
REPLICATION = Workload(
    "replication",
    "records a second, of {size} small ones copied from SQLite to SQLite",
    replication,
    size=BARE_INSERTS.size,
    show=units.rate,
    baseline=BARE_INSERTS,
)

WORKLOADS = [OPEN_SHORT, OPEN_LONG, REWIND, REWIND_LONG, BARE_INSERTS, REPLICATION]
