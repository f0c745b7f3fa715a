"""Small graphs with a queued node, and a fleet to run them on."""

import operator
import os
import sys
from collections import defaultdict
from typing import Annotated, Any

import anyio
import msgspec
import pytest

from stepstream import START, Send, StateGraph, open_store
from stepstream.runs import Runs
from stepstream.runs.temporal import Temporal, TemporalBackend, Worker
from tests.runs.kit import read, until

MODES = ["updates", "custom", "messages", "tasks", "values"]


class State(msgspec.Struct):
    value: Any = None
    log: Annotated[list[Any], operator.add] = []


def one(node, compile=None, **options):
    graph = StateGraph(State).add_node("work", node, **{"queue": "gpu", **options})
    return graph.add_edge(START, "work").compile(**compile or {})


def chain(**nodes):
    graph, before = StateGraph(State), START
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(before, name)
        before = name
    return graph.compile()


def fan_out(node, args, **compile):
    graph = StateGraph(State).add_node("work", node, queue="gpu")
    graph.add_conditional_edges(START, lambda state: [Send("work", a) for a in args(state)])
    return graph.compile(**compile)


def impatient(server):
    """A task queue of its own, on which a worker that is lost is soon noticed."""
    return Temporal(server.address, task_queue=os.urandom(6).hex(), lost_after=2, timeout=30)


def worker_command(graph, location, temporal):
    command = [sys.executable, "-m", "stepstream.cli", "worker", graph, "--store", str(location)]
    command += ["--temporal", temporal.address, "--task-queue", temporal.task_queue]
    return [*command, "--lost-after", str(temporal.lost_after)]


class Fleet:
    """A server for one graph, and workers on demand."""

    def __init__(self, stack, location, temporal):
        self._stack, self.location, self._temporal = stack, location, temporal
        self.events = defaultdict(anyio.Event)

    async def _store(self, at=None):
        return await self._stack.enter_async_context(open_store(at or self.location))

    async def serve(self, graph):
        self.graphs, self.store = {"graph": graph}, await self._store()
        runs = Runs(self.graphs, self.store, backend=TemporalBackend(self._temporal))
        self.runs = await self._stack.enter_async_context(runs)

    async def worker(self, name, queues=(), graphs=None, at=None, **options):
        graphs, store = graphs or self.graphs, await self._store(at)
        options.setdefault("context", lambda _: name)
        worker = Worker(graphs, store, self._temporal, queues=queues, **options)
        self._stack.push_async_callback(worker.close, grace=0)
        await worker.open()
        return worker

    async def start(self, input=None, **options):
        given = {} if input is None and "resume" not in options else input
        return await self.runs.start("graph", given, thread="t", modes=MODES, **options)

    async def begin(self, graph, input=None):
        """Start a run on the worker "home", and only then the worker "gpu" for its tasks."""
        await self.serve(graph)
        await self.worker("home")
        run = await self.start(input)
        await until(self.rows)
        await self.worker("gpu", "gpu")
        return run

    async def run(self, graph, input=None):
        """The parts of a run whose one worker also serves the queue."""
        await self.serve(graph)
        await self.worker("both", "gpu")
        return await self.parts(await self.start(input))

    async def parts(self, run):
        with anyio.fail_after(60):
            return await read(self.runs, run)

    async def answer(self, parts, answer):
        [question] = parts[-1]["data"]
        return await self.parts(await self.start(resume={question["id"]: answer}))

    async def state(self):
        return (await self.runs.graph("graph").get_state("t")).state

    async def rows(self):
        return await self.store.read(lambda sql: sql.run("SELECT body FROM stepstream_tasks"))

    async def reached(self, event):
        with anyio.fail_after(60):
            await self.events[event].wait()

    async def heard(self, run, kind, count=1):
        """Wait until the run's stream has had `count` parts of type `kind`."""
        with anyio.fail_after(60):
            async for events in await self.runs.follow(run.run):
                if (count := count - sum(event.type == kind for event in events)) <= 0:
                    return


@pytest.fixture
def fleet(stack, location, temporal):
    return Fleet(stack, location, temporal)
