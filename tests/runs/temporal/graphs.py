"""The graph of the servers and workers that tests start as processes."""

import operator
import os
import random
from typing import Annotated

import anyio
import msgspec

from stepstream import END, START, MessageChunk, StateGraph


class Ticks(msgspec.Struct):
    ending: str = "completed"
    ticks: Annotated[list[int], operator.add] = []


async def tick(state, rt):
    number, message = len(state.ticks), os.urandom(6).hex()
    rests = os.path.exists(f"rest-{os.getpid()}")
    await rt.emit(MessageChunk(message, str(number)))
    await rt.emit(os.getpid())
    await anyio.sleep(random.uniform(0.5, 2))
    while os.path.exists("hold") or (rests and not os.path.exists("stop")):
        await anyio.sleep(1)
    await rt.emit(MessageChunk(message, "", "end"))
    return {"ticks": [number]}


async def finish(state, rt):
    if state.ending == "failed":
        raise ValueError("on purpose")
    if state.ending == "waiting":
        await rt.interrupt("go on")


graph = StateGraph(Ticks).add_node(tick).add_node(finish)
graph.add_edge(START, "tick").add_edge("finish", END)
graph.add_conditional_edges("tick", lambda _: "finish" if os.path.exists("stop") else "tick")
ticker = graph.compile()
"""Ticks, unless there is a file "hold", until there is "stop". Ends as its input says.

A tick that begins while there is a file "rest-PID" for its process lasts until "stop".
"""
