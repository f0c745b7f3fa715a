"""The least that some rows could cost: the work that a promise needs, with no engine around it."""

import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib import import_module
from itertools import chain, repeat
from operator import attrgetter
from queue import SimpleQueue
from typing import Any

from benchmarks.wide.everyday import RUNS, conversation
from benchmarks.wide.outside import bare_runs, bare_state, bare_steps, http_health
from benchmarks.workload import Trial, Workload, expect, timed
from benchmarks.workloads.stored import STEP_SECONDS, STEPS_PER_RUN

BUFFER = 16
BODY = bytes(64)
FORKS = 10


@contextmanager
def _helper(serve: Callable[[SimpleQueue[Any]], None]) -> Iterator[SimpleQueue[Any]]:
    """A thread that serves a queue until it gets None."""
    jobs: SimpleQueue[Any] = SimpleQueue()
    (thread := threading.Thread(target=serve, args=[jobs])).start()
    try:
        yield jobs
    finally:
        jobs.put(None)
        thread.join()


def _grow_wal(database: sqlite3.Connection) -> None:
    """A store grows its WAL ahead of its commits, as a sync that lengthens a file is slower."""
    database.executescript(
        "CREATE TABLE filler AS SELECT zeroblob(4200000); PRAGMA wal_checkpoint(RESTART)"
    )


@contextmanager
def _committer(trial: Trial, rows: int) -> Iterator[SimpleQueue[Any]]:
    """Inserts a row for each job that is waiting, commits, and calls the first with them all."""

    def serve(jobs: SimpleQueue[Any]) -> None:
        while first := jobs.get():
            group = [first, *(jobs.get() for _ in range(jobs.qsize()))]
            values = ",".join(["(?)"] * len(group))
            database.execute(f"INSERT INTO log VALUES {values}", [BODY] * len(group))
            first[0](group)

    path = trial.folder / "bare.db"
    with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as database:
        database.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL;CREATE TABLE log (body BLOB)"
        )
        _grow_wal(database)
        with _helper(serve) as jobs:
            yield jobs
        expect(database.execute("SELECT count(*) FROM log").fetchone(), (rows,))


async def sqlite_commit(trial: Trial) -> float:
    done: SimpleQueue[Any] = SimpleQueue()
    with _committer(trial, trial.size) as jobs:
        start = time.perf_counter()
        for _ in range(trial.size):
            jobs.put([done.put])
            done.get()
        return time.perf_counter() - start


async def many_runs(trial: Trial) -> float:
    def wake(group: list[Any]) -> None:
        for _, stored in group:
            stored.set()

    async def commit() -> None:
        jobs.put([lambda group: loop.post(partial(wake, group)), stored := loop.event()])
        await stored.wait()

    async def run(_: int) -> None:
        await commit()
        for _ in range(STEPS_PER_RUN):
            await trial.loop.sleep(STEP_SECONDS)
            await commit()

    loop = import_module("stepstream.concurrency.loops").current_loop()
    with _committer(trial, trial.size * (STEPS_PER_RUN + 1)) as jobs:
        seconds, _ = await timed(lambda: trial.loop.map(run, range(trial.size)))
    return seconds


async def postgres_commit(trial: Trial) -> float:
    import psycopg

    with psycopg.connect(trial.database or "", autocommit=True, prepare_threshold=0) as database:
        database.execute("DROP TABLE IF EXISTS log")
        database.execute("CREATE TABLE log (body bytea)")
        start = time.perf_counter()
        for _ in range(trial.size):
            database.execute("INSERT INTO log VALUES (%s)", [BODY])
        seconds = time.perf_counter() - start
        expect(database.execute("SELECT count(*) FROM log").fetchone(), (trial.size,))
    return seconds


async def sqlite_fork(trial: Trial) -> float:
    with closing(sqlite3.connect(trial.folder / "bare.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        _grow_wal(database)
        return _copy_rows(database, trial.size)


async def postgres_fork(trial: Trial) -> float:
    import psycopg

    with psycopg.connect(trial.database or "", autocommit=True) as database:
        database.execute("DROP TABLE IF EXISTS log")
        return _copy_rows(database, trial.size)


def _copy_rows(database: Any, rows: int) -> float:
    """The best time to copy and commit one thread's rows, in a log that has one index."""
    database.execute(
        "CREATE TABLE log (origin int, position int, body text, UNIQUE (origin, position))"
    )
    values = ",".join(f"(0, {position}, '{position:0200}')" for position in range(rows))
    database.execute(f"INSERT INTO log VALUES {values}")
    times = []
    for copy in range(1, FORKS + 1):
        start = time.perf_counter()
        database.execute(f"INSERT INTO log SELECT {copy}, position, body FROM log WHERE origin = 0")
        times.append(time.perf_counter() - start)
    expect(database.execute("SELECT count(*) FROM log").fetchone(), (rows * (FORKS + 1),))
    return min(times)


def _copy_dicts(dicts: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Shallow copies, after one look at the type of each value."""
    kinds = set(map(type, chain.from_iterable(map(dict.values, dicts))))
    expect(str in kinds, True)
    return list(map(dict.copy, dicts))


def _copy_messages(messages: list[Any]) -> list[Any]:
    """The same for pydantic models, with no call in Python for each."""
    copies = list(map(object.__new__, map(type, messages)))
    for name in import_module("pydantic").BaseModel.__slots__:
        parts = list(map(attrgetter(name), messages))
        parts = _copy_dicts(parts) if name == "__dict__" else parts
        deque(map(object.__setattr__, copies, repeat(name), parts), maxlen=0)
    return copies


async def copies(trial: Trial, make: Callable[[int], Any], copy: Callable[[Any], Any]) -> float:
    async def take_in() -> list[Any]:
        for _ in range(RUNS - 1):
            copy(items)
        return copy(items)

    items = make(trial.size)
    seconds, copied = await timed(take_in)
    expect(copied, items)
    return seconds / RUNS


async def hand_over(trial: Trial) -> float:
    def read(batches: SimpleQueue[Any]) -> None:
        while batch := batches.get():
            taken.extend(batch)
            room.put(None)

    taken: list[int] = []
    room: SimpleQueue[None] = SimpleQueue()
    with _helper(read) as batches:
        start = time.perf_counter()
        for first in range(0, trial.size, BUFFER):
            batches.put(range(first, min(first + BUFFER, trial.size)))
            room.get()
        seconds = time.perf_counter() - start
    expect(taken, list(range(trial.size)))
    return seconds


async def request(trial: Trial) -> float:
    return await http_health(import_module("benchmarks.wide.libraries.stepstream"), trial)


_floor = partial(Workload, contenders=("stepstream",))
_dicts = partial(
    copies,
    make=lambda size: [{"role": "user", "content": f"{n:0200}"} for n in range(size)],
    copy=_copy_dicts,
)
_models = partial(copies, make=conversation, copy=_copy_messages)

WORKLOADS = [
    _floor("floor-sqlite", "a one-row commit by sqlite3, in another thread", sqlite_commit, 1_000),
    Workload("floor-many-runs", "`many-runs` as bare tasks and rows", many_runs, 250, 250),
    _floor(
        "floor-postgres", "a one-row commit by psycopg", postgres_commit, 1_000, store="postgres"
    ),
    _floor("floor-fork-sqlite", "copying {size} rows by sqlite3", sqlite_fork, 200, 200),
    _floor("floor-fork-postgres", "the same by psycopg", postgres_fork, 200, 200, store="postgres"),
    _floor(
        "floor-dicts", "a look at {size} dicts' values, and a shallow copy", _dicts, 10_000, 10_000
    ),
    _floor("floor-langchain", "the same for {size} LangChain messages", _models, 1_000, 1_000),
    _floor("floor-threads", f"an item passed to a thread, {BUFFER} at a time", hand_over, 100_000),
    _floor("floor-request", "a request to `/health`", request, 1_000),
    _floor("floor-http-state", "a bare Starlette route that gives one row", bare_state, 1_000),
    _floor("floor-http-runs", "a bare route with two one-row commits and an event", bare_runs, 150),
    _floor("floor-http-steps", "a one-row commit and an event, in a bare route", bare_steps, 500),
]
