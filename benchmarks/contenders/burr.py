"""Burr, through its async API.

A Burr application holds the state of one run. So the graph is built once, and an application for
each run, as in a web server.
"""

from contextlib import asynccontextmanager

from burr.core import ApplicationBuilder, Condition, GraphBuilder, Result, State, action
from burr.core.action import streaming_action
from burr.core.parallelism import MapStates, RunnableGraph
from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

# Burr imports these packages if it finds them, and here it would only because other rows need them.
IMPORT = """
import sys
sys.modules.update(langchain_core=None, pandas=None, pydantic=None)
from burr.core import ApplicationBuilder
"""


@asynccontextmanager
async def open_store(database):
    async with AsyncSQLitePersister.from_values(database) as persister:
        # Its default, a rollback journal, would make its commits dearer than everyone else's.
        await persister.connection.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        await persister.initialize()
        yield persister


def loop(steps, store=None):
    @action(reads=["count"], writes=["count"])
    async def step(state: State) -> State:
        return state.update(count=state["count"] + 1)

    graph = _cycle(step, steps)

    async def run(thread):
        app = await _application(graph, {"count": 0}, store, thread)
        parts = app.aiterate(halt_before=["done"])
        return [state["count"] async for _, _, state in parts]

    return run


def slow_loop(steps, wait, store):
    @action(reads=["count"], writes=["count"])
    async def step(state: State) -> State:
        await wait()
        return state.update(count=state["count"] + 1)

    graph = _cycle(step, steps)

    async def run(thread):
        app = await _application(graph, {"count": 0}, store, thread)
        _, _, state = await app.arun(halt_before=["done"])
        return state["count"]

    return run


def fan_out():
    @action(reads=["item"], writes=["result"])
    async def double(state: State) -> State:
        return state.update(result=state["item"] * 2)

    subgraph = RunnableGraph(_single(double), entrypoint="step", halt_after=["step"])

    class DoubleEach(MapStates):
        reads = ["items"]
        writes = ["results"]

        def is_async(self):
            return True

        def action(self, state, inputs):
            return subgraph

        async def states(self, state, context, inputs):
            for item in state["items"]:
                yield State({"item": item})

        async def reduce(self, state, states):
            return state.update(results=[each["result"] async for each in states])

    graph = _single(DoubleEach())

    async def run(items):
        app = await _application(graph, {"items": items})
        _, _, state = await app.arun(halt_after=["step"])
        return state["results"]

    return run


def events(parts):
    @streaming_action(reads=[], writes=[])
    async def emit(state: State):
        for number in range(parts):
            yield {"number": number}, None
        yield {}, state

    graph = _single(emit)

    async def run():
        app = await _application(graph, {})
        _, stream = await app.astream_result(halt_after=["step"])
        total = 0
        async for part in stream:
            total += part["number"]
        return total

    return run


def chat(reply, store):
    @action(reads=["messages"], writes=["messages"])
    async def respond(state: State, message: dict) -> State:
        return state.extend(messages=[message, reply(message)])

    graph = GraphBuilder().with_actions(step=respond).with_transitions(("step", "step")).build()

    async def run(thread, message):
        app = await _application(graph, {"messages": []}, store, thread)
        _, _, state = await app.arun(halt_after=["step"], inputs={"message": message})
        return state["messages"]

    return run


def one_node(work):
    @action(reads=["count"], writes=["count"])
    async def step(state: State) -> State:
        return state.update(count=await work(state["count"]))

    graph = _single(step)

    async def run(value):
        app = await _application(graph, {"count": value})
        _, _, state = await app.arun(halt_after=["step"])
        return state["count"]

    return run


def _cycle(step, steps):
    # Runs halt before `done`, so that Burr takes and stores no more steps than the others.
    unfinished = Condition.lmda(lambda state: state["count"] < steps, ["count"])
    return (
        GraphBuilder()
        .with_actions(step=step, done=Result("count"))
        .with_transitions(("step", "step", unfinished), ("step", "done"))
        .build()
    )


def _single(step):
    return GraphBuilder().with_actions(step=step).build()


async def _application(graph, state, store=None, thread=None):
    builder = ApplicationBuilder().with_graph(graph)
    if store is None:
        return await builder.with_state(**state).with_entrypoint("step").abuild()
    return await (
        builder.with_identifiers(app_id=thread)
        .with_state_persister(store)
        .initialize_from(
            store, resume_at_next_action=True, default_state=state, default_entrypoint="step"
        )
        .abuild()
    )
