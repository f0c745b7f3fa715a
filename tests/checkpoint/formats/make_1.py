"""Made 1.db, and holds the graph and values that it must be read with.

    python -m tests.checkpoint.formats.make_1 NEW_FILE

1.db stands for the stores that users have, so never replace it. A new format gets a new file.
"""

import asyncio
import dataclasses
import datetime as dt
import enum
import operator
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Annotated, Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from msgspec import Struct

from stepstream import START, Codec, Resume, Send, StateGraph, UpdateError, open_store


class Colour(enum.Enum):
    RED = "red"


class Point(NamedTuple):
    x: int
    y: int


class Label(Struct, frozen=True):
    text: str


@dataclasses.dataclass
class Box:
    size: int


class Visit(pydantic.BaseModel, extra="allow"):
    at: dt.datetime
    note: str = ""
    _seen: int = 1


TYPES = [Colour, Point, Label, Box, Visit, Codec(IPv4Address, str, IPv4Address)]
VALUES = [
    *(None, True, -1, 1.5, "text", b"bytes", [1], {"key": 1}),
    *(2**70, "\ud800", (1,), {1}, frozenset({1}), {1: 2}, {"$": 1}, 1 + 2j, range(3)),
    *(bytearray(b"x"), Counter("aab"), OrderedDict(a=1), defaultdict(list, a=[1]), deque([1], 2)),
    *(Decimal("1.10"), Fraction(1, 3), UUID(int=1)),
    *(PosixPath("a/b"), PurePosixPath("a/b"), PureWindowsPath("c:/a")),
    *(dt.date(2026, 1, 2), dt.time(3, 4, tzinfo=dt.UTC), dt.timedelta(1, 2, 3)),
    dt.datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    *(Colour.RED, Point(1, 2), Label("x"), Box(3), IPv4Address("192.0.2.1")),
    Visit(at="2026-01-02T03:04:05+02:00", more=1),
]
ESSAY = "Long enough to bring on a snapshot. " * 250


class State(Struct):
    log: Annotated[list[str], operator.add] = []
    value: Any = None


def edits():
    """Values that, each written over the one before, need every op."""
    row, other = {"id": 1, "text": "the start of a text"}, {"id": 2}
    yield {"rows": [row, other], "tags": {"a", "b", "c", "d"}, "kept": "as it was", "gone": 1}
    grown = {"id": 1, "text": "the start of a text, and more"}
    yield {"rows": [grown, other], "tags": {"a", "b", "c", "e"}, "kept": "as it was"}
    yield {"kept": "as it was", "rows": [grown, other, {"id": 3}]}


def notebook(store):
    """Stores its input."""
    graph = StateGraph(State)
    graph.add_node("rest", lambda state: None)
    graph.add_edge(START, "rest")
    return graph.compile(store=store, types=TYPES)


def errand(store, pay, clash=False):
    """A fan-out, then a subgraph that pays once and asks twice. With `clash`, a merge fails."""

    async def fetch(name):
        return {"log": [name], "value": name} if clash else {"log": [name]}

    async def ask(state, rt):
        receipt = await rt.once("pay", pay)
        return {"log": [receipt, await rt.interrupt("first"), await rt.interrupt("second", [1])]}

    inner = StateGraph(State)
    inner.add_node("prepare", lambda state: {"log": ["prepared"]})
    inner.add_node("ask", ask)
    inner.add_edge(START, "prepare")
    inner.add_edge("prepare", "ask")
    graph = StateGraph(State)
    graph.add_node("fetch", fetch)
    graph.add_node("review", inner.compile())
    graph.add_conditional_edges(START, lambda _: [Send("fetch", n, key=n) for n in "ab"])
    graph.add_edge("fetch", "review")
    return graph.compile(store=store)


async def fill(store):
    app = notebook(store)
    await app.invoke({"value": VALUES}, thread="types", metadata={"user": "ann"})
    for value in edits():
        await app.update_state("ops", {"value": value})
    await app.invoke({"log": [ESSAY]}, thread="snapshot")
    await app.invoke({"log": ["after"]}, thread="snapshot")
    await app.invoke({}, thread="odd \x00\ud800 id")
    await app.invoke({}, thread="deleted")
    await store.delete("deleted")

    with suppress(UpdateError):
        await errand(store, lambda: "paid", clash=True).invoke({}, thread="waiting")
    app = errand(store, lambda: "paid")
    [question] = (await app.invoke(None, thread="waiting")).interrupts
    await app.invoke(Resume({question.id: "yes"}), thread="waiting")

    await store.fork("waiting", to="pruned")
    await app.update_state("pruned", {"value": "updated"})
    await store.prune("pruned")


async def main(path):
    async with open_store(path) as store:
        await fill(store)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
