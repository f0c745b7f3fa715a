"""Made 1-waiting.db and 1-waiting.sql, and holds the graphs that they must be read with.

    python -m tests.checkpoint.formats.make_1_waiting NEW_FILE_OR_POSTGRESQL_URL

Each holds work that release 0.1.0 left unfinished, and threads that it damaged. Only that release
writes these, so never replace the files. The PostgreSQL store also has all that 1.db has. It was
saved with `pg_dump --inserts --no-owner`, less the comments and psql's own commands.
"""

import asyncio
import operator
import sys
from contextlib import suppress
from typing import Annotated, TypedDict

import anyio

from stepstream import END, START, StateGraph, open_store
from stepstream.llm import FakeModel, agent
from stepstream.runs import Runs
from tests.checkpoint.formats import make_1


class State(TypedDict, total=False):
    text: str
    log: Annotated[list[str], operator.add]


def only(name, node):
    return StateGraph(State).add_node(name, node).add_edge(START, name)


def refunds(store, replies, refunded):
    """An agent whose one tool waits for an approval."""

    def refund(order: int) -> str:
        """Pay an order back."""
        refunded.append(order)
        return "Refunded."

    return agent(FakeModel(replies), [refund], approve="refund").compile(store=store)


def reviews(store, drafted):
    """A node that calls a graph by itself, then two side by side that each draft and then ask."""

    async def draft(state):
        drafted.append(state["text"])
        return {"log": [f"draft of {state['text']}"]}

    async def ask(state, rt):
        with suppress(AttributeError):  # while the files are made, both get as far as asking
            await rt.context.wait()
        return {"log": [await rt.interrupt("verdict", {"text": state["text"], "tags": {"x", "y"}})]}

    writer = only("draft", draft).compile()
    reviewer = only("draft", draft).add_node(ask).add_edge("draft", "ask").compile()

    async def review(state):
        logs = {"title": (await writer.invoke({"text": "title"})).state["log"]}

        async def call(text):
            logs[text] = (await reviewer.invoke({"text": text})).state["log"]

        async with anyio.create_task_group() as group:
            group.start_soon(call, "a")
            group.start_soon(call, "b")
        return {"log": [*logs["title"], *logs["a"], *logs["b"]]}

    return only("review", review).compile(store=store)


def shouting():
    """For served runs. With a context, its second step never ends."""

    async def shout(state, rt):
        await rt.emit("shouting")
        return {"log": [state["text"].upper()]}

    async def echo(state, rt):
        if rt.context:
            await anyio.sleep_forever()
        return {"log": ["echo"]}

    return only("shout", shout).add_node(echo).add_edge("shout", "echo").compile()


def research(store):
    """Twice over, a node gives up on two graphs, of which one fails and the other runs on.

    The first that is left behind writes while the node runs for the second time, so its records
    have the path of a graph that is in progress. The second writes when no graph is.
    """

    async def search(state):
        if state["text"] == "bad":
            await anyio.sleep(0.2 if state["log"] else 0)
            raise ConnectionError
        await anyio.sleep(0.3 if state["text"] == "second" else 0.1)
        return {"log": [f"found by the {state['text']} search"], "text": state["text"] * 3}

    async def sum_up(state):
        return {"log": ["summed up"], "text": state["text"] + " and more"}

    researcher = only("search", search).add_node(sum_up).add_edge("search", "sum_up").compile()

    async def lead(state):
        log = state["log"]
        try:
            await asyncio.gather(
                researcher.invoke({"text": "bad", "log": log}),
                researcher.invoke({"text": "second" if log else "first", "log": log}),
            )
        except ConnectionError:
            return {"log": ["gave up"]}

    async def report(state):
        await anyio.sleep(0.3)
        return {"log": ["reported"]}

    async def publish(state, rt):
        return {"log": [await rt.interrupt("publish")]}

    graph = only("lead", lead).add_node(report).add_node(publish)
    graph.add_conditional_edges("lead", lambda s: "lead" if len(s["log"]) < 2 else "report")
    graph.add_conditional_edges("report", lambda s: "publish" if s["text"] == "ask" else END)
    return graph.compile(store=store)


async def fill(store):
    call = FakeModel.call("refund", order=1042)
    await refunds(store, [call], []).invoke({"messages": "Refund 1042."}, thread="agent")
    waiting = await reviews(store, []).invoke({}, thread="calls", context=asyncio.Barrier(2))
    assert len(waiting.interrupts) == 2
    await research(store).invoke({"text": "end"}, thread="damaged")
    await research(store).invoke({"text": "ask"}, thread="damaged and waiting")

    runs = Runs({"shouting": shouting()}, store, context=lambda run: run.thread == "cut short")
    options = {"modes": ["updates", "custom", "values"], "user": "ann"}
    done = await runs.start("shouting", {"text": "hi"}, thread="served", key="k", **options)
    await runs.wait(done.run)
    await runs.start("shouting", {"text": "ho"}, thread="cut short", **options)
    await runs.start("shouting", {"text": "ha"}, thread="cut short", if_busy="wait", **options)
    await anyio.sleep(0.5)
    await runs.close(grace=0)


async def main(where):
    async with open_store(where) as store:
        if where.startswith("postgresql://"):
            await make_1.fill(store)
        await fill(store)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
