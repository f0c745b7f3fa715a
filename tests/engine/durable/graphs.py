"""Small graphs, and ways to look at a thread, that the tests of this folder share."""

import operator
from itertools import pairwise
from typing import Annotated, Any

from msgspec import Struct

from stepstream import END, START, Resume, StateGraph


class State(Struct):
    log: Annotated[list[Any], operator.add] = []
    n: int = 0
    value: Any = None


class Boom(Exception):
    pass


def line(state=State, /, **nodes):
    """A graph that runs `nodes` one after another."""
    graph = StateGraph(state)
    for name, node in nodes.items():
        graph.add_node(name, node)
    for source, target in pairwise([START, *nodes]):
        graph.add_edge(source, target)
    return graph


def side_by_side(state=State, /, **nodes):
    """A graph that runs all of `nodes` in one step."""
    graph = StateGraph(state)
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(START, name)
    return graph


def loop(node, times, state=State):
    """A graph that runs `node`, which must count in the field `n`, until `n` is `times`."""
    graph = line(state, tick=node)
    return graph.add_conditional_edges("tick", lambda s: "tick" if s.n < times else END)


async def count(state):
    return {"n": state.n + 1}


def writes(**update):
    async def node(state):
        return update

    return node


def logs(name, ran=None, fails=0):
    """A node that logs `name`, after it has failed `fails` times. `ran` hears of every call."""
    ran = [] if ran is None else ran

    async def node(state):
        ran.append(name)
        if ran.count(name) <= fails:
            raise Boom(name)
        return {"log": [name]}

    return node


def asks(key, ran=None, **options):
    """A node that logs the answer to the question `key`."""

    async def node(state, rt):
        if ran is not None:
            ran.append(key)
        return {"log": [await rt.interrupt(key, f"{key}?", **options)]}

    return node


def as_node(graph):
    return graph.compile()


def as_call(graph):
    child = graph.compile()

    async def call(state):
        return {"log": (await child.invoke({})).state.log}

    return call


def as_blocking_call(graph):
    child = graph.compile()
    return lambda state: {"log": child.sync.invoke({}).state.log}


def as_streamed_call(graph):
    child = graph.compile()

    async def call(state):
        async with child.stream({}) as parts:
            async for _ in parts:
                pass
        return {"log": parts.result.state.log}

    return call


NESTINGS = [as_node, as_call, as_blocking_call, as_streamed_call]


def answering(result, **by_key):
    ids = {interrupt.key: interrupt.id for interrupt in result.interrupts}
    return Resume({ids[key]: answer for key, answer in by_key.items()})


def keys(result):
    return [interrupt.key for interrupt in result.interrupts]


def standing(result):
    """All that a result says, in a form that compares."""
    names = ("status", "reason", "next", "interrupts", "state", "checkpoint_id", "step", "thread")
    return {name: getattr(result, name) for name in (*names, "parent_id")}


async def records(app):
    return [change.record async for change in app.store.changes()]


async def kinds(app):
    return [record.kind for record in await records(app)]


async def collect(stream):
    async with stream as parts:
        return [part async for part in parts]
