"""Routers, joins, subgraphs, fan-outs, failures, an agent, and compiling."""

import operator
from functools import partial
from itertools import count, pairwise
from typing import Annotated, Any, TypedDict

from benchmarks.wide.rows import Library, Table, cycle, increment, single
from benchmarks.workload import Trial, expect, timed

BRANCHES = 8
WAIT_SECONDS = 0.02


class Tally(TypedDict):
    count: int
    total: Annotated[int, operator.add]


class Batch(TypedDict):
    items: list[int]
    results: Annotated[list[int], operator.add]


class Item(TypedDict):
    item: int
    results: Annotated[list[int], operator.add]


async def _run(lib: Library, graph: Any, start: dict[str, Any], changed: dict[str, Any]) -> float:
    app = lib.build(graph)
    seconds, state = await timed(lambda: lib.invoke(app, start))
    expect(state, {**start, **changed})
    return seconds


def _adding(amount: int, counts: bool = False) -> Any:
    async def add(state):
        return {"total": amount, "count": state["count"] + 1} if counts else {"total": amount}

    return add


async def routers(lib: Library, trial: Trial) -> float:
    names = [f"branch_{number}" for number in range(BRANCHES)]

    def choose(state):
        return names[state["count"] % BRANCHES] if state["count"] < trial.size else lib.END

    graph = lib.StateGraph(Tally).add_edge(lib.START, names[0])
    for number, name in enumerate(names):
        graph.add_node(name, _adding(number, counts=True))
        graph.add_conditional_edges(name, lib.router(choose), [*names, lib.END])
    total = sum(step % BRANCHES for step in range(trial.size))
    return await _run(lib, graph, {"count": 0}, {"count": trial.size, "total": total})


async def commands(lib: Library, trial: Trial) -> float:
    async def step(state):
        done = state["count"] + 1
        return lib.Command(update={"count": done}, goto="step" if done < trial.size else lib.END)

    return await _run(lib, single(lib, step), {"count": 0}, {"count": trial.size})


async def joins(lib: Library, trial: Trial) -> float:
    def again(state):
        return ["short", "long"] if state["count"] < trial.size else lib.END

    graph = lib.StateGraph(Tally).add_node("join", _adding(0, counts=True))
    for name, amount in ("short", 1), ("long", 10), ("longer", 100):
        graph.add_node(name, _adding(amount))
    graph.add_edge("long", "longer").add_edge(["short", "longer"], "join")
    for source in lib.START, "join":
        graph.add_conditional_edges(source, lib.router(again), ["short", "long", lib.END])
    return await _run(lib, graph, {"count": 0}, {"count": trial.size, "total": 111 * trial.size})


async def subgraphs(lib: Library, trial: Trial) -> float:
    node = increment
    for _ in range(3):
        node = lib.build(single(lib, node))
    app = lib.build(cycle(lib, trial.size, node), trial.store)
    thread = None if trial.store is None else trial.thread
    seconds, state = await timed(lambda: lib.invoke(app, {"count": 0}, thread))
    expect(state, {"count": trial.size})
    return seconds


async def _double(state):
    return {"results": [state["item"] * 2]}


async def _fan_out(lib: Library, trial: Trial, node: Any) -> float:
    def scatter(state):
        return [lib.Send("work", {"item": item}) for item in state["items"]]

    graph = lib.StateGraph(Batch).add_node("work", node)
    graph.add_conditional_edges(lib.START, lib.router(scatter), ["work"])
    app, items = lib.build(graph, trial.store), list(range(trial.size))
    thread = None if trial.store is None else trial.thread
    seconds, state = await timed(lambda: lib.invoke(app, {"items": items}, thread))
    expect(sorted(state["results"]), [item * 2 for item in items])
    return seconds


async def fan_out_of_subgraphs(lib: Library, trial: Trial) -> float:
    return await _fan_out(lib, trial, lib.build(single(lib, _double, Item)))


async def fan_out_of_defs(lib: Library, trial: Trial) -> float:
    return await _fan_out(lib, trial, lambda state: {"results": [state["item"] * 2]})


async def waiting_fan_out(lib: Library, trial: Trial) -> float:
    """One wait is taken off. A library that holds tasks back is charged for the further waits."""

    async def wait_and_double(state):
        await trial.loop.sleep(WAIT_SECONDS)
        return await _double(state)

    return await _fan_out(lib, trial, wait_and_double) - WAIT_SECONDS


async def retries(lib: Library, trial: Trial) -> float:
    attempts = count()

    async def flaky(state):
        if next(attempts) % 2 == 0:
            raise ConnectionError("try again")
        return await increment(state)

    graph = cycle(lib, trial.size, flaky, **lib.RETRY_AT_ONCE)
    seconds = await _run(lib, graph, {"count": 0}, {"count": trial.size})
    expect(next(attempts), 2 * trial.size)
    return seconds


async def timeouts(lib: Library, trial: Trial) -> float:
    return await _run(lib, cycle(lib, trial.size, timeout=60), {"count": 0}, {"count": trial.size})


async def agent(lib: Library, trial: Trial) -> float:
    async def square(number: int) -> str:
        """Multiply a number by itself."""
        return str(number * number)

    arguments = [{"number": number} for number in range(trial.size)]
    app = lib.build(lib.agent(square, arguments, "Done."), trial.store)
    thread = None if trial.store is None else trial.thread
    seconds, state = await timed(lambda: lib.invoke(app, {"messages": [("user", "Go.")]}, thread))
    turns = [text for number in range(trial.size) for text in ("", str(number * number))]
    expect([message.content for message in lib.messages_of(state)], ["Go.", *turns, "Done."])
    return seconds


async def compiling(lib: Library, trial: Trial) -> float:
    names = [f"node_{number}" for number in range(trial.size)]
    nodes = [_adding(1) for _ in names]

    async def build() -> Any:
        graph = lib.StateGraph(Tally)
        for name, node in zip(names, nodes, strict=True):
            graph.add_node(name, node)
        for source, target in pairwise([lib.START, *names, lib.END]):
            graph.add_edge(source, target)
        return lib.build(graph)

    seconds, app = await timed(build)
    expect((await lib.invoke(app, {"count": 0}))["total"], trial.size)
    return seconds


_row = Table("Shapes of graph").row
_stored = partial(_row, store="sqlite")

ROWS = [
    *_row("routers", f"a step of {{size}}, routed among {BRANCHES} nodes", routers, 150),
    *_row("commands", "a step of {size}, routed by `Command`", commands, 150),
    *_row("joins", "a round of {size}: two unequal branches and their join", joins, 50),
    *_row("subgraphs", "a step of {size}, through subgraphs three deep", subgraphs, 30),
    *_stored("subgraphs-sqlite", "a step of {size}, three deep, SQLite", subgraphs, 5),
    *_row("fan-subgraphs", "a subgraph, in a fan-out of {size}", fan_out_of_subgraphs, 50),
    *_row("fan-def", "a plain `def` task, in a fan-out of {size}", fan_out_of_defs, 100),
    *_row("fan-waiting", "a task of {size}, beyond their 20 ms wait", waiting_fan_out, 100),
    *_stored(
        "fan-waiting-sqlite", "a task of {size}, beyond the wait, SQLite", waiting_fan_out, 50
    ),
    *_row("retries", "a step of {size} that fails once", retries, 100),
    *_row("timeouts", "a step of {size} under a timeout", timeouts, 100),
    *_row("agent", "a tool-calling turn of {size}", agent, 5),
    *_stored("agent-sqlite", "a tool-calling turn of {size}, SQLite", agent, 5),
    *_row("compile", "a node of {size}, added and compiled", compiling, 100),
]
