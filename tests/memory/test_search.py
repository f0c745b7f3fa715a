"""Prefixes, filters and paging."""

import datetime as dt
import tracemalloc
from collections import Counter, defaultdict
from decimal import Decimal
from functools import partial

import numpy as np
import pytest
from langchain_core.messages import AIMessage

from stepstream import GraphError, open_store
from tests.runs.kit import together

from .kit import NOTES, Kind, Level, Place, Profile, keys

NAMES = [
    "a",
    "ab",
    "a.b",
    "a/b",
    "a%",
    "a_",
    "A",
    "a\0",
    "a\1",
    "a\1b",
    "a\2",
    "a\x1b0001",
    "\ud800",
]


async def test_a_prefix_never_matches_part_of_a_name(store):
    memory = store.memory
    namespaces = [(name, *rest) for name in NAMES for rest in ((), ("b",))]
    await together(*(partial(memory.put, each, each[0], each) for each in namespaces))
    for name in NAMES:
        found = [(item.namespace, item.key, item.value) async for item in memory.search([name])]
        assert found == [(each, name, each) for each in [(name,), (name, "b")]]
        assert await memory.namespaces((name,)) == [(name,), (name, "b")]
    listed = await memory.namespaces()
    assert sorted(listed) == sorted(namespaces)
    assert await memory.namespaces(after=listed[3], limit=2) == listed[4:6]
    assert await memory.namespaces(("ab",), after=("a",)) == [("ab",), ("ab", "b")]


VALUES = {
    "int": {"n": 1, "kind": "fact", "tags": ["x"]},
    "float": {"n": 1.0, "kind": "task", "home": {"city": "Oslo", "zip": 1}},
    "true": {"n": True, "note": "fact"},
    "text": {"n": "1", "home.city": "Oslo"},
    "zero": {"n": -0.0, "at": dt.date(2027, 1, 2)},
    "decimal": {"n": Decimal(2), "at": dt.date(2026, 1, 2)},
    "level": {"n": Level.HIGH},
    "numpy": {"n": np.int64(2), "tags": np.arange(3)},
    "null": {"n": None},
    "low": {"deep": {"m": 5}, "m": -2},
    "high": {"m": 2**62},
    "higher": {"m": 2**62 + 1},
    "huge": {"m": 2**80},
    "model": Profile(name="Ada", home=Place("Oslo"), mood="calm", age=36),
    "message": AIMessage("hi"),
    "odd": {"$": 1, 2: 3, "mood": "calm", "count": 7},
    "counter": Counter(count=7),
    "default": defaultdict(list, count=7),
    "bare": "fact",
}
FILTERS = [
    ({"n": 1}, "int float"),
    ({"n": 1.0}, "int float"),
    ({"n": True}, "true"),
    ({"n": "1"}, "text"),
    ({"n": 0}, "zero"),
    ({"n": 2}, "decimal level numpy"),
    ({"n": {"$gt": 0, "$lt": 2}}, "int float"),
    ({"n": {"$gte": 2}}, "decimal level numpy"),
    ({"n": {"$lte": 0}}, "zero"),
    ({"n": {"$in": [0, "1", True]}}, "true text zero"),
    ({"n": {"$in": [0, 2]}}, "zero decimal level numpy"),
    ({"n": {"$in": []}}, ""),
    ({"n": {"$lte": 2}}, "int float zero decimal level numpy"),
    ({"m": {"$lt": -1}}, "low"),
    ({"m": {"$gt": -2.5, "$lte": 2**62}}, "low high"),
    ({"m": {"$gt": 2**62}}, "higher huge"),
    ({"m": 2**62 + 1}, "higher"),
    ({"m": {"$lt": 10**400}}, "low high higher huge"),
    ({"age": {"$gte": 36}}, "model"),
    ({"n": {"$ne": None, "$nin": [1, 2]}}, "true text zero"),
    ({"kind": "fact"}, "int model"),
    ({"kind": Kind.FACT}, "model"),
    ({"kind": "task", "n": 1}, "float"),
    ({"kind": "task", "n": 2}, ""),
    ({"home.city": "Oslo"}, "float text model"),
    ({"home": {"city": "Oslo"}}, "float model"),
    ({"home": {"$eq": {"city": "Oslo"}}}, ""),
    ({"home.zip": 1}, "float"),
    ({"home": Place("Oslo")}, "model"),
    ({"tags": ["x"]}, "int"),
    ({"at": {"$gt": dt.date(2026, 6, 1)}}, "zero"),
    ({"mood": "calm"}, "model odd"),
    ({"count": 7}, "odd counter default"),
    ({"type": "ai", "tool_calls": []}, "message"),
    ({"$eq": "fact"}, "bare"),
    ({"n') OR 1=1 --": "?"}, ""),
]


async def test_a_filter_means_the_same_in_every_store(store):
    for key, value in VALUES.items():
        await store.memory.put(NOTES, key, value)
    found = [(f, " ".join(await keys(store.memory.search(NOTES, where=f)))) for f, _ in FILTERS]
    assert found == FILTERS


async def test_pages_miss_and_repeat_nothing_while_items_change(store):
    memory = store.memory
    puts = [partial(memory.put, ("n", "ab"[n // 100]), f"{n:03}", {"n": n}) for n in range(200)]
    await together(
        *puts, partial(memory.put, ("m",), "x", {}), partial(memory.put, ("o",), "x", {})
    )
    wanted = [f"{n:03}" for n in range(200) if n not in (5, 150)]
    search = partial(memory.search, ("n",), where={"n": {"$nin": [5, 150]}})
    assert await keys(search()) == wanted
    for reverse in (False, True):
        seen, after = [], None
        while page := await search(limit=70, after=after, reverse=reverse):
            seen, after = seen + [item.key for item in page], page[-1].cursor
            for n in (0, 199):
                await puts[n]()
        assert seen == sorted(wanted, reverse=reverse)
    with pytest.raises(GraphError, match="not under this prefix"):
        memory.search(("o",), after=after)


@pytest.mark.slow
async def test_searches_take_flat_memory_when_small_values_lead_to_large_ones(options):
    async with open_store(**options, embed=lambda texts: [[1, len(t)] for t in texts]) as store:
        put = partial(store.memory.put, NOTES, text="x")
        await together(*(partial(put, f"small {n}", {"n": n}) for n in range(200)))
        for n in range(200, 400):
            await put(f"large {n}", {"n": n, "pad": bytes(500_000)})
        tracemalloc.start()
        try:
            numbers = [item.value["n"] async for item in store.memory.search()]
            ranked = await keys(store.memory.search(query="x", where={"n": {"$ne": 200}}, limit=1))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert (sorted(numbers), ranked) == (list(range(400)), ["large 201"])
    assert peak < 30_000_000  # of 100 MB
