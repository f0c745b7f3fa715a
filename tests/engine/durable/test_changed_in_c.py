"""Code in C can change a frozen container unseen. The run fails, and the thread stays whole."""

import dataclasses
import heapq
import operator
from contextlib import suppress
from typing import Annotated, Any, TypedDict

import pytest

from stepstream import START, Send, StateGraph, UpdateError
from tests.engine.durable.graphs import Boom, State, answering, collect, line, side_by_side, writes


@dataclasses.dataclass(frozen=True, order=True)
class Job:
    priority: int
    name: Any = dataclasses.field(compare=False)


@dataclasses.dataclass(order=True)
class MutableJob:
    priority: int


TYPES = [Job, MutableJob]


def jobs():
    return [f"{number:02}-{'x' * 80}" for number in range(1, 9)]


PLACES = {
    "a field": (jobs, lambda value: value),
    "a dict": (lambda: {"a": {"b": jobs()}}, lambda value: value["a"]["b"]),
    "a tuple": (lambda: [(1, jobs())], lambda value: value[0][1]),
    "a frozen model": (lambda: Job(1, jobs()), lambda value: value.name),
    "a row": (lambda: [{"q": jobs()} for _ in range(20)], lambda value: value[17]["q"]),
    "a matrix": (lambda: [jobs() for _ in range(20)], lambda value: value[17]),
    "a large state": (lambda: [[jobs()] for _ in range(3000)], lambda value: value[-1][0]),
}
RETURNS = {
    "nothing": lambda value: None,
    "the same": lambda value: {"value": value},
    "a new one": lambda value: {"value": [value, "more text than is tiny"]},
}


async def assert_refused(app, value, restart):
    stream = app.stream({"value": value}, thread="t")
    with pytest.raises(UpdateError, match=r"changed in place, by code such as heapq"):
        await collect(stream)
    loaded = await (await restart(app)).get_state("t")
    assert loaded.status != "completed"
    assert loaded.state == stream.result.state
    return loaded.state


@pytest.mark.parametrize("returns", RETURNS)
@pytest.mark.parametrize("place", PLACES)
async def test_heapq_at_any_depth(store, restart, place, returns):
    make, find = PLACES[place]

    async def pop(state):
        heapq.heappop(find(state.value))
        return RETURNS[returns](state.value)

    app = line(before=writes(n=1), pop=pop).compile(store=store, types=TYPES)
    assert (await assert_refused(app, make(), restart)).value == make()


@pytest.mark.parametrize(
    ("value", "change"),
    [
        ([3, 2, 1], heapq.heapify),
        ([], lambda items: heapq.heappush(items, 1)),
        ([Job(1, "a")], lambda items: heapq.heapreplace(items, Job(1, "b"))),
        ([[Job(1, "a")]] * 20, lambda rows: heapq.heapreplace(rows[9], Job(1, "b"))),
        ([MutableJob(1), MutableJob(2)], heapq.heappop),
        ({"x": 1}, lambda names: eval("x + 1", names)),
        ([{"x": n} for n in range(20)], lambda rows: dict.__setitem__(rows[9], "x", None)),
        ({1}, lambda members: set.add(members, 2)),
    ],
)
async def test_other_changes_with_a_store_or_without(store, restart, value, change):
    graph = line(node=lambda state: change(state.value) and None)
    state = await assert_refused(graph.compile(store=store, types=TYPES), value, restart)
    assert repr(state.value) == repr(value)
    with pytest.raises(UpdateError, match="in field 'value' was changed in place"):
        await graph.compile().invoke({"value": value})


async def test_tasks_that_may_have_seen_the_change_run_again(store, restart):
    changes = [heapq.heappop]

    async def first(state):
        if changes:
            changes.pop()(state.value)

    async def second(state):
        return {"n": len(state.value)}

    app = side_by_side(first=first, second=second).compile(store=store, max_concurrency=1)
    await assert_refused(app, jobs(), restart)
    assert (await app.invoke(None, thread="t")).state == State(n=8, value=jobs())


async def test_a_change_to_the_argument_of_a_send(store):
    graph = StateGraph(State).add_node("pop", lambda items: heapq.heappop(items) and None)
    graph.add_conditional_edges(START, lambda _: Send("pop", jobs()))
    with pytest.raises(UpdateError, match="the argument of a Send was changed"):
        await graph.compile(store=store).invoke({})


async def test_a_change_before_a_question(store, restart):
    async def node(state, rt):
        heapq.heappop(state.value)
        await rt.interrupt("q")

    state = await assert_refused(line(node=node).compile(store=store), jobs(), restart)
    assert state.value == jobs()


async def test_a_change_before_a_failure_is_not_in_the_result(store):
    async def node(state):
        heapq.heappop(state.value)
        raise Boom

    stream = line(node=node).compile(store=store).stream({"value": jobs()})
    with suppress(Boom):
        await collect(stream)
    assert stream.result.state.value == jobs()


async def test_a_readers_change_after_the_run_does_not_reach_the_next(store):
    app = line(node=writes(n=1)).compile(store=store)
    parts = await collect(app.stream({"value": jobs()}, modes="values", thread="t"))
    heapq.heappop(parts[-1].data.value)
    assert (await app.invoke({}, thread="t")).state.value == jobs()


async def test_a_copy_may_be_used_as_a_heap(store):
    async def pop(state):
        heap = list(state.value)
        return {"log": [heapq.heappop(heap)], "value": heap}

    result = await line(pop=pop).compile(store=store).invoke({"value": [1, 2, 3]})
    assert (result.state.log, result.state.value) == ([1], [2, 3])


async def test_an_extended_list_repeats_nothing_after_a_restart_and_an_update(store, restart):
    class Parent(TypedDict):
        log: Annotated[list[str], operator.add]

    class Child(TypedDict):
        log: list[str]

    async def extend(state, rt):
        return {"log": [*state["log"], await rt.interrupt("q")]}

    app = line(Parent, child=line(Child, extend=extend).compile()).compile(store=store)
    waiting = await app.invoke({"log": ["old"]}, thread="t")
    await app.update_state("t", {"log": ["updated"]})
    await store.prune("t")
    result = await (await restart(app)).invoke(answering(waiting, q="new"), thread="t")
    assert result.state["log"] == ["old", "updated", "new"]
