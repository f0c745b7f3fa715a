"""The graph of the queue's workers that tests start as processes, and kill."""

import operator
import os
from pathlib import Path
from typing import Annotated

import anyio
import msgspec

from stepstream import START, MessageChunk, StateGraph


class Job(msgspec.Struct):
    folder: str = ""
    done: Annotated[list[str], operator.add] = []


def note(folder, what):
    with Path(folder, "calls").open("a") as calls:
        print(what, os.getpid(), file=calls)


def prepare(state):
    note(state.folder, "prepare")
    return {"done": ["prepared"]}


async def speak(state, rt):
    """Speaks as its process, and ends only once there is a file named "go"."""
    note(state.folder, "speak")
    await rt.once("pay", note, state.folder, "pay")
    await rt.emit(MessageChunk(message := os.urandom(6).hex(), str(os.getpid())))
    while not await anyio.Path(state.folder, "go").exists():
        await anyio.sleep(0.02)
    await rt.emit(MessageChunk(message, "", "end"))
    return {"done": ["spoken"]}


inner = StateGraph(Job).add_node(prepare).add_node(speak)
inner.add_edge(START, "prepare").add_edge("prepare", "speak")
graph = StateGraph(Job).add_node("work", inner.compile(), queue="gpu")
graph = graph.add_edge(START, "work").compile()
