"""The engine knows whose run a task is in, and what the task has read beside its input."""

import msgspec
import pytest

from stepstream import START, GraphError, StateGraph, open_store
from stepstream.extend import current_task

from .kit import read


class State(msgspec.Struct):
    user: str = ""


def one(node, store=None, **options):
    graph = StateGraph(State).add_node("work", node, **options)
    return graph.add_edge(START, "work").compile(store=store)


def nested(how, leaf, store):
    """A node that reaches `leaf` in one of the ways in which a graph can run another."""
    inner = one(leaf, store if "thread" in how else None)
    options = {"thread": "other"} if "thread" in how else {}

    async def call(state):
        await inner.invoke({}, **options)

    def call_blocking(state):
        inner.sync.invoke({}, **options)

    return {"leaf": leaf, "subgraph": inner}.get(how, call_blocking if "sync" in how else call)


@pytest.mark.parametrize("how", ["leaf", "subgraph", "call", "thread", "sync thread"])
async def test_the_user_goes_down_and_reads_come_up(make_runs, how):
    seen = []

    async def watch(call, proceed):
        before = call.task.reads
        result = await proceed(call)
        seen.append((call.task.user, before, call.task.reads))
        return result

    def leaf(state, rt):
        seen.append(current_task().user)
        assert rt.context is None

    async with open_store(":memory:") as store:
        runs = await make_runs({"graph": one(nested(how, leaf, store), middleware=watch)})
        forged = {"input": {"user": "eve"}, "metadata": {"user": "eve"}}
        await read(runs, await runs.start("graph", user="ada", **forged))
    assert seen == ["ada", ("ada", set(), {"context"})]


async def test_a_run_outside_the_service_has_no_user_and_no_option_gives_it_one():
    seen = []
    app = one(lambda state: seen.append((current_task().user, current_task().reads)))
    await app.invoke({})
    assert seen == [(None, set())]
    with pytest.raises(GraphError, match="no option 'user'"):
        await app.invoke({}, user="eve")
