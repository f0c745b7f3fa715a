"""LangGraph, with its fastest kind of state, a TypedDict.

Routers are async too, because a plain function would cost it a hop to a worker thread.
"""

import operator
from contextlib import asynccontextmanager
from types import SimpleNamespace
from typing import Annotated, TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

IMPORT = "from langgraph.graph import StateGraph"


class Count(TypedDict):
    count: int


class Batch(TypedDict):
    items: list[int]
    results: Annotated[list[int], operator.add]


class Conversation(TypedDict):
    # `add_messages` would also convert each message and match ids, which no other contender does.
    messages: Annotated[list[dict[str, str]], operator.add]


def open_store(database):
    return _postgres(database) if database.startswith("postgresql://") else _sqlite(database)


def checkpointer(store):
    return store


@asynccontextmanager
async def open_memory(path, namespace, items):
    from langgraph.store.base import PutOp
    from langgraph.store.sqlite.aio import AsyncSqliteStore

    async def get(namespace, key):
        return (await store.aget(namespace, key)).value

    async def search(prefix, where, limit):
        return [item.value for item in await store.asearch(prefix, filter=where, limit=limit)]

    async with AsyncSqliteStore.from_conn_string(path) as store:
        await store.setup()
        for start in range(0, len(items), 1000):
            await store.abatch([PutOp(namespace, *item) for item in items[start : start + 1000]])
        # Unlike its saver, it leaves WAL off, which would cost each put several more disk syncs.
        await store.conn.execute_fetchall("PRAGMA journal_mode=WAL")
        yield SimpleNamespace(put=store.aput, get=get, search=search)


def loop(steps, store=None):
    async def step(state: Count):
        return {"count": state["count"] + 1}

    app = _cycle(step, steps, store)

    async def run(thread):
        options = _durable(thread) if store else {}
        parts = app.astream({"count": 0}, stream_mode="updates", **options)
        return [part["step"]["count"] async for part in parts]

    return run


def cached_loop(steps, store, cache_file):
    """With a store, its SQLite cache. That is a file of its own, where ours is in the store."""
    from langgraph.cache.memory import InMemoryCache
    from langgraph.cache.sqlite import SqliteCache
    from langgraph.types import CachePolicy

    misses = []

    async def step(state: Count):
        misses.append(None)
        return {"count": state["count"] + 1}

    async def again(state: Count):
        return "step" if state["count"] < steps else END

    graph = StateGraph(Count).add_node(step, cache_policy=CachePolicy(ttl=3600))
    graph.add_edge(START, "step").add_conditional_edges("step", again, ["step", END])
    cache = SqliteCache(path=str(cache_file)) if store else InMemoryCache()
    app = graph.compile(checkpointer=store, cache=cache).with_config(recursion_limit=steps + 1)

    async def run(thread):
        return (await app.ainvoke({"count": 0}, **(_durable(thread) if store else {})))["count"]

    return run, misses


def slow_loop(steps, wait, store):
    async def step(state: Count):
        await wait()
        return {"count": state["count"] + 1}

    app = _cycle(step, steps, store)

    async def run(thread):
        return (await app.ainvoke({"count": 0}, **_durable(thread)))["count"]

    return run


def fan_out():
    async def double(item: int):
        return {"results": [item * 2]}

    async def scatter(state: Batch):
        return [Send("double", item) for item in state["items"]]

    graph = StateGraph(Batch)
    graph.add_node("double", double)
    graph.add_conditional_edges(START, scatter, ["double"])
    graph.add_edge("double", END)
    app = graph.compile()

    async def run(items):
        return (await app.ainvoke({"items": items}))["results"]

    return run


def events(parts):
    async def emit(state: Count):
        write = get_stream_writer()
        for number in range(parts):
            write(number)

    app = _single(Count, emit)

    async def run():
        total = 0
        async for number in app.astream({"count": 0}, stream_mode="custom"):
            total += number
        return total

    return run


def chat(reply, store):
    async def respond(state: Conversation):
        return {"messages": [reply(state["messages"][-1])]}

    app = _single(Conversation, respond, store)

    async def run(thread, message):
        return (await app.ainvoke({"messages": [message]}, **_durable(thread)))["messages"]

    return run


def one_node(work):
    async def step(state: Count):
        return {"count": await work(state["count"])}

    app = _single(Count, step)

    async def run(value):
        return (await app.ainvoke({"count": value}))["count"]

    return run


def tokens(url, responses=False):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        model="gpt-4o-mini", base_url=url, api_key="none", use_responses_api=responses
    )

    async def talk(state: Count):
        await model.ainvoke("hi")

    app = _single(Count, talk)

    async def run():
        parts = app.astream({"count": 0}, stream_mode="messages")
        if responses:  # the content is then a list of blocks
            return [b["text"] async for c, _ in parts for b in c.content if b.get("text")]
        return [chunk.content async for chunk, _ in parts if chunk.content]

    return run


def _cycle(step, steps, store):
    async def route(state: Count):
        return "step" if state["count"] < steps else END

    graph = StateGraph(Count)
    graph.add_node("step", step)
    graph.add_edge(START, "step")
    graph.add_conditional_edges("step", route, ["step", END])
    return graph.compile(checkpointer=store).with_config(recursion_limit=steps + 1)


def _single(schema, node, store=None):
    graph = StateGraph(schema)
    graph.add_node("node", node)
    graph.add_edge(START, "node")
    graph.add_edge("node", END)
    return graph.compile(checkpointer=store)


def _durable(thread):
    return {"config": {"configurable": {"thread_id": thread}}, "durability": "sync"}


def _sqlite(path):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    return AsyncSqliteSaver.from_conn_string(path)  # It turns WAL on by itself.


@asynccontextmanager
async def _postgres(url):
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from psycopg.rows import dict_row
    from psycopg_pool import AsyncConnectionPool

    # A pool, as ours has, so that concurrent runs need not queue for one connection.
    settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
    async with AsyncConnectionPool(url, kwargs=settings, open=False) as pool:
        await pool.wait()
        saver = AsyncPostgresSaver(pool)
        await saver.setup()
        yield saver
