"""stepstream, on default settings: type checks, isolation and `durability="sync"` are all on."""

import operator
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Annotated

from msgspec import Struct

from stepstream import END, START, Runtime, Send, StateGraph
from stepstream.checkpoint import open_store as open_store

IMPORT = "from stepstream import StateGraph"


class Count(Struct):
    count: int = 0


class Batch(Struct):
    items: list[int] = []
    results: Annotated[list[int], operator.add] = []


class Conversation(Struct):
    messages: Annotated[list[dict[str, str]], operator.add] = []


def checkpointer(store):
    from stepstream.langgraph import Saver

    return Saver(store)


@asynccontextmanager
async def open_memory(path, namespace, items):
    from anyio import create_task_group

    async def search(prefix, where, limit):
        return [item.value for item in await memory.search(prefix, where=where, limit=limit)]

    async with open_store(path) as store:
        memory = store.memory
        for start in range(0, len(items), 10_000):
            async with create_task_group() as group:
                for item in items[start : start + 10_000]:
                    group.start_soon(memory.put, namespace, *item)
        yield SimpleNamespace(put=memory.put, get=memory.get, search=search)


def loop(steps, store=None):
    app = counter(steps, store)

    async def run(thread):
        parts = app.stream({"count": 0}, modes="updates", thread=thread if store else None)
        return [part.data["step"]["count"] async for part in parts]

    return run


def cached_loop(steps, store, cache_file):
    from stepstream import Cache

    misses = []

    async def step(state: Count):
        misses.append(None)
        return {"count": state.count + 1}

    graph = StateGraph(Count).add_node(step, cache=Cache()).add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if state.count < steps else END)
    app = graph.compile(store=store, max_steps=steps)

    async def run(thread):
        return (await app.invoke({"count": 0}, thread=thread if store else None)).state.count

    return run, misses


def slow_loop(steps, wait, store):
    async def step(state: Count):
        await wait()
        return {"count": state.count + 1}

    app = _cycle(step, steps, store)

    async def run(thread):
        return (await app.invoke({"count": 0}, thread=thread)).state.count

    return run


def fan_out():
    async def double(item: int):
        return {"results": [item * 2]}

    def scatter(state: Batch):
        return [Send("double", item) for item in state.items]

    graph = StateGraph(Batch)
    graph.add_node("double", double)
    graph.add_conditional_edges(START, scatter, ["double"])
    graph.add_edge("double", END)
    app = graph.compile()

    async def run(items):
        return (await app.invoke({"items": items})).state.results

    return run


def events(parts):
    app = emitter(parts)

    async def run():
        total = 0
        async for part in app.stream({"count": 0}, modes="custom"):
            total += part.data
        return total

    return run


def chat(reply, store):
    async def respond(state: Conversation):
        return {"messages": [reply(state.messages[-1])]}

    app = _single(Conversation, respond, store)

    async def run(thread, message):
        return (await app.invoke({"messages": [message]}, thread=thread)).state.messages

    return run


def one_node(work):
    async def step(state: Count):
        return {"count": await work(state.count)}

    app = _single(Count, step)

    async def run(value):
        return (await app.invoke({"count": value})).state.count

    return run


def tokens(url, via="direct", responses=False):
    app = talker(url, via, responses)

    async def run():
        parts = app.stream({"count": 0}, modes="messages")
        return [text async for part in parts if (text := part.data.text)]

    return run


def talker(url, via="direct", responses=False):
    from stepstream.llm import Model

    name = "openai/responses/gpt-4o-mini" if responses else "openai/gpt-4o-mini"
    model = Model(name, api_base=url, api_key="none", via=via)

    async def talk(state: Count):
        await model.chat("hi")

    return _single(Count, talk)


def counter(steps, store):
    """The compiled graph of `loop`, which the workloads without peers drive for themselves."""

    async def step(state: Count):
        return {"count": state.count + 1}

    return _cycle(step, steps, store)


def emitter(parts):
    """The compiled graph of `events`, likewise."""

    async def emit(state: Count, rt: Runtime):
        for number in range(parts):
            await rt.emit(number)

    return _single(Count, emit)


def _cycle(step, steps, store):
    def route(state: Count):
        return "step" if state.count < steps else END

    graph = StateGraph(Count)
    graph.add_node("step", step)
    graph.add_edge(START, "step")
    graph.add_conditional_edges("step", route, ["step", END])
    return graph.compile(store=store, max_steps=steps + 1)


def _single(schema, node, store=None):
    graph = StateGraph(schema)
    graph.add_node("node", node)
    graph.add_edge(START, "node")
    graph.add_edge("node", END)
    return graph.compile(store=store)
