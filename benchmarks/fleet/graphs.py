"""What the servers and workers are given."""

import operator
import time
from typing import Annotated

import msgspec

from stepstream import END, START, Send, StateGraph


class Count(msgspec.Struct):
    steps: int = 1
    count: int = 0
    began: float = 0.0
    took: float = 0.0
    """The seconds from the first step to the last."""


async def step(state: Count) -> dict[str, float]:
    update: dict[str, float] = {"count": state.count + 1}
    if state.count == 0:
        update["began"] = time.perf_counter()
    elif state.count + 1 == state.steps:
        update["took"] = time.perf_counter() - state.began
    return update


class Work(msgspec.Struct):
    seconds: float = 0.0
    is_done: bool = False


def burn(state: Work) -> dict[str, bool]:
    until = time.thread_time() + state.seconds
    while time.thread_time() < until:
        sum(range(10_000))
    return {"is_done": True}


counter = StateGraph(Count).add_node(step).add_edge(START, "step")
counter.add_conditional_edges("step", lambda state: "step" if state.count < state.steps else END)
burner = StateGraph(Work).add_node(burn).add_edge(START, "burn")


class Wide(msgspec.Struct):
    tasks: int = 0
    seconds: float = 0.0
    done: Annotated[int, operator.add] = 0


def share(work: Work) -> dict[str, int]:
    return {"done": int(burn(work)["is_done"])}


async def tally(state: Wide) -> dict[str, int]:
    return {"tasks": state.done}


wide = StateGraph(Wide).add_node(share, queue="cpu").add_node(tally).add_edge("share", "tally")
wide.add_conditional_edges(START, lambda state: [Send("share", Work(state.seconds))] * state.tasks)
