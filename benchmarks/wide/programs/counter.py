"""The graph that `stepstream run` and `stepstream serve` are given."""

from typing import TypedDict

from stepstream import END, START, StateGraph


class Count(TypedDict):
    count: int
    steps: int


async def step(state: Count):
    return {"count": state["count"] + 1}


def again(state: Count):
    return "step" if state["count"] < state["steps"] else END


builder = StateGraph(Count).add_node(step).add_edge(START, "step")
graph = builder.add_conditional_edges("step", again, ["step", END]).compile(max_steps=10_000)
