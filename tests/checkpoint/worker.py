"""What the tests run in other processes. Each command tells of its progress a line at a time."""

import asyncio
import operator
import os
import sys
from typing import Annotated

from msgspec import Struct

from stepstream import END, START, Resume, StateGraph, StepstreamError, open_store
from stepstream.checkpoint import replicate


class Tally(Struct):
    seen: Annotated[list[int], operator.add] = []
    ballast: bytes = b""
    goal: int = 0


def tally(store):
    """Counts up to `goal`, and stores a kilobyte of noise with each step."""

    async def count(state):
        return {"seen": [len(state.seen) + 1], "ballast": os.urandom(1024)}

    graph = StateGraph(Tally)
    graph.add_node("count", count)
    graph.add_edge(START, "count")
    graph.add_conditional_edges("count", lambda s: "count" if len(s.seen) < s.goal else END)
    return graph.compile(store=store, max_steps=10**9)


def single(store, node):
    graph = StateGraph(Tally)
    graph.add_node("only", node)
    graph.add_edge(START, "only")
    return graph.compile(store=store)


def say(line):
    print(line, flush=True)


def hear():
    return sys.stdin.readline()


async def hold(store, number, question=None):
    """On a signal, start thread "t" or answer its question. Stay in the node until a second."""

    async def node(state, rt):
        answer = await rt.interrupt("number") if question else int(number)
        say("in the node")
        hear()
        return {"seen": [answer]}

    await store.threads()
    say("ready")
    hear()
    await single(store, node).invoke(
        Resume({question: int(number)}) if question else {}, thread="t"
    )
    say("done")


async def hold_with_child(store):
    """Stay in a node that has forked, as a process pool does. The child ends with the input."""

    async def node(state):
        if os.fork() == 0:
            say("in the child")
            hear()
            os._exit(0)
        await asyncio.Event().wait()

    await single(store, node).invoke({}, thread="t")


async def count(store, goal):
    async for part in tally(store).stream({"goal": int(goal)}, thread="t"):
        if part.type == "updates":
            say(part.data["count"]["seen"][0])


async def count_until_full(store, size):
    """Count until the disk is full. Once there is room, take one more step in the same process."""
    import resource

    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(size) or most, most))
    try:
        await count(store, 10**6)
    except StepstreamError as error:
        say(type(error).__name__)
    hear()
    resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
    say(len((await tally(store).invoke(None, thread="t", steps=1)).state.seen))


async def follow(store, source):
    await replicate(open_store(source), store, True, lambda progress: say(progress.records))


async def main(command, where, *arguments):
    try:
        async with open_store(where) as store:
            await globals()[command](store, *arguments)
    except StepstreamError as error:
        say(type(error).__name__)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
