"""A thread outlives the code that stored it."""

import operator
from typing import Annotated, Any

import pytest
from msgspec import Struct, defstruct

from stepstream import START, Overwrite, ResumeError, Send, StateGraph
from tests.engine.durable.graphs import (
    Boom,
    State,
    answering,
    as_call,
    as_node,
    asks,
    line,
    logs,
    records,
    side_by_side,
    standing,
    writes,
)

LOG = ("log", Annotated[list[Any], operator.add], [])


def version(name, *fields, module="app"):
    """One release's edition of the class `name`."""
    return defstruct(name, fields, module=module, kw_only=True)


async def assert_refused(app, given, naming):
    before = await records(app)
    with pytest.raises(ResumeError, match=naming):
        await app.invoke(given, thread="t")
    assert await records(app) == before


@pytest.mark.parametrize("nest", [lambda graph: graph, lambda graph: line(child=as_node(graph))])
async def test_a_new_field_takes_its_default(store, nest):
    async def ask(state, rt):
        return {"log": [await rt.interrupt("q", "q?"), state.limit]}

    waiting = await nest(line(ask=asks("q"))).compile(store=store).invoke({}, thread="t")
    wider = version("State", LOG, ("n", int, 0), ("value", Any, None), ("limit", int, 5))
    app = nest(line(wider, ask=ask)).compile(store=store)
    result = await app.invoke(answering(waiting, q="yes"), thread="t")
    assert result.state.log == ["yes", 5]
    assert standing(await app.get_state("t")) == standing(result)


async def test_a_new_field_without_a_default_must_be_set(store):
    await line(a=logs("a")).compile(store=store).invoke({}, thread="t", steps=0)
    app = line(version("State", LOG, ("owner", str)), a=logs("a")).compile(store=store)
    await assert_refused(app, None, "'owner', which has no default")
    await app.update_state("t", {"owner": "ann"})
    assert (await app.invoke(None, thread="t")).state.owner == "ann"


async def test_a_removed_field_is_still_there_after_a_rollback(store):
    old = line(a=logs("a")).compile(store=store)
    await old.invoke({"n": 7}, thread="t")
    await line(version("State", LOG), a=logs("new")).compile(store=store).invoke({}, thread="t")
    assert (await old.invoke({}, thread="t")).state == State(["a", "new", "a"], 7)


async def test_a_changed_reducer_does_not_rewrite_the_past(store):
    await line(a=logs("a"), b=logs("b")).compile(store=store).invoke({}, thread="t")
    newest_first = version("State", ("log", Annotated[list[Any], lambda a, b: b + a], []))
    app = line(newest_first, c=logs("c")).compile(store=store)
    assert (await app.invoke({}, thread="t")).state.log == ["c", "a", "b"]


async def test_new_edges_apply_after_the_pending_node(store):
    await line(a=logs("a"), b=logs("b")).compile(store=store).invoke({}, thread="t", steps=1)
    app = line(b=logs("b"), c=logs("c")).compile(store=store)
    assert (await app.invoke(None, thread="t")).state.log == ["a", "b", "c"]


@pytest.mark.parametrize("way_out", ["goto", "input"])
async def test_pending_work_for_a_node_that_is_gone_is_refused(store, way_out):
    await line(review=logs("old")).compile(store=store).invoke({}, thread="t", steps=0)
    app = line(reviews=logs("new")).compile(store=store)
    await assert_refused(app, None, "node 'review'.*Did you mean 'reviews'")
    assert (await app.get_state("t")).next == ("review",)
    if way_out == "goto":
        await app.update_state("t", goto="reviews")
    assert (await app.invoke(None if way_out == "goto" else {}, thread="t")).state.log == ["new"]


@pytest.mark.parametrize("nest", [as_node, as_call])
async def test_a_node_that_is_gone_from_a_subgraph_loses_no_answer(store, nest):
    old = line(child=nest(line(ask=asks("q")))).compile(store=store)
    answer = answering(await old.invoke({}, thread="t"), q="yes")
    new = line(child=nest(line(renamed=asks("q")))).compile(store=store)
    with pytest.raises(ResumeError, match="node 'ask'"):
        await new.invoke(answer, thread="t")
    # A called graph is known only once its node runs, and by then the answer is stored.
    result = await old.invoke(answer if nest is as_node else None, thread="t")
    assert result.state.log == ["yes"]


async def test_a_fallback_does_not_hide_that_a_thread_no_longer_fits(store):
    def release(child):
        graph = StateGraph(State).add_edge(START, "call")
        graph.add_node("call", as_call(child), on_failure=lambda state, error: {"log": ["gave up"]})
        return graph.compile(store=store)

    waiting = await release(line(ask=asks("q"))).invoke({}, thread="t")
    with pytest.raises(ResumeError, match="node 'ask'"):
        await release(line(renamed=asks("q"))).invoke(answering(waiting, q=1), thread="t")


async def test_a_join_that_is_gone_is_refused(store):
    def release():
        return side_by_side(a=logs("a"), b=logs("b")).add_node("c", logs("c")).add_edge("b", "c")

    old = release().add_node("z", logs("z")).add_edge(["a", "c"], "z").compile(store=store)
    await old.invoke({}, thread="t", steps=1)
    await assert_refused(release().compile(store=store), None, "join")


@pytest.mark.parametrize(
    ("field", "mended"),
    [(("n", str, ""), "7"), (("log", Annotated[list[int], operator.add], []), Overwrite([1]))],
)
async def test_a_value_that_no_longer_fits_is_refused_until_it_is_replaced(store, field, mended):
    await line(a=logs("a")).compile(store=store).invoke({"n": 7}, thread="t")
    app, name = line(version("State", field), a=writes()).compile(store=store), field[0]
    await assert_refused(app, {}, f"field '{name}' that no longer fits")
    with pytest.raises(ResumeError, match=f"'{name}'"):
        await app.get_state("t")
    await app.update_state("t", {name: mended})
    assert getattr((await app.get_state("t")).state, name) in ("7", [1])


async def test_a_finished_tasks_update_that_no_longer_fits_is_refused(store):
    nodes = {"a": writes(n=1), "b": logs("b", fails=1)}
    with pytest.raises(Boom):
        await side_by_side(**nodes).compile(store=store).invoke({}, thread="t")
    app = side_by_side(version("State", LOG), **nodes).compile(store=store)
    await assert_refused(app, None, "field 'n' that no longer fits")


def holding(item, store):
    async def add(state):
        return {"items": [*state.items, item(name="added")]}

    return line(version("State", ("items", list[item], [])), add=add).compile(store=store)


async def test_a_model_that_gained_a_field_and_moved_is_loaded(store, restart):
    await holding(version("Item", ("name", str)), store).invoke({}, thread="t")
    item = version("Item", ("size", int, 3), ("name", str), module="moved")
    app = holding(item, store)
    result = await app.invoke({}, thread="t")
    assert result.state.items == [item(name="added", size=3)] * 2
    assert standing(await (await restart(app)).get_state("t")) == standing(result)


@pytest.mark.parametrize(
    ("item", "naming"),
    [
        (version("Item"), "field 'name', which the class has lost"),
        (version("Item", ("name", str), ("size", int)), "lacks the field 'size'"),
        (version("Item", ("name", int)), "'items'"),
        (version("Renamed", ("name", str)), "holds a Item"),
    ],
)
async def test_a_model_that_no_longer_fits_is_refused(store, item, naming):
    await holding(version("Item", ("name", str)), store).invoke({}, thread="t")
    await assert_refused(holding(item, store), {}, naming)


@pytest.mark.parametrize("order", [list, reversed])
async def test_a_new_class_does_not_take_over_the_values_of_its_namesake(store, order):
    ours, theirs = (version("Item", ("name", str), module=name) for name in ("ours", "theirs"))
    graph = line(a=writes(value=ours(name="x")))
    await graph.compile(store=store, types=[ours]).invoke({}, thread="t")
    app = graph.compile(store=store, types=list(order([ours, theirs])))
    try:
        outcome = type((await app.get_state("t")).state.value)
    except ResumeError as refusal:
        outcome = "refused" if "Item" in str(refusal) else refusal
    assert outcome in (ours, "refused")


async def test_a_sends_argument_that_no_longer_fits_is_refused(store):
    def release(item, arg=None):
        graph = StateGraph(State).add_node("work", logs("work"))
        graph.add_conditional_edges(START, lambda s: Send("work", arg))
        return graph.compile(store=store, types=[item])

    item = version("Item", ("name", str))
    await release(item, item(name="x")).invoke({}, thread="t", steps=0)
    await assert_refused(release(version("Item")), None, "argument for node 'work'")


async def test_a_once_result_that_no_longer_fits_is_refused_and_not_redone(store):
    made = []

    def release(receipt):
        def pay() -> receipt:
            made.append(1)
            return receipt()

        async def node(state, rt):
            await rt.once("pay", pay)
            await rt.interrupt("q")

        return line(node=node).compile(store=store)

    class Receipt(Struct):
        number: int = 1

    waiting = await release(Receipt).invoke({}, thread="t")
    with pytest.raises(ResumeError, match=r"once\('pay'\).*no longer fits"):
        await release(version("Receipt")).invoke(answering(waiting, q=True), thread="t")
    assert made == [1]


async def test_a_question_whose_answer_type_changed_is_asked_anew(store):
    waiting = await line(ask=asks("q", answer=bool)).compile(store=store).invoke({}, thread="t")
    app = line(ask=asks("q", answer=str)).compile(store=store)
    with pytest.raises(ResumeError, match="still open"):
        await app.invoke(answering(waiting, q=True), thread="t")
    assert (await app.get_state("t")).interrupts[0].schema == {"type": "string"}
    assert (await app.invoke(answering(waiting, q="yes"), thread="t")).state.log == ["yes"]
