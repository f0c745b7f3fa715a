"""Graphs under gevent: `gevent_worker early|late STORE MODEL_URL` runs each case, and reports.

With `late`, the process is patched after it has built its graphs, as gunicorn's `--preload` has it.
"""

import sys

from gevent import monkey

if sys.argv[1] == "early":
    monkey.patch_all()

import asyncio
import json
import operator
import os
import threading
import time
from typing import Annotated, TypedDict

import gevent

from stepstream import START, StateGraph, open_store


class State(TypedDict):
    log: Annotated[list, operator.add]


def where(state):
    time.sleep(0.01)
    return {"log": [[threading.get_ident(), asyncio._get_running_loop() is None]]}


async def nap(state):
    await asyncio.sleep(0.01)


def speak(state, rt):
    for word in "abc":
        time.sleep(0.001)
        rt.sync.emit(word)


def chain(*bodies):
    graph, last = StateGraph(State), START
    for index, body in enumerate(bodies):
        graph.add_node(f"n{index}", body).add_edge(last, f"n{index}")
        last = f"n{index}"
    return graph


store = open_store(sys.argv[2])
plain, mixed = chain(where).compile(), chain(where, nap, speak, where).compile(store=store)
blocking = [plain.sync, mixed.sync, store.sync]
if sys.argv[1] == "late":
    monkey.patch_all()


def at_once(function, count=5):
    jobs = [gevent.spawn(function) for _ in range(count)]
    return [job.get(timeout=30) for job in jobs]


def keeps_greenlet():
    with mixed.sync.stream({}) as parts:
        list(parts)
    results = [plain.sync.invoke({}), mixed.sync.invoke({}), parts.result]
    seen = [entry for result in results for entry in result.state["log"]]
    return seen == [[threading.get_ident(), True]] * 5


def streams():
    return "".join(part.data for part in mixed.sync.stream({}, modes="custom", buffer=1))


def overlaps():
    both = threading.Barrier(2, timeout=20)
    graph = StateGraph(State)
    for name in "ab":
        graph.add_node(name, lambda _: {"log": [both.wait()]}).add_edge(START, name)
    return sorted(graph.compile().sync.invoke({}).state["log"])


def times_out():
    app = chain(lambda _, rt: time.sleep(rt.context)).compile(store=store).sync
    with gevent.Timeout(0.3, False):
        app.invoke({}, thread="slow", context=60)
    return app.invoke({}, thread="slow", context=0).status


def chats():
    from stepstream.llm import Model

    model = Model("openai/test", api_base=sys.argv[3], api_key="none")
    app = chain(lambda _: {"log": [model.sync.chat("Hi").content]}).compile()
    return [part.data.text for part in app.sync.stream({}, modes="messages")]


def forks():
    mixed.sync.invoke({})
    child = os.fork()
    if child == 0:
        os._exit(0 if all(at_once(keeps_greenlet)) else 1)
    return [all(at_once(keeps_greenlet)), os.waitpid(child, 0)[1]]


report = {
    "keeps its greenlet": at_once(keeps_greenlet),
    "streams": at_once(streams),
    "threads": len(list(store.sync.threads())),
    "overlaps": overlaps(),
    "times out": times_out(),
    "chats": chats(),
    "forks": forks(),
}
store.sync.close()
print(json.dumps(report))
