"""The least that does with LangGraph what `stepstream run --json` does: INPUT [STORE]."""

import asyncio
import json
import sys
from contextlib import nullcontext
from typing import TypedDict

from langgraph.graph import END, START, StateGraph


class Count(TypedDict):
    count: int
    steps: int


async def step(state: Count):
    return {"count": state["count"] + 1}


async def again(state: Count):
    return "step" if state["count"] < state["steps"] else END


builder = StateGraph(Count).add_node(step).add_edge(START, "step")
builder.add_conditional_edges("step", again, ["step", END])


def open_saver(path):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    return AsyncSqliteSaver.from_conn_string(path)


def durable(thread):
    return {"config": {"configurable": {"thread_id": thread}}, "durability": "sync"}


async def main(update, path=None):
    async with open_saver(path) if path else nullcontext() as saver:
        options = durable("thread") if path else {}
        async for part in builder.compile(saver).astream(json.loads(update), **options):
            print(json.dumps({"data": part}), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
