"""`None` continues a thread after an error, a cancel or a failed merge. New input starts afresh."""

import anyio
import pytest

from stepstream import START, Command, GraphError, ResumeError, Retry, Send, StateGraph, UpdateError
from tests.engine.durable.graphs import (
    NESTINGS,
    Boom,
    State,
    answering,
    as_call,
    as_node,
    collect,
    line,
    logs,
    records,
    side_by_side,
    standing,
    writes,
)


async def fail(app, given, error=Boom):
    with pytest.raises(error):
        await app.invoke(given, thread="t")


async def test_only_the_failed_node_runs_again(store, restart):
    ran = []
    app = line(a=logs("a", ran), b=logs("b", ran, fails=1), c=logs("c", ran)).compile(store=store)
    await fail(app, {})
    app = await restart(app)
    failed = await app.get_state("t")
    assert (failed.status, failed.reason, failed.next) == ("paused", "error", ("b",))
    assert (await app.invoke(None, thread="t")).state.log == ["a", "b", "c"]
    assert ran == ["a", "b", "b", "c"]


async def test_a_stored_task_is_silent_and_one_that_runs_again_emits_again(store, restart):
    def emitting(name, fails=0):
        log = logs(name, fails=fails)

        async def node(state, rt):
            await rt.emit(name)
            return await log(state)

        return node

    graph = side_by_side(a=emitting("a", fails=1), b=emitting("b"))
    app = graph.compile(store=store, on_error="finish")
    await fail(app, {})
    app = await restart(app)
    assert (await app.get_state("t")).next == ("a",)
    stream = app.stream(None, thread="t", modes=["custom", "updates", "tasks"])
    assert [(part.type, part.node) for part in await collect(stream)] == [
        *(("tasks", "a"), ("custom", "a"), ("tasks", "a"), ("updates", "a"))
    ]
    assert stream.result.state.log == ["a", "b"]


async def test_a_stored_tasks_jumps_are_kept(store, restart):
    async def jump(state):
        return Command(goto=["named", Send("sent", ("arg",))], follow_edges=False)

    async def sent(arg):
        return {"log": [arg]}

    graph = side_by_side(jump=jump, z=logs("z", fails=1)).add_node(sent)
    graph.add_node("named", logs("named")).add_node("skipped", logs("skipped"))
    app = graph.add_edge("jump", "skipped").compile(store=store, on_error="finish")
    await fail(app, {})
    result = await (await restart(app)).invoke(None, thread="t")
    assert result.state.log == ["z", "named", ("arg",)]


@pytest.mark.parametrize("nest", NESTINGS)
async def test_a_subgraph_goes_on_where_it_failed(store, restart, nest):
    ran = []
    inner = line(b=logs("b", ran), c=logs("c", ran, fails=1))
    app = line(outer=nest(line(a=logs("a", ran), inner=nest(inner)))).compile(store=store)
    await fail(app, {})
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == ["a", "b", "c"]
    assert ran == ["a", "b", "c", "c"]


async def test_a_fan_out_does_not_redo_finished_items(store, restart):
    ran = []

    async def work(state):
        ran.append(state.n)
        if ran == [0, 1, 2]:
            raise Boom
        return {"log": [state.n]}

    graph = StateGraph(State).add_node("child", as_node(line(work=work)))
    graph.add_conditional_edges(START, lambda s: [Send("child", {"n": n}) for n in range(4)])
    app = graph.compile(store=store, max_concurrency=1)
    await fail(app, {})
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == [0, 1, 2, 3]
    assert ran == [0, 1, 2, 2, 3]


async def test_a_failed_router_does_not_repeat_its_node(store, restart):
    ran, routed = [], []

    def route(state):
        routed.append(state.log)
        if len(routed) == 1:
            raise Boom
        return "b"

    graph = line(a=logs("a", ran)).add_node("b", logs("b", ran))
    app = graph.add_conditional_edges("a", route).compile(store=store)
    await fail(app, {})
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == ran == ["a", "b"]


@pytest.mark.parametrize("how", ["cancel", "leave", "break"])
async def test_a_cancelled_run_goes_on(store, how):
    ran = []

    async def hang(state):
        ran.append("hang")
        if ran.count("hang") == 1:
            await anyio.sleep_forever()
        return {"log": ["hang"]}

    app = side_by_side(hang=hang, quick=logs("quick", ran)).compile(store=store)
    if how == "leave":
        async with app.stream({}, thread="t") as parts:
            await anext(parts)
    else:
        with anyio.CancelScope() as scope:
            async for _ in app.stream({}, thread="t"):
                if how == "break":
                    break
                scope.cancel()
    stopped = await app.get_state("t")
    assert (stopped.status, stopped.reason, stopped.next) == ("paused", "cancelled", ("hang",))
    assert (await app.invoke(None, thread="t")).state.log == ["hang", "quick"]
    assert ran == ["hang", "quick", "hang"]


def at_first(update, name, ran):
    """A node that returns `update` the first time, and after that logs its name."""

    async def node(state):
        ran.append(name)
        return update if ran.count(name) == 1 else {"log": [name]}

    return node


@pytest.mark.parametrize("nested", [False, True])
async def test_after_a_clash_only_the_tasks_at_fault_run_again(store, restart, nested):
    ran = []
    graph = side_by_side(
        a=at_first({"n": 1}, "a", ran), b=logs("b", ran), c=at_first({"n": 2}, "c", ran)
    )
    app = (line(child=as_node(graph)) if nested else graph).compile(store=store)
    await fail(app, {}, UpdateError)
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == ["a", "b", "c"]
    assert sorted(ran) == ["a", "a", "b", "c", "c"]


@pytest.mark.parametrize("shape", [line, side_by_side])
@pytest.mark.parametrize("update", [{"log": "text"}, {"value": object()}], ids=["reducer", "store"])
async def test_a_task_whose_write_was_refused_runs_again(store, restart, shape, update):
    ran = []
    app = shape(a=logs("a", ran), b=at_first(update, "b", ran)).compile(store=store)
    await fail(app, {}, UpdateError)
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == ["a", "b"]
    assert ran == ["a", "b", "b"]


async def test_subgraphs_whose_writes_clash_run_again(store, restart):
    ran = []
    children = {name: as_node(line(x=at_first({"n": 1}, name, ran))) for name in "ab"}
    app = side_by_side(**children).compile(store=store)
    await fail(app, {}, UpdateError)
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == ["a", "b"]


async def test_a_task_whose_sends_clash_runs_again(store, restart):
    twice = Command(goto=[Send("work", 1, key="same"), Send("work", 2, key="same")])
    app = line(a=at_first(twice, "a", [])).add_node("work", logs("work")).compile(store=store)
    await fail(app, {}, GraphError)
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == ["a"]


async def test_a_retry_calls_its_graphs_afresh(store):
    ran = []
    child = line(a=logs("a", ran), b=logs("b", ran, fails=1))
    app = line(call=as_call(child)).compile(store=store, retry=Retry(delay=0))
    await app.invoke({}, thread="t")
    assert (await app.get_state("t")).state.log == ["a", "b"]
    assert ran == ["a", "b", "a", "b"]


async def test_a_fallback_calls_a_graph_of_its_own(store):
    spare = as_call(line(spare=logs("spare")))

    async def fall_back(state, error):
        return await spare(state)

    graph = StateGraph(State).add_edge(START, "call")
    graph.add_node("call", as_call(line(a=logs("a"), b=logs("b", fails=9))), on_failure=fall_back)
    app = graph.compile(store=store)
    await app.invoke({}, thread="t")
    assert (await app.get_state("t")).state.log == ["spare"]


async def test_new_input_keeps_stored_results_and_drops_pending_tasks(store, restart):
    graph = side_by_side(a=logs("a", fails=1), b=logs("b"))
    app = graph.compile(store=store, on_error="finish")
    await fail(app, {})
    app = await restart(app)
    result = await app.invoke({"log": ["input"]}, thread="t")
    assert result.state.log == ["b", "input", "a", "b"]
    assert standing(await app.get_state("t")) == standing(result)


async def test_new_input_starts_at_the_entry(store):
    app = line(a=logs("a"), b=logs("b")).compile(store=store)
    await app.invoke({}, thread="t", steps=1)
    assert (await app.invoke({}, thread="t")).state.log == ["a", "a", "b"]


async def test_new_input_drops_stored_results_that_clash(store, restart):
    graph = side_by_side(a=writes(n=1), b=writes(n=2), c=logs("c"), d=logs("d", fails=1))
    app = graph.compile(store=store, on_error="finish")
    await fail(app, {})
    app = await restart(app)
    await app.invoke({}, thread="t", steps=0)
    assert (await app.get_state("t")).state == State(log=["c"])


async def test_wrong_input_changes_nothing(store):
    app = line(a=logs("a"), b=logs("b")).compile(store=store)
    await app.invoke({}, thread="t", steps=1)
    before = await records(app), standing(await app.get_state("t"))
    await fail(app, {"n": "text"}, UpdateError)
    await fail(app, {"value": object()}, UpdateError)
    assert (await records(app), standing(await app.get_state("t"))) == before


async def test_continuing_a_completed_thread_does_nothing(store, restart):
    app = line(a=logs("a")).compile(store=store)
    finished = await app.invoke({}, thread="t")
    assert standing(await app.invoke(None, thread="t")) == standing(finished)
    assert standing(await (await restart(app)).invoke(None, thread="t")) == standing(finished)


async def test_an_unknown_thread_is_new_and_cannot_be_continued(store):
    app = line(a=logs("a")).compile(store=store)
    with pytest.raises(ResumeError, match="no thread 'typo'"):
        await app.invoke(None, thread="typo")
    unknown = await app.get_state("typo")
    assert (unknown.status, unknown.state, unknown.checkpoint_id) == ("new", State(), None)


async def test_a_task_keeps_its_id_when_it_runs_again_and_no_other_takes_it(store, restart):
    ids = []

    async def node(state, rt):
        ids.append(rt.task_id)
        raise Boom

    app = line(node=node).compile(store=store)
    for given in ({}, None, {}):
        await fail(app := await restart(app), given)
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize("shape", [line, side_by_side])
async def test_a_subgraphs_write_that_equals_the_whole_field_outlives_a_question(store, shape):
    async def ask(state, rt):
        await rt.interrupt("q")

    app = line(child=shape(again=writes(log=["x"]), ask=ask).compile()).compile(store=store)
    waiting = await app.invoke({"log": ["x"]}, thread="t")
    assert (await app.invoke(answering(waiting, q=1), thread="t")).state.log == ["x", "x"]
