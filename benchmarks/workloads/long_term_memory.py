"""Memory across threads, in a SQLite file that already has 100,000 items in one namespace."""

import os
import random
import shutil
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import Any

from benchmarks.contenders import OURS
from benchmarks.workload import Trial, Workload, expect, timed

NAMESPACE = ("notes", "team")
PUTS, GETS, SEARCHES = 1_000, 2_000, 5
LIMIT = 10
ITEMS = 100_000


def note(number: int, size: int) -> dict[str, Any]:
    """One of `size` notes. Few share a topic, and a twentieth of them share a kind."""
    return {
        "text": f"Note {number} says that this user likes oolong tea, and meetings before noon.",
        "kind": f"kind-{number % min(size, 20)}",
        "topic": f"topic-{number % max(size // LIMIT, 1)}",
        "number": number,
    }


def _keys(count: int) -> list[str]:
    chance = random.Random(0)
    return [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(count)]


async def _file(trial: Trial) -> str:
    """A new copy of a store with `size` items. The rows share a process, which fills one once."""
    original = trial.folder.parent.parent / f"memory-{trial.size}.db"
    if not original.exists():
        items = [(key, note(number, trial.size)) for number, key in enumerate(_keys(trial.size))]
        async with trial.graphs.open_memory(str(original), NAMESPACE, items):
            pass
    copy = shutil.copy(original, trial.folder)
    with open(copy, "rb") as file:
        os.fsync(file.fileno())  # or the first commits would pay for writing it
    return str(copy)


@asynccontextmanager
async def _filled(trial: Trial) -> AsyncIterator[Any]:
    async with trial.graphs.open_memory(await _file(trial), NAMESPACE, []) as memory:
        await memory.search(NAMESPACE, {"kind": "none"}, LIMIT)  # connects, and reads the file
        yield memory


async def put(trial: Trial) -> float:
    async def put_each() -> None:
        for key in new:
            await memory.put(NAMESPACE, key, value)

    new, value = _keys(trial.size + PUTS)[trial.size :], note(-1, trial.size)
    async with _filled(trial) as memory:
        seconds, _ = await timed(put_each)
        expect([await memory.get(NAMESPACE, key) for key in new], [value] * PUTS)
    return seconds / PUTS


async def get(trial: Trial) -> float:
    async def get_each() -> list[Any]:
        return [await memory.get(NAMESPACE, keys[number]) for number in numbers]

    keys = _keys(trial.size)
    numbers = random.Random(1).choices(range(trial.size), k=GETS)
    async with _filled(trial) as memory:
        seconds, values = await timed(get_each)
    expect(values, [note(number, trial.size) for number in numbers])
    return seconds / GETS


async def search(field: str, trial: Trial) -> float:
    """Time searches for the notes that have the same `field` as one of the last."""

    async def search_each() -> list[list[Any]]:
        return [await memory.search(NAMESPACE, {field: each}, LIMIT) for each in wanted]

    notes = [note(number, trial.size) for number in range(trial.size)]
    wanted = [each[field] for each in notes[-SEARCHES:]]
    counts = [min(LIMIT, sum(each[field] == one for each in notes)) for one in wanted]
    del notes
    async with _filled(trial) as memory:
        seconds, found = await timed(search_each)
    right = [[one] * count for one, count in zip(wanted, counts, strict=True)]
    expect([[value[field] for value in values] for values in found], right)
    return seconds / SEARCHES


async def search_range(trial: Trial) -> float:
    async def search_each() -> list[list[Any]]:
        where = {"number": {"$gte": numbers[0]}}
        return [await memory.search(NAMESPACE, where, LIMIT) for _ in range(SEARCHES)]

    numbers = list(range(trial.size)[-LIMIT:])
    async with _filled(trial) as memory:
        seconds, found = await timed(search_each)
    expect([sorted(value["number"] for value in each) for each in found], [numbers] * SEARCHES)
    return seconds / SEARCHES


async def bare_scan(trial: Trial) -> float:
    """Time SQLite's visit to each item, in a search's order, with no look at any value."""
    scan = (
        "SELECT max(updated) FROM stepstream_memory INDEXED BY stepstream_memory_in_order "
        "WHERE version > 0"
    )
    with closing(sqlite3.connect(await _file(trial))) as database:
        start = time.perf_counter()
        for _ in range(SEARCHES):
            database.execute(scan).fetchall()
        return (time.perf_counter() - start) / SEARCHES


_row = partial(
    Workload,
    size=ITEMS,
    per=ITEMS,
    contenders=(*OURS, "langgraph"),
    repeat=False,
    group="memory",
    has_sizes=False,
)
WORKLOADS = [
    _row("memory-put", "time to put an item durably, among {size} in SQLite", put),
    _row("memory-get", "time to get an item, among {size} in SQLite", get),
    _row(
        "memory-search",
        "time to find 10 items by a field that a twentieth of {size} share",
        partial(search, "kind"),
    ),
    _row(
        "memory-search-rare",
        "time to find the only 10 items of {size} that have some value in a field",
        partial(search, "topic"),
    ),
    _row(
        "memory-search-range",
        "time to find the only 10 items of {size} whose field is above some number",
        search_range,
    ),
    _row(
        "floor-memory-scan",
        "time for sqlite3 alone to visit each of {size} items",
        bare_scan,
        contenders=OURS[:1],
    ),
]
