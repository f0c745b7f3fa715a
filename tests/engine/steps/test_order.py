"""Promise 1: a step's tasks run side by side, and their updates merge in a fixed order."""

from itertools import permutations
from typing import Annotated

import anyio
import msgspec
import pytest

from stepstream import START, Command, Send, StateGraph
from tests.engine.steps.kit import Log, Notes, fields, final, returns, says, side_by_side


@pytest.mark.parametrize("count", [2, 3, 50])
async def test_all_the_tasks_of_a_step_are_running_at_once(count):
    arrived, all_here = [], anyio.Event()

    async def meet(index):
        arrived.append(index)
        if len(arrived) == count:
            all_here.set()
        await all_here.wait()
        return {"log": [str(index)]}

    graph = StateGraph(Notes).add_node(meet)
    graph.add_conditional_edges(START, lambda _: [Send("meet", i) for i in range(count)])
    with anyio.fail_after(10):
        result = await graph.compile().invoke({})
    assert result.state.log == [str(i) for i in range(count)]


async def test_a_task_sees_the_state_as_its_step_began(kind):
    @kind
    class State:
        n: int
        log: Log

    written = anyio.Event()

    async def late(state):
        await written.wait()
        return {"log": [f"saw {fields(state)['n']}"]}

    app = side_by_side(State, early=returns({"n": 2}), late=late).compile()
    async with app.stream({"n": 1}) as parts:
        async for _ in parts:
            written.set()
    assert fields(parts.result.state) == {"n": 2, "log": ["saw 1"]}


@pytest.mark.parametrize("finishing", list(permutations("abc")), ids="".join)
async def test_updates_merge_by_name_whichever_task_ends_first(finishing):
    may_end = {name: anyio.Event() for name in "abc"}

    async def node(_, rt):
        await may_end[rt.node].wait()
        return {"log": [rt.node]}

    async with side_by_side(Notes, c=node, a=node, b=node).compile().stream({}) as parts:
        for name in finishing:
            may_end[name].set()
            assert (await anext(parts)).node == name
        assert await anext(parts, None) is None
    assert parts.result.state.log == ["a", "b", "c"]


def test_sends_merge_after_nodes_as_issued_in_the_order_of_their_senders():
    def sender(*words):
        return returns(Command(goto=[*(Send("echo", word) for word in words), "zulu"]))

    graph = side_by_side(Notes, second=sender("b", "a"), first=sender("d", "c"))
    graph.add_node("echo", lambda word: {"log": [word]}).add_node("zulu", says("zulu"))
    assert final(graph)["log"] == ["zulu", "d", "c", "b", "a"]


def test_keys_do_not_reorder_sends():
    graph = StateGraph(Notes).add_node("echo", lambda word: {"log": [word]})
    graph.add_conditional_edges(START, lambda _: [Send("echo", w, key=w) for w in "cab"])
    assert final(graph)["log"] == ["c", "a", "b"]


async def test_a_reducer_runs_once_per_update_whoever_is_watching(store):
    calls = []

    def total(old, new):
        calls.append(new)
        return old + new

    class State(msgspec.Struct):
        n: Annotated[int, total] = 0

    graph = side_by_side(State, a=returns({"n": 2}), b=returns({"n": 3}))
    app = graph.add_conditional_edges("a", lambda _: []).compile(store=store)
    modes = ["values", "updates", "checkpoints", "tasks", "debug"]
    async for _ in app.stream({"n": 1}, modes=modes, thread="t"):
        pass
    assert (await app.get_state("t")).state.n == 6
    assert calls == [1, 2, 3]


async def test_max_concurrency_bounds_the_tasks_in_flight():
    running, counts, full = set(), [], anyio.Event()

    async def work(index):
        running.add(index)
        counts.append(len(running))
        if len(running) == 3:
            full.set()
        await full.wait()
        await anyio.lowlevel.checkpoint()
        running.remove(index)

    graph = StateGraph(Notes).add_node(work)
    graph.add_conditional_edges(START, lambda _: [Send("work", i) for i in range(20)])
    with anyio.fail_after(10):
        await graph.compile(max_concurrency=3).invoke({})
    assert (len(counts), max(counts)) == (20, 3)
