"""Deferred nodes and async routers, on a thread that stops and goes on."""

from contextlib import suppress

import anyio
import pytest

from stepstream import END, START, ResumeError, Send, StateGraph
from tests.engine.durable.graphs import (
    NESTINGS,
    Boom,
    State,
    answering,
    asks,
    count,
    line,
    logs,
    loop,
    records,
)


def deferring(middle, defer=True):
    """`last` is reached from `a`, and has to wait for `middle` and `c`."""
    graph = line(a=logs("a"), middle=middle, c=logs("c"))
    return graph.add_node("last", logs("last"), defer=defer).add_edge("a", "last")


@pytest.mark.parametrize("nest", NESTINGS)
async def test_a_deferred_node_waits_through_a_question_and_a_restart(store, restart, nest):
    app = line(inner=nest(deferring(asks("q")))).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    await store.prune("t")
    result = await (await restart(app)).invoke(answering(waiting, q="yes"), thread="t")
    assert result.state.log == ["a", "yes", "c", "last"]


async def test_waiting_sends_come_back_from_any_record_and_from_a_snapshot(store):
    graph = loop(count, 3).add_node("last", lambda arg: {"log": [arg["n"]]}, defer=True)
    for source in (START, "tick"):
        graph.add_conditional_edges(source, lambda s: Send("last", {"n": s.n}))
    app = graph.compile(store=store)
    whole = await app.invoke({}, thread="t")
    assert whole.state.log == [0, 1, 2, 3]
    for at in range(1, whole.checkpoint_id):
        for is_pruned in (False, True):
            thread = await store.fork("t", at=at)
            if is_pruned:
                await store.prune(thread)
            assert (await app.invoke(None, thread=thread)).state == whole.state


async def test_a_waiting_send_is_not_stored_again_at_each_step(store):
    graph = loop(count, 50).add_node("last", lambda arg: None, defer=True)
    graph.add_conditional_edges(START, lambda s: Send("last", "x" * 10_000))
    app = graph.compile(store=store)
    await app.invoke({}, thread="t", durability="exit")
    assert sum(len(record.body) for record in await records(app)) < 25_000


@pytest.mark.parametrize(
    ("goto", "log"),
    [
        (None, ["a", "b", "c", "last"]),
        ("c", ["a", "c", "last"]),
        (["last", "middle"], ["a", "last", "b", "c"]),
        (END, ["a"]),
    ],
    ids=str,
)
async def test_an_update_leaves_a_deferred_node_waiting_unless_it_says(store, restart, goto, log):
    app = deferring(logs("b")).compile(store=store)
    await app.invoke({}, thread="t", steps=1)
    await app.update_state("t", {"n": 1}, goto)
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == log


async def test_new_input_drops_a_deferred_node_that_was_waiting(store, restart):
    graph = deferring(logs("b"))
    await graph.compile(store=store).invoke({}, thread="t", steps=1)
    app = await restart(line(z=logs("z")).compile())
    with pytest.raises(ResumeError, match="work pending"):
        await app.invoke(None, thread="t")
    assert (await app.invoke({}, thread="t")).state.log == ["a", "z"]


async def test_a_node_that_a_deploy_no_longer_defers_still_runs(store):
    await deferring(logs("b")).compile(store=store).invoke({}, thread="t", steps=1)
    result = await deferring(logs("b"), defer=False).compile(store=store).invoke(None, thread="t")
    assert result.state.log == ["a", "b", "c", "last"]


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
async def test_an_async_router_that_is_stopped_runs_again_and_its_node_does_not(
    store, restart, how
):
    ran = []

    async def router(state):
        if state.n:
            return "b"
        assert (await app.fork("t")).checkpoint_id == 2  # so a crash here would keep the result too
        if how == "fails":
            raise Boom
        scope.cancel()
        return await anyio.sleep_forever()

    graph = line(a=logs("a", ran)).add_node("b", logs("b")).add_conditional_edges("a", router)
    app = graph.compile(store=store)
    with suppress(Boom), anyio.CancelScope() as scope:
        await app.invoke({}, thread="t")
    app = await restart(app)
    assert (await app.get_state("t")).reason == ("error" if how == "fails" else "cancelled")
    await app.update_state("t", {"n": 1})
    assert ((await app.invoke(None, thread="t")).state.log, ran) == (["a", "b"], ["a"])


async def test_a_run_that_is_cancelled_in_its_entry_router_leaves_the_thread_free(store):
    async def router(state):
        if not state.n:
            scope.cancel()
            await anyio.sleep_forever()
        return "a"

    graph = StateGraph(State).add_node("a", logs("a")).add_conditional_edges(START, router)
    app = graph.compile(store=store)
    with anyio.CancelScope() as scope:
        async with app.stream({}, thread="t"):
            pass
    assert (await app.get_state("t")).status == "new"
    assert (await app.invoke({"n": 1}, thread="t")).state.log == ["a"]
