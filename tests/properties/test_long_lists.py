"""Long lists are frozen, copied, compared and stored by columns, which must change no result."""

import copy
import gc
import tracemalloc
from dataclasses import is_dataclass
from typing import Any, TypedDict

import msgspec
import pydantic
import pytest
from hypothesis import strategies as st

from stepstream import START, StateGraph, UpdateError, open_store
from tests.properties.harness import exactly, for_all
from tests.properties.values import MUTABLE_MODELS, TYPES, MutableModel, confusable


class Table(TypedDict):
    rows: list[Any]


def graph_of(node, **options):
    return StateGraph(Table).add_node("node", node).add_edge(START, "node").compile(**options)


@st.composite
def long_lists(draw, items=confusable):
    """A few values, many times over: as the same objects, or as copies."""
    few = draw(st.lists(items, min_size=1, max_size=3)) * 10
    return few if draw(st.integers(0, 4)) == 0 else [copy.deepcopy(value) for value in few]


def changeable(value):
    """The lists, dicts, sets and mutable models in `value`, at any depth."""
    if isinstance(value, (list, dict, set, *MUTABLE_MODELS)):
        yield value
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    elif isinstance(value, pydantic.BaseModel) or is_dataclass(value):
        value = vars(value)
    parts = value.values() if isinstance(value, dict) else value
    for part in parts if isinstance(value, list | tuple | dict) else ():
        yield from changeable(part)


@for_all(120, rows=long_lists())
async def test_a_long_list_comes_back_exactly_and_shares_nothing(rows):
    async def look(state):
        seen.append(state["rows"])

    seen, expected = [], exactly(rows)
    async with open_store(":memory:") as store:
        app = graph_of(look, store=store, types=TYPES)
        result = (await app.invoke({"rows": rows}, thread="t")).state["rows"]
        loaded = (await app.get_state("t")).state["rows"]
    assert exactly(result) == exactly(loaded) == exactly(rows) == expected
    assert exactly(copy.deepcopy(seen[0])) == expected
    holders = [set(map(id, changeable(each))) for each in (rows, seen[0], result)]
    assert len(set().union(*holders)) == sum(map(len, holders))


@for_all(120, rows=long_lists(), place=st.integers(0, 1000))
async def test_no_change_in_place_to_a_long_list_goes_unnoticed(rows, place):
    async def meddle(state):
        targets = list(changeable(state["rows"]))
        target = targets[place % len(targets)]
        if isinstance(target, list):
            target.append("new")
        elif isinstance(target, dict):
            target["new"] = "new"
        elif isinstance(target, set):
            target.add("new")
        else:
            target.a = "new"

    with pytest.raises(UpdateError, match="in place"):
        await graph_of(meddle).invoke({"rows": rows})


@pytest.mark.parametrize("cls", MUTABLE_MODELS)
@pytest.mark.parametrize(
    ("old", "new"),
    [(1, True), (0.0, -0.0), ([1], [1.0]), ({1: 0}, {True: 0}), ([], ()), ([[1], []], [[], [1]])],
)
async def test_a_change_to_an_equal_value_is_noticed_among_many_models(cls, old, new):
    async def meddle(state):
        state["rows"][7].a = new

    with pytest.raises(UpdateError, match="in place"):
        await graph_of(meddle).invoke({"rows": [cls(a=copy.deepcopy(old)) for _ in range(20)]})


async def test_a_default_that_is_set_to_itself_is_noticed_among_many_models():
    async def meddle(state):
        state["rows"][7].b = None

    with pytest.raises(UpdateError, match="in place"):
        await graph_of(meddle).invoke({"rows": [MutableModel(a=1) for _ in range(20)]})


class Numbers(pydantic.RootModel[list[int]]):
    pass


class NotedNumbers(Numbers):
    _note: str = "none"


@pytest.mark.parametrize("cls", [Numbers, NotedNumbers])
@pytest.mark.parametrize("count", [1, 20])
async def test_root_models_come_back_exactly(cls, count):
    rows = [cls([number]) for number in range(count)]
    async with open_store(":memory:") as store:
        app = graph_of(lambda state: None, store=store, types=[cls])
        for result in await app.invoke({"rows": rows}, thread="t"), await app.get_state("t"):
            assert list(map(vars, result.state["rows"])) == list(map(vars, rows))


@pytest.mark.parametrize("is_shared", [False, True])
async def test_long_lists_that_hold_themselves_are_refused_at_once(is_shared):
    rows = [[]] * 2000 if is_shared else [[] for _ in range(200)]
    for row in rows[:1] if is_shared else rows:
        row += rows
    with pytest.raises(UpdateError, match="refers to itself"):
        await graph_of(lambda state: None).invoke({"rows": rows})


async def test_the_collector_is_left_alone(monkeypatch):
    calls = []
    for name in ("disable", "enable", "freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: calls.append(name))
    rows = [MutableModel(a=[number]) for number in range(1500)]
    assert (await graph_of(lambda state: None).invoke({"rows": rows})).state["rows"] == rows
    assert calls == []


async def test_a_long_list_with_cycles_is_emitted_without_being_copied_level_by_level():
    async def emit(state, rt):
        await rt.emit(tree)

    tree = {"children": []}
    tree["children"] += ({"parent": tree} for _ in range(20_000))
    tracemalloc.start()
    try:
        [part] = [part async for part in graph_of(emit).stream({}, modes="custom")]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert part.data is tree
    assert peak < 10_000_000
