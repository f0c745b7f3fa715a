"""Graphs that kill their process, and a process that serves a store until one run has ended.

    python -m tests.runs.deadly STORE RUN [NEW]

They keep their files in the current folder, and kill only while there is one named "armed".
"""

import os
import signal
import sys
from pathlib import Path

import anyio
import msgspec

from stepstream import END, START, Retry, StateGraph, open_store
from stepstream.runs import Runs


class Task(msgspec.Struct):
    do: str = ""
    after: list[str] = []
    """It does its harm only once these have been called, so that they share its first death."""
    left: int = 1


def calls():
    return Path("calls").read_text().splitlines() if Path("calls").exists() else []


def note(call):
    with Path("calls").open("a") as file:
        print(call, file=file)


def die():
    if Path("armed").exists():
        os.kill(os.getpid(), signal.SIGKILL)


async def until(condition):
    while not condition():
        await anyio.sleep(0.01)


async def act(state, rt):
    if rt.context == "idle":
        await anyio.sleep_forever()
    note(state.do)
    await until(lambda: set(state.after) <= set(calls()))
    match state.do:
        case "kill":
            die()
        case "kill slowly":
            await anyio.sleep(2.5)
            die()
        case "kill when told":
            await until(Path("told").exists)
            die()
        case "kill once a step" if calls().count(state.do) % 2:
            die()
        case "store and kill":
            await rt.once(os.urandom(6).hex(), int)
            die()
        case slow if slow.startswith("slow"):
            await until(Path("go").exists)
    return {"left": state.left - 1}


def build(**options):
    graph = StateGraph(Task).add_node("act", act, **options).add_edge(START, "act")
    return graph.add_conditional_edges("act", lambda s: "act" if s.left else END).compile()


graph = build()
queued = build(queue="gpu", retry=Retry(attempts=5), on_failure=lambda state, error: {"left": 0})


def context(run):
    if run.thread == "deadly context":
        note("context")
        die()


async def main(where, run, new=None):
    async with open_store(where) as store:
        runs = Runs({"graph": graph}, store, context=context)
        if new is not None:  # a new run, sent once the old one is under way
            before = len(calls())
            await runs.open()
            await until(lambda: len(calls()) > before)
            await runs.start("graph", {"do": new})
        await runs.wait(run)
        await runs.close(grace=0)


if __name__ == "__main__":
    anyio.run(main, *sys.argv[1:], backend=os.environ.get("LOOP", "asyncio"))
