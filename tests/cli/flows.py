"""Graphs for the command line to run. Each test gets a copy in its own folder."""

import datetime
import operator
from pathlib import Path
from typing import Annotated, Literal

import anyio
from msgspec import Struct

from stepstream import START, MessageChunk, Private, Retry, Send, StateGraph

NASTY = "[bold]x[/nope] :smile: \x1b]0;title\x07\x1b[2J\x9b2J"


class State(Struct):
    name: str = "world"
    day: datetime.date | None = None
    log: Annotated[list[str], operator.add] = []
    secret: Annotated[str, Private] = ""


def chain(*nodes, state=State, **options):
    graph, before = StateGraph(state), START
    for node in nodes:
        graph.add_node(node, **options).add_edge(before, node.__name__)
        before = node.__name__
    return graph


async def greet(state, rt):
    print("a node's own print")
    await rt.emit({"greeting": state.name})
    return {"log": [f"hello {state.name}"], "secret": "hunter2"}


async def sign(state, rt):
    for word in ("kind ", "regards"):
        await rt.emit(MessageChunk("letter", word))
    return {"log": [f"on a {state.day:%A}" if state.day else "bye"]}


def divide(state):
    return 1 / 0


def mistype(state):
    return {"nmae": "x"}


def break_pipe(state):
    raise BrokenPipeError("the node's own socket")


async def approve(state, rt):
    is_approved = await rt.interrupt("ship", "Ship it?", answer=bool)
    size = await rt.interrupt("size", {"of": "box"}, answer=Literal["small", "large"])
    day = await rt.interrupt("day", answer=datetime.date)
    return {"log": [f"{is_approved} {size} {day:%A}"]}


async def gate(state, rt):
    """Streams half a message, and waits for the test to make a file."""
    await rt.emit(MessageChunk("m", "first half"))
    await rt.emit("at the gate")
    while not Path("open").exists():
        await anyio.sleep(0.01)
    return {"log": ["through"]}


async def chatter(state, rt):
    while True:
        await rt.emit("more")


async def flood(state, rt):
    for index in range(100_000):
        await rt.emit(index)


async def misbehave(state, rt):
    await rt.emit(NASTY)
    await rt.emit(MessageChunk("m", NASTY))
    return {"name": NASTY}


def fail_nastily(state):
    raise ValueError(NASTY)


async def stumble(state, rt):
    await rt.emit(MessageChunk(f"m{rt.attempt}", f"draft {rt.attempt}"))
    if rt.attempt == 1:
        raise ConnectionError


async def name_loop(state):
    return {"name": anyio.get_cancelled_exc_class().__module__}


async def work(index):
    await anyio.sleep(0)


def refuse(old, new):
    raise RuntimeError("no writes today")


class Fussy(Struct):
    log: Annotated[list[str], refuse] = []


def write(state):
    return {"log": ["x"]}


def fan_out(node, args):
    graph = StateGraph(State).add_node("each", node)
    return graph.add_conditional_edges(START, lambda _: [Send("each", a) for a in args], ["each"])


letter = chain(greet, sign)
compiled = letter.compile()
failing = chain(greet, divide)
mistyped = chain(mistype)
broken_pipe = chain(break_pipe)
fussy = chain(write, state=Fussy)
asking = chain(approve)
gated = chain(greet, gate)
endless = chain(chatter)
flooding = chain(flood)
nasty = chain(misbehave)
nasty_failure = chain(misbehave, fail_nastily)
stumbling = chain(stumble, retry=Retry(delay=0))
loop_name = chain(name_loop)
wide = fan_out(work, range(5000)).add_node(sign).add_edge(START, "sign")
nested = fan_out(chain(gate).compile(), [{}, {}])
