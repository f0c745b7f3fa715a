"""The graphs that the conformance tests run, and ways to look at what they left in a store."""

import operator
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, NamedTuple

import anyio
from msgspec import Struct

from stepstream import END, START, CompiledGraph, Result, Resume, Runtime, Send, StateGraph
from stepstream.checkpoint import Record, Store

TIMEOUT_SECONDS = 60.0
"""How many seconds a test waits for something that must happen."""


class Pair(NamedTuple):
    """Two stores, of which one is under test."""

    source: Store
    target: Store


class Notes(Struct):
    """The state of the graphs here."""

    notes: Annotated[list[str], operator.add] = []
    left: int = 0


class Gate:
    """As a run's context, holds the counter's first step until it is opened."""

    def __init__(self) -> None:
        self.reached, self.opened = anyio.Event(), anyio.Event()


def counter(store: Store) -> CompiledGraph[Notes]:
    """Counts `left` down to 0, with a step and a note for each number."""

    async def count(state: Notes, rt: Runtime) -> dict[str, Any]:
        if rt.context is not None:
            rt.context.reached.set()
            await rt.context.opened.wait()
        return {"notes": [str(state.left)], "left": state.left - 1}

    def onward(state: Notes) -> str:
        return "count" if state.left else END

    graph = StateGraph(Notes)
    graph.add_node("count", count)
    graph.add_conditional_edges(START, onward, ["count", END])
    graph.add_conditional_edges("count", onward, ["count", END])
    return graph.compile(store=store)


async def write(store: Store, thread: str, *notes: str) -> None:
    """Add one checkpoint to the thread for each of `notes`."""
    app = counter(store)
    for note in notes:
        await app.invoke({"notes": [note]}, thread=thread)


async def notes_of(store: Store, thread: str) -> list[str]:
    """The notes in a thread's latest state."""
    return (await counter(store).get_state(thread)).state.notes


@asynccontextmanager
async def running(store: Store, thread: str) -> AsyncIterator[None]:
    """Keeps a run inside its node until the block ends. The run then adds the note "1"."""
    gate = Gate()
    async with counter(store).stream({"left": 1}, thread=thread, context=gate) as parts:
        with anyio.fail_after(TIMEOUT_SECONDS):
            await gate.reached.wait()
        yield
        gate.opened.set()
        async for _ in parts:
            pass


def approval(store: Store, ran: list[str]) -> CompiledGraph[Notes]:
    """A fan-out, then a subgraph that pays once and asks. Each piece of work is added to `ran`."""

    def did(work: str) -> str:
        ran.append(work)
        return work

    async def fetch(name: str) -> dict[str, Any]:
        return {"notes": [did(name)]}

    async def ask(state: Notes, rt: Runtime) -> dict[str, Any]:
        return {"notes": [await rt.once("pay", did, "pay"), await rt.interrupt("ok?")]}

    async def file(state: Notes) -> dict[str, Any]:
        return {"notes": [did("file")]}

    inner = StateGraph(Notes)
    inner.add_node("ask", ask)
    inner.add_node("file", file)
    inner.add_edge(START, "ask")
    inner.add_edge("ask", "file")
    graph = StateGraph(Notes)
    graph.add_node("fetch", fetch)
    graph.add_node("review", inner.compile())
    graph.add_conditional_edges(START, lambda _: [Send("fetch", n) for n in "ab"], ["fetch"])
    graph.add_edge("fetch", "review")
    return graph.compile(store=store)


async def finish(app: CompiledGraph[Notes], thread: str) -> Result[Notes]:
    """Take a thread to its end, from wherever it stands, and answer "yes" to each question."""
    result = await app.get_state(thread)
    while result.status != "completed":
        answers = {interrupt.id: "yes" for interrupt in result.interrupts}
        onward: Any = {} if result.status == "new" else Resume(answers) if answers else None
        result = await app.invoke(onward, thread=thread)
    return result


async def records_of(store: Store, thread: str | None = None) -> list[Record]:
    """The store's feed, or one thread's part of it."""
    return [c.record async for c in store.changes() if thread in (None, c.record.thread)]


async def contents(store: Store) -> dict[str, Any]:
    """All that a user can learn of each thread, which a replica must match."""
    app = counter(store)
    return {
        info.thread: (
            info.status,
            info.metadata,
            [
                (at.checkpoint_id, at.parent_id, at.state, at.next)
                async for at in app.history(info.thread)
            ],
        )
        async for info in store.threads()
    }
