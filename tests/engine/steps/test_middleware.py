"""Node middleware stands between a task and its node."""

from contextlib import contextmanager

import anyio
import pytest

from stepstream import START, GraphError, MessageChunk, Resume, Retry, Send, StateGraph, UpdateError
from tests.engine.durable.graphs import Boom, State, asks, line, logs, writes


def noting(name, log):
    async def middleware(call, proceed):
        log.append(f"{name}:{call.node}")
        return await proceed(call)

    return middleware


def one(node, **options):
    return StateGraph(State).add_node("a", node, **options).add_edge(START, "a")


async def test_the_graphs_comes_first_then_the_nodes_then_around():
    log = []

    @contextmanager
    def around(rt):
        log.append("around")
        yield

    graph = one(lambda state: log.append("node"), middleware=noting("own", log))
    await graph.compile(middleware=[noting("1", log), noting("2", log)], around=around).invoke({})
    assert log == ["1:a", "2:a", "own:a", "around", "node"]


async def test_it_may_answer_in_the_nodes_place_and_that_is_checked():
    async def answer(call, proceed):
        return {"n": call.input.value}

    app = one(logs("a", fails=1), middleware=answer).compile()
    assert (await app.invoke({"value": 3})).state == State(n=3, value=3)
    with pytest.raises(UpdateError):
        await app.invoke({"value": "three"})


async def test_it_sees_each_attempt_but_not_the_fallback():
    seen = []

    async def watch(call, proceed):
        try:
            return await proceed(call)
        except Boom:
            seen.append(call.runtime.attempt)
            raise

    retry = Retry(attempts=2, delay=0, on=Boom)
    graph = one(logs("a", fails=2), retry=retry, on_failure=lambda state, error: {"n": 1})
    assert (await graph.compile(middleware=watch).invoke({})).state.n == 1
    assert seen == [1, 2]


async def test_its_own_time_does_not_count_toward_the_timeout():
    async def slow(call, proceed):
        await anyio.sleep(0.3)
        return await proceed(call)

    assert (await one(writes(n=1), timeout=0.25, middleware=slow).compile().invoke({})).state.n == 1


async def test_it_is_given_the_argument_of_a_send():
    seen = []

    async def watch(call, proceed):
        seen.append(call.input)
        return await proceed(call)

    graph = StateGraph(State).add_node("a", writes(), middleware=watch)
    graph.add_conditional_edges(START, lambda state: [Send("a", 1), Send("a", 2)])
    await graph.compile().invoke({})
    assert seen == [1, 2]


async def test_a_subgraph_is_one_call_and_its_question_passes_through(store):
    log = []
    app = one(line(ask=asks("q")).compile()).compile(store=store, middleware=noting("m", log))
    [question] = (await app.invoke({}, thread="t")).interrupts
    assert (await app.invoke(Resume({question.id: "yes"}), thread="t")).state.log == ["yes"]
    assert log == ["m:a", "m:a"]


async def test_a_result_that_is_kept_holds_only_what_the_node_wrote():
    kept = []

    async def cache(call, proceed):
        if not kept:
            kept.append(await proceed(call))
        return kept[0]

    def assign(state):
        state.n = 1
        return state

    app = one(assign, middleware=cache).compile()
    for name in ("ann", "bob"):
        result = await app.invoke({"value": name, "log": [name]})
        assert result.state == State(log=[name], n=1, value=name)
    assert kept[0].update == {"n": 1}


async def test_answering_for_a_failed_node_drops_its_messages_and_assignments():
    async def fallback(call, proceed):
        try:
            return await proceed(call)
        except Boom:
            return {"value": "fallback"}

    async def half(state, rt):
        state.n = 1
        await rt.emit(MessageChunk("m", "Hel"))
        raise Boom

    stream = one(half, middleware=fallback).compile().stream({}, modes="messages")
    assert [part.data.kind async for part in stream] == ["text", "discard"]
    assert stream.result.state == State(value="fallback")


async def twice(call, proceed):
    await proceed(call)
    return await proceed(call)


async def forgets_to_return(call, proceed):
    await proceed(call)


async def with_the_input(call, proceed):
    return await proceed(call.input)


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (twice, "proceed twice"),
        (forgets_to_return, "would be lost"),
        (with_the_input, r"proceed\(call\)"),
    ],
)
async def test_a_wrong_call_of_proceed_is_explained(wrong, message):
    with pytest.raises(GraphError, match=message):
        await one(writes(), middleware=wrong).compile().invoke({})


@pytest.mark.parametrize("wrong", [lambda call, proceed: None, "timed", [None]])
def test_anything_but_an_async_function_is_refused(wrong):
    with pytest.raises(GraphError, match="middleware takes functions like"):
        one(writes()).compile(middleware=wrong)
