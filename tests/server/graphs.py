"""Graphs for the server's tests. A test holds a node back with a file, which any process sees."""

import operator
import os
from pathlib import Path
from typing import Annotated

import anyio
import msgspec

from stepstream import (
    END,
    START,
    MessageChunk,
    Private,
    Retry,
    Runtime,
    Send,
    StateGraph,
    open_store,
)

SECRET = "s3cret-value"


def positive_total(old, new):
    if new < 0:
        raise ValueError(f"reducer {SECRET}")
    return old + new


class Item(msgspec.Struct):
    name: str
    price: float = 0.0


class Note(msgspec.Struct):
    text: str = ""
    gate: str = ""
    item: Item | None = None
    total: Annotated[int, positive_total] = 0
    log: Annotated[list[str], operator.add] = []
    api_key: Annotated[str, Private] = ""


async def opened(gate):
    while gate and not Path(gate).exists():
        await anyio.sleep(0.005)


async def say(state: Note, rt: Runtime):
    await rt.emit(MessageChunk("reply", state.text))
    await opened(state.gate)
    return {"log": [f"said {state.text}"], "api_key": SECRET}


async def sign(state: Note, rt: Runtime):
    return {"log": [f"signed {rt.context}"]}


async def confirm(state: Note, rt: Runtime):
    return {"log": [f"answer {await rt.interrupt('sure', state.text, answer=bool)}"]}


async def explode(state: Note):
    raise ConnectionError(f"password={SECRET}")


def route_badly(state: Note):
    raise KeyError(SECRET)


class Question(msgspec.Struct):
    text: str = ""


def chain(*nodes, input=None, **options):
    graph, last = StateGraph(Note, input=input), START
    for node in nodes:
        graph.add_node(node).add_edge(last, last := node.__name__)
    return graph.compile(**options)


echo = chain(say, sign)
ask = chain(confirm, sign)
narrow = chain(say, input=Question)
failing = chain(explode, retry=Retry(attempts=2, delay=0))
lost = StateGraph(Note).add_node(say).add_conditional_edges(START, route_badly).compile()
ALL = {"echo": echo, "ask": ask, "narrow": narrow, "failing": failing, "lost": lost}

ROUNDS, WRITERS, WORDS = 8, 3, 10


class Book(msgspec.Struct):
    gate: str = ""
    round: int = 0
    writer: int = 0
    pages: Annotated[list[str], operator.add] = []


async def write(state: Book, rt: Runtime):
    page = f"{state.round}.{state.writer}"
    for word in range(WORDS):
        await rt.emit(MessageChunk(page, f"{word} "))
        await anyio.sleep(0.002 * state.writer)
        if (state.writer, word) == (WRITERS - 1, WORDS // 2):
            await opened(f"{state.gate}-{state.round}")
    return {"pages": [page]}


def assign(state: Book):
    if state.round == ROUNDS:
        return END
    return [Send("chapter", Book(state.gate, state.round, n)) for n in range(WRITERS)]


book = StateGraph(Book)
book.add_node("chapter", StateGraph(Book).add_node(write).add_edge(START, "write").compile())
book.add_node("turn", lambda state: {"round": state.round + 1}).add_edge("chapter", "turn")
book.add_conditional_edges(START, assign).add_conditional_edges("turn", assign)


def user_in_header(request):
    return request.headers.get("x-user")


def greeting(run):
    return f"{run.user} on {run.thread} for {run.metadata.get('team')}"


async def say_where(state: Note, rt: Runtime):
    await rt.emit(MessageChunk("reply", str(os.getpid())))
    await opened(state.gate)
    return {"log": [str(os.getpid())]}


located = chain(say_where, sign)
in_memory = chain(say, store=open_store(":memory:"))


def only_at_worker(request):
    """An `auth` that refuses a request unless it has reached the worker that it asks for."""
    return "ada" if request.headers.get("x-worker", str(os.getpid())) == str(os.getpid()) else None
