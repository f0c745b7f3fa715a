"""Every way to stop a run short, and what the thread then says."""

import anyio
import pytest

from stepstream import START, Command, GraphError, Send, StateGraph, StepLimitError
from tests.engine.durable.graphs import (
    NESTINGS,
    State,
    answering,
    as_node,
    asks,
    collect,
    count,
    line,
    logs,
    loop,
    side_by_side,
    standing,
)


def abc(ran=None):
    return line(a=logs("a", ran), b=logs("b", ran), c=logs("c", ran))


async def pause(state):
    return Command(update={"log": ["pause"]}, pause=True)


@pytest.mark.parametrize(
    ("options", "done"),
    [
        ({"pause_before": "a"}, ""),
        ({"pause_before": ["c", "b"]}, "a"),
        ({"pause_after": "b"}, "ab"),
        ({"steps": 0}, ""),
        ({"steps": 2}, "ab"),
    ],
    ids=str,
)
async def test_a_paused_run_goes_on_after_a_restart(store, restart, options, done):
    ran = []
    app = abc(ran).compile(store=store)
    paused = await app.invoke({}, thread="t", **options)
    assert (paused.status, [paused.reason]) == ("paused", [*options])
    assert (paused.state.log, paused.next) == ([*done], ("abc"[len(done)],))
    app = await restart(app)
    assert standing(await app.get_state("t")) == standing(paused)
    finished = await app.invoke(None, thread="t")
    assert (finished.status, finished.reason, finished.next) == ("completed", None, ())
    assert finished.state.log == ran == ["a", "b", "c"]


@pytest.mark.parametrize("options", [{"pause_after": "c"}, {"steps": 3}], ids=str)
async def test_a_pause_with_nothing_left_to_run_is_the_end(store, options):
    result = await abc().compile(store=store).invoke({}, **options)
    assert (result.status, result.reason) == ("completed", None)


async def test_the_same_pause_lets_a_loop_take_one_turn_a_run(store):
    app = loop(count, 3).compile(store=store)
    turns = [await app.invoke(x, thread="t", pause_before="tick") for x in ({}, None, None, None)]
    assert [result.state.n for result in turns] == [0, 1, 2, 3]
    assert turns[-1].status == "completed"


async def test_steps_counts_only_the_roots(store):
    app = line(child=as_node(abc()), d=logs("d")).compile(store=store)
    assert (await app.invoke({}, steps=1)).state.log == ["a", "b", "c"]


async def test_pending_sends_survive_a_pause(store, restart):
    async def work(arg):
        return {"log": [arg]}

    graph = StateGraph(State).add_node(work)
    graph.add_conditional_edges(START, lambda s: [Send("work", (1, 2)), Send("work", None, "k")])
    app = graph.compile(store=store)
    assert (await app.invoke({}, thread="t", pause_before="work")).next == ("work", "work")
    parts = await collect((await restart(app)).stream(None, thread="t"))
    assert {part.task: part.data["work"]["log"] for part in parts} == {
        "1:work:0": [(1, 2)],
        "1:work:k": [None],
    }


async def test_a_half_full_join_survives_a_pause(store, restart):
    graph = side_by_side(a=logs("a"), b=logs("b"))
    graph.add_node("c", logs("c")).add_node("join", logs("join"))
    app = graph.add_edge("b", "c").add_edge(["a", "c"], "join").compile(store=store)
    await app.invoke({}, thread="t", steps=1)
    result = await (await restart(app)).invoke(None, thread="t")
    assert result.state.log == ["a", "b", "c", "join"]


async def test_a_node_pauses_the_run_after_its_step(store, restart):
    graph = side_by_side(a=logs("a"), pause=pause).add_node("z", logs("z")).add_edge("a", "z")
    app = graph.compile(store=store)
    paused = await app.invoke({}, thread="t")
    assert (paused.reason, paused.next, paused.state.log) == ("command", ("z",), ["a", "pause"])
    app = await restart(app)
    assert standing(await app.get_state("t")) == standing(paused)
    assert (await app.invoke(None, thread="t")).state.log == ["a", "pause", "z"]


@pytest.mark.parametrize("nest", NESTINGS)
async def test_a_node_two_graphs_down_pauses_the_whole_run(store, restart, nest):
    ran = []
    inner = line(a=logs("a", ran), pause=pause, b=logs("b", ran))
    app = line(outer=nest(line(inner=nest(inner))), z=logs("z", ran)).compile(store=store)
    paused = await app.invoke({}, thread="t")
    assert (paused.reason, paused.next, ran) == ("command", ("outer",), ["a"])
    app = await restart(app)
    assert standing(await app.get_state("t")) == standing(paused)
    assert (await app.invoke(None, thread="t")).state.log == ["a", "pause", "b", "z"]
    assert ran == ["a", "b", "z"]


@pytest.mark.parametrize("nest", NESTINGS)
async def test_a_pause_at_a_subgraphs_end_stops_its_parent(store, nest):
    app = line(child=nest(line(pause=pause)), z=logs("z")).compile(store=store)
    paused = await app.invoke({}, thread="t")
    assert (paused.reason, paused.next, paused.state.log) == ("command", ("z",), ["pause"])
    assert (await app.invoke(None, thread="t")).status == "completed"


async def test_a_pause_is_kept_while_a_sibling_waits_for_its_answer(store, restart):
    graph = side_by_side(ask=asks("q"), pause=pause).add_node("z", logs("z")).add_edge("ask", "z")
    app = graph.compile(store=store)
    waiting = await app.invoke({}, thread="t")
    result = await (await restart(app)).invoke(answering(waiting, q=1), thread="t")
    assert (result.reason, result.next) == ("command", ("z",))


@pytest.mark.parametrize("depth", [0, 2])
async def test_a_reader_pauses_the_run_at_the_next_barrier(store, restart, depth):
    asked, ran = anyio.Event(), []

    async def first(state, rt):
        await rt.emit("started")
        await asked.wait()
        return {"log": ["first"]}

    graph = line(first=first, second=logs("second", ran))
    for _ in range(depth):
        graph = line(child=as_node(graph))
    app = graph.compile(store=store)
    async with app.stream({}, thread="t", modes="custom") as parts:
        await anext(parts)
        parts.pause()
        asked.set()
        [last] = [part async for part in parts]
    assert (last.type, last.reason, last.data, ran) == ("interrupt", "requested", (), [])
    app = await restart(app)
    assert standing(await app.get_state("t")) == standing(parts.result)
    assert (await app.invoke(None, thread="t")).state.log == ["first", "second"]


async def test_a_paused_stream_ends_with_what_is_next(store):
    parts = await collect(abc().compile(store=store).stream({}, pause_before="b"))
    assert [part.type for part in parts] == ["updates", "interrupt"]
    assert (parts[-1].next, parts[-1].reason) == (("b",), "pause_before")


async def test_max_steps_counts_per_run(store):
    app = loop(count, 5).compile(store=store, max_steps=3)
    with pytest.raises(StepLimitError):
        await app.invoke({}, thread="t")
    stopped = await app.get_state("t")
    assert (stopped.status, stopped.reason, stopped.state.n) == ("paused", "error", 3)
    assert (await app.invoke(None, thread="t")).state.n == 5


@pytest.mark.parametrize("first", [{}, {"pause_before": "look"}], ids=str)
async def test_a_thread_that_is_running_says_so(store, first):
    async def look(state):
        return {"value": (await app.get_state("t")).reason}

    app = line(look=look).compile(store=store)
    await app.invoke({}, thread="t", **first)
    assert (await app.invoke(None, thread="t")).state.value == "running"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pause_before": "bb"}, "Did you mean 'b'"),
        ({"pause_after": ["a", "nothing"]}, "'nothing' in pause_after"),
        ({"steps": -1}, "steps must be a whole number"),
    ],
)
async def test_a_wrong_pause_is_refused(store, options, message):
    with pytest.raises(GraphError, match=message):
        await abc().compile(store=store).invoke({}, **options)
