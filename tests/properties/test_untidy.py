"""Nodes that clean up after nothing, in runs that are killed at any record and then resumed.

Such a node calls graphs in turn, in tasks and in threads, in another order each time. It catches
their errors, leaves some running, times out, and changes values through C code. Whatever it does,
each call gets its own result, and every prefix of the log is a thread that loads and goes on.
"""

import contextvars
import heapq
import operator
import random
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, TypedDict

import anyio
import pytest
from hypothesis import strategies as st

from stepstream import START, Resume, Retry, StateGraph, StepstreamError, UpdateError, open_store
from stepstream.engine.scheduler.signals import Suspended

from .harness import for_all

pytestmark = pytest.mark.slow


@dataclass(frozen=True)
class Call:
    graph: str
    topic: str
    way: str
    """"awaited", "task" or "thread", or "left" for a task that the node does not wait for."""
    turns: int
    ending: str

    @property
    def result(self):
        if self.way == "left":
            return None
        said = f"{self.graph} on {self.topic}"
        return {"returns": said, "fails": "failed", "asks": f"{said}: yes to {said}"}[self.ending]


@dataclass(frozen=True)
class Node:
    calls: list[Call]
    mishap: str | None
    """What happens on its first attempt, after its calls."""


def calls(ways, endings):
    choices = [("poet", "critic"), ("tides", "moons"), ways, range(4), endings]
    return st.builds(Call, *map(st.sampled_from, choices))


awaited_calls = calls(["awaited", "task", "thread"], ["returns", "returns", "fails", "asks"])
nodes = st.builds(
    Node,
    st.lists(
        awaited_calls | awaited_calls | calls(["left"], ["returns", "fails"]),
        max_size=4,
        unique_by=lambda call: (call.graph, call.topic),
    ),
    st.sampled_from([None, None, "fails", "times out", "uses heapq"]),
)


class Work(TypedDict, total=False):
    topic: str
    turns: int
    ending: str
    said: str


class State(TypedDict):
    log: Annotated[list[list[str | None]], operator.add]
    heaps: dict[str, list[int]]


HEAPS = {"due": [1, 2, 3]}


@cache
def worker(role):
    async def think(state):
        for _ in range(state["turns"] ** 3):
            await anyio.lowlevel.checkpoint()
        return {"said": f"{role} on {state['topic']}"}

    async def end(state, rt):
        if state["ending"] == "fails":
            raise ConnectionError
        if state["ending"] == "asks":
            return {"said": f"{state['said']}: {await rt.interrupt('q', state['said'])}"}
        return None

    graph = StateGraph(Work).add_node(think).add_node(end)
    return graph.add_edge(START, "think").add_edge("think", "end").compile()


async def make(call, results):
    app, given = worker(call.graph), Work(topic=call.topic, turns=call.turns, ending=call.ending)
    try:
        if call.way == "thread":
            blocking = partial(contextvars.copy_context().run, app.sync.invoke, given)
            result = await anyio.to_thread.run_sync(blocking, abandon_on_cancel=True)
        else:
            result = await app.invoke(given)
        results[call] = result.state["said"]
    except Exception:
        results[call] = "failed"


async def leave(call):
    """A task outside the node's own group has nobody to hand the node's interrupt to."""
    with suppress(Suspended):
        await make(call, {})


def build(specs, shuffle, background):
    had_mishap = set()

    async def untidy(name, spec, state):
        results = {}
        others = [call for call in spec.calls if call.way != "awaited"]
        shuffle(others)
        async with anyio.create_task_group() as group:
            for call in others:
                if call.way == "left":
                    background.start_soon(leave, call)
                else:
                    group.start_soon(make, call, results)
            for call in spec.calls:
                if call.way == "awaited":
                    await make(call, results)
        if spec.mishap and name not in had_mishap:
            had_mishap.add(name)
            if spec.mishap == "uses heapq":
                heapq.heappop(state["heaps"]["due"])
            elif spec.mishap == "times out":
                with anyio.fail_after(0):
                    await anyio.sleep_forever()
            else:
                raise ConnectionError
        return {"log": [[results.get(call) for call in spec.calls]]}

    graph = StateGraph(State)
    for index, spec in enumerate(specs):
        graph.add_node(f"n{index}", partial(untidy, index, spec), retry=Retry(delay=0))
    return graph


async def finish(app, given):
    """Answer each question and go on after each refusal, until the thread completes."""
    for _ in range(40):
        with suppress(UpdateError):
            if (result := await app.invoke(given, thread="t")).status == "completed":
                return result.state
        questions = (await app.get_state("t")).interrupts
        given = Resume({q.id: f"yes to {q.value}" for q in questions}) if questions else None
    raise StepstreamError("The thread never completes.")


@for_all(
    60,
    specs=st.lists(nodes, min_size=1, max_size=3),
    is_parallel=st.booleans(),
    seed=st.integers(0, 1000),
)
async def test_untidy_nodes_lose_nothing_wherever_their_process_dies(specs, is_parallel, seed):
    chance = random.Random(seed)
    expected = {"log": [[call.result for call in spec.calls] for spec in specs], "heaps": HEAPS}

    async def run(store, given):
        async with anyio.create_task_group() as background:
            graph = build(specs, chance.shuffle, background)
            for index in range(len(specs)):
                graph.add_edge(START if is_parallel or not index else f"n{index - 1}", f"n{index}")
            app = graph.compile(store=store)
            assert await finish(app, given) == expected
        assert (await app.get_state("t")).state == expected

    async with open_store(":memory:") as store:
        await run(store, {"heaps": HEAPS})
        records = [change.record async for change in store.changes()]
    # A process that dies leaves some prefix of the log that it would have written.
    for survived in chance.sample(range(1, len(records) + 1), k=min(3, len(records))):
        async with open_store(":memory:") as store:
            for record in records[:survived]:
                await store.apply(record)
            await run(store, None)
