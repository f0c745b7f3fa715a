"""The small graphs and readers that the stream tests share."""

import operator
from itertools import pairwise
from typing import Annotated

import anyio
import msgspec

from stepstream import START, Send, StateGraph

ALL_MODES = ["values", "updates", "custom", "messages", "checkpoints", "tasks", "debug"]


class State(msgspec.Struct):
    n: int = 0
    log: Annotated[list[str], operator.add] = []


def chain(state=State, /, **nodes):
    """A graph that runs `nodes` one after another."""
    graph = StateGraph(state)
    for name, node in nodes.items():
        graph.add_node(name, node)
    for source, target in pairwise([START, *nodes]):
        graph.add_edge(source, target)
    return graph


def side_by_side(**nodes):
    """A graph that runs all of `nodes` in its one step."""
    graph = StateGraph(State)
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(START, name)
    return graph


def fan_out(node, args):
    """A graph that sends each of `args` to `node`, which it names "worker"."""
    graph = StateGraph(State).add_node("worker", node)
    return graph.add_conditional_edges(START, lambda _: [Send("worker", arg) for arg in args])


def cycle(node, until):
    """A graph that runs `node`, which it names "turn", until the state's `n` is `until`."""
    graph = chain(turn=node)
    return graph.add_conditional_edges("turn", lambda state: "turn" if state.n < until else [])


def calling(app):
    """A node that runs `app` from its own code."""

    async def call(state):
        await app.invoke({})

    return call


def streaming(app, modes="custom"):
    """A node that reads `app`'s stream to its end."""

    async def read(state):
        async for _ in app.stream({}, modes=modes):
            pass

    return read


PLACES = {
    "root": lambda node: chain(node=node),
    "beside another": lambda node: side_by_side(idle=idle, node=node),
    "sent": lambda node: fan_out(node, [None]),
    "subgraph": lambda node: chain(child=chain(node=node).compile()),
    "sent subgraph of a subgraph": lambda node: chain(
        child=fan_out(chain(node=node).compile(), [{}]).compile()
    ),
    "called graph": lambda node: chain(caller=calling(chain(node=node).compile())),
    "streamed graph": lambda node: chain(reader=streaming(chain(node=node).compile())),
}
"""For each place where a node can be, a function that builds a graph with it there."""


async def idle(state):
    return None


async def count(state):
    return {"n": state.n + 1}


def logs(text):
    async def log(state):
        return {"log": [text]}

    return log


def raises(error):
    async def fail(state):
        raise error

    return fail


class Sleeper:
    """A node that emits "asleep" and sleeps until it is cancelled. On its second run, it ends."""

    def __init__(self):
        self.asleep, self.stopped = anyio.Event(), anyio.Event()

    async def __call__(self, state, rt):
        if self.asleep.is_set():
            return {"log": ["woke"]}
        try:
            await rt.emit("asleep")
            self.asleep.set()
            await anyio.sleep_forever()
        finally:
            self.asleep.set()
            with anyio.CancelScope(shield=True):
                await turns(5)  # cleaning up takes a while, as closing a connection does
            self.stopped.set()

    async def wait_until_stopped(self):
        with anyio.fail_after(10):
            await self.stopped.wait()


async def turns(count=100):
    """Give the other tasks `count` turns of the event loop, to get as far as they can."""
    for _ in range(count):
        await anyio.lowlevel.checkpoint()


async def collect(stream):
    return [part async for part in stream]


async def collect_failing(stream):
    """The parts of a stream that must fail, and its exception."""
    parts = []
    try:
        async for part in stream:
            parts.append(part)
    except Exception as error:
        return parts, error
    raise AssertionError(f"The stream raised nothing after {parts}")


def data(parts):
    return [part.data for part in parts]
