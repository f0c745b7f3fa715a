"""A long run that prints each task it starts and each update it shows, for a test to kill."""

import os
import sys

import anyio

from stepstream import END, Send, open_store
from tests.engine.durable.graphs import line

ROUNDS = 40
WIDTH = 3


def build(started):
    """Rounds of a lone task, then a fan-out of subgraphs."""

    async def item(state, rt):
        started(rt.task_id)
        return {"log": [state.value]}

    async def deal(state, rt):
        started(rt.task_id)
        return {"n": state.n + 1}

    def hand_out(state):
        sends = [Send("child", {"value": (state.n, i)}) for i in range(WIDTH)]
        return sends if state.n <= ROUNDS else END

    graph = line(deal=deal).add_node("child", line(first=item, second=item).compile())
    return graph.add_conditional_edges("deal", hand_out).add_edge("child", "deal").compile()


def say(event, task):
    os.write(1, f"{event} {task}\n".encode())


async def main(path):
    app = build(lambda task: say("started", task)).with_store(open_store(path))
    async for part in app.stream(None, thread="t"):
        say("shown", part.task)
    await anyio.sleep_forever()


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], backend=sys.argv[2])
