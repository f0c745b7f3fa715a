"""A program for `test_ctrl_c`: under trio, it has Ctrl-C land on one line after another of a run.

It prints how the runs ended. The handler is called from a trace function, so no timing is involved.
"""

import signal
import sys
from collections import Counter
from pathlib import Path

import anyio
import trio

import stepstream
from stepstream import START, Send, StateGraph
from tests.engine.steps.kit import Notes

FOLDERS = tuple(str(Path(module.__file__).parent) for module in (stepstream, anyio))


async def work(number, rt):
    await rt.emit(number)
    await trio.lowlevel.checkpoint()


async def fan_out(state):
    return None


graph = StateGraph(Notes).add_node(work).add_node(fan_out)
graph.add_edge(START, "fan_out").add_edge("work", "fan_out")
graph.add_conditional_edges("fan_out", lambda _: [Send("work", n) for n in range(3)])
app = graph.compile(max_steps=10**9)


async def stream():
    async with app.stream({}, modes=["custom", "updates"], buffer=1) as parts:
        async for _ in parts:
            pass


async def invoke():
    await app.invoke({})


async def interrupted_at(line, run):
    def trace(frame, event, _):
        nonlocal line
        if event == "line" and (line := line - 1) == 0:
            sys.settrace(None)
            signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)
        return trace if frame.f_code.co_filename.startswith(FOLDERS) else None

    sys.settrace(trace)
    await run()


def main(run):
    endings = Counter()
    for line in range(1, 2500, 7):
        try:
            trio.run(interrupted_at, line, run)
        except BaseException as error:
            endings[type(error).__name__] += 1
    print(*endings)


if __name__ == "__main__":
    main(globals()[sys.argv[1]])
