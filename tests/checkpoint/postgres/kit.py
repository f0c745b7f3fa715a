"""A small graph. To run it: `python -m tests.checkpoint.postgres.kit URL THREAD [FLAG]`."""

import operator
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import anyio
import msgspec
from anyio.streams.buffered import BufferedByteReceiveStream

from stepstream import START, StateGraph, StepstreamError, open_store
from tests import ROOT


class Notes(msgspec.Struct):
    notes: Annotated[list[str], operator.add] = []


def notebook(store, *nodes):
    """A chain of `nodes`. By default it has one, which notes "seen"."""
    graph, last = StateGraph(Notes), START
    for number, node in enumerate(nodes or [noting("seen")]):
        graph.add_node(f"node{number}", node)
        graph.add_edge(last, last := f"node{number}")
    return graph.compile(store=store)


def noting(note):
    async def node(state):
        return {"notes": [note]}

    return node


async def write(store, thread, note="hello"):
    return (await notebook(store).invoke({"notes": [note]}, thread=thread)).state.notes


async def notes_of(store, thread):
    return (await notebook(store).get_state(thread)).state.notes


async def until(condition):
    with anyio.fail_after(60):
        while not await condition():
            await anyio.sleep(0.05)


class Worker:
    """A process whose node blocks its event loop until it is told to go on."""

    def __init__(self, process):
        self.process = process
        self._output = BufferedByteReceiveStream(process.stdout)

    async def line(self):
        return (await self._output.receive_until(b"\n", 10_000)).decode()

    async def go_on(self):
        await self.process.stdin.send(b"\n")


@asynccontextmanager
async def worker(*arguments):
    command = [sys.executable, "-m", __name__, *arguments]
    async with await anyio.open_process(command, cwd=ROOT, stderr=None) as process:
        try:
            yield Worker(process)
        finally:
            if process.returncode is None:
                process.kill()


async def _block(state):
    print("in the node", flush=True)
    sys.stdin.readline()
    return {"notes": ["from the worker", *(["." * 20_000] if "large" in sys.argv else [])]}


async def _work(where, thread, *flags):
    async with AsyncExitStack() as stack:
        if "pool" in flags:
            from psycopg_pool import AsyncConnectionPool

            pool = AsyncConnectionPool(where, min_size=1, open=False)
            where = await stack.enter_async_context(pool)
        store = await stack.enter_async_context(open_store(where))
        try:
            await notebook(store, _block).invoke({"notes": ["input"]}, thread=thread)
        except StepstreamError as error:
            print(type(error).__name__, flush=True)
        else:
            print("done", flush=True)


if __name__ == "__main__":
    anyio.run(_work, *sys.argv[1:])
