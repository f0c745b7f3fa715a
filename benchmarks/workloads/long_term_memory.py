"""Memory across threads, in a SQLite file that already has 100,000 items in one namespace."""

import random
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from benchmarks.contenders import OURS
from benchmarks.workload import Trial, Workload, expect, timed

NAMESPACE = ("notes", "team")
PUTS, GETS, SEARCHES = 200, 2_000, 10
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


@asynccontextmanager
async def _filled(trial: Trial) -> AsyncIterator[tuple[Any, list[str]]]:
    """The contender's memory, and its keys. Filling it is not timed."""
    chance = random.Random(0)
    keys = [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(trial.size + PUTS)]
    items = [(key, note(number, trial.size)) for number, key in enumerate(keys[: trial.size])]
    async with trial.graphs.open_memory(
        str(trial.folder / "memory.db"), NAMESPACE, items
    ) as memory:
        del items
        yield memory, keys


async def put(trial: Trial) -> float:
    async def put_each() -> None:
        for key in new:
            await memory.put(NAMESPACE, key, value)

    async with _filled(trial) as (memory, keys):
        new, value = keys[trial.size :], note(-1, trial.size)
        seconds, _ = await timed(put_each)
        expect([await memory.get(NAMESPACE, key) for key in new], [value] * PUTS)
    return seconds / PUTS


async def get(trial: Trial) -> float:
    async def get_each() -> list[Any]:
        return [await memory.get(NAMESPACE, keys[number]) for number in numbers]

    numbers = random.Random(1).choices(range(trial.size), k=GETS)
    async with _filled(trial) as (memory, keys):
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
    async with _filled(trial) as (memory, _):
        seconds, found = await timed(search_each)
    right = [[one] * count for one, count in zip(wanted, counts, strict=True)]
    expect([[value[field] for value in values] for values in found], right)
    return seconds / SEARCHES


async def search_range(trial: Trial) -> float:
    async def search_each() -> list[list[Any]]:
        where = {"number": {"$gte": numbers[0]}}
        return [await memory.search(NAMESPACE, where, LIMIT) for _ in range(SEARCHES)]

    numbers = list(range(trial.size)[-LIMIT:])
    async with _filled(trial) as (memory, _):
        seconds, found = await timed(search_each)
    expect([sorted(value["number"] for value in each) for each in found], [numbers] * SEARCHES)
    return seconds / SEARCHES


_row = partial(Workload, size=ITEMS, per=ITEMS, contenders=(*OURS, "langgraph"), repeat=False)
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
]
