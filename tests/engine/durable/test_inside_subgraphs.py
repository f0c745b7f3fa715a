"""`history` and `update_state` with `namespace=`."""

import gc
import threading
from datetime import UTC, datetime
from typing import Annotated

import pydantic
import pytest
from msgspec import Struct

from stepstream import (
    END,
    START,
    Command,
    GraphError,
    Overwrite,
    Resume,
    ResumeError,
    Send,
    StateGraph,
    ThreadConflictError,
    UpdateError,
    open_store,
)
from tests.engine.durable.graphs import (
    NESTINGS,
    State,
    answering,
    as_call,
    as_node,
    asks,
    count,
    keys,
    line,
    logs,
    loop,
    records,
    side_by_side,
    standing,
)


async def pay(state, rt):
    await rt.interrupt("approve")
    return {"log": [f"paid {state.n}"]}


def payment():
    return line(a=logs("a"), pay=pay, z=logs("z"))


def log_of(result):
    """A called graph's state is a dict."""
    return result.state["log"] if isinstance(result.state, dict) else result.state.log


async def approve(app, thread="t"):
    answers = {question.id: True for question in (await app.get_state(thread)).interrupts}
    return await app.invoke(Resume(answers), thread=thread)


@pytest.mark.parametrize("outer", [as_node, as_call])
@pytest.mark.parametrize("inner", NESTINGS)
async def test_a_waiting_subgraph_is_read_corrected_and_forked(store, restart, outer, inner):
    app = line(outer=outer(line(inner=inner(payment())))).compile(store=store)
    [question] = (await app.invoke({}, thread="t")).interrupts
    inside = {"namespace": question.namespace}

    corrected = await app.update_state("t", {"n": 50, "log": ["mine"]}, **inside)

    assert (corrected.next, corrected.interrupts) == (("pay",), (question,))
    app = await restart(app)
    history = await app.history("t", **inside)
    assert standing(history[0]) == standing(corrected)
    assert [log_of(past) for past in history] == [["a", "mine"], ["a"], []]
    assert [past.parent_id for past in history] == [*(p.checkpoint_id for p in history[1:]), None]
    assert (await approve(app)).state.log == ["a", "mine", "paid 50", "z"]

    fork = await app.fork("t", at=history[1].checkpoint_id)
    await app.invoke(None, thread=fork.thread)
    assert (await approve(app, fork.thread)).state.log == ["a", "paid 0", "z"]


async def test_history_lists_each_time_that_the_subgraph_ran_and_can_be_paged(store):
    app = line(inner=as_node(loop(count, 100)), after=logs("after")).compile(store=store)
    await app.invoke({}, thread="t", durability="exit")
    await app.invoke({"n": 98}, thread="t")
    paged, before = [], None
    while page := await app.history("t", before, 40, ["inner"]):
        paged, before = paged + page, page[-1].checkpoint_id
    assert [past.state.n for past in paged] == [100, 99, 98, *range(100, -1, -1)]
    assert [past.state.n for past in paged if past.parent_id is None] == [98, 0]
    for past in paged[:4]:
        assert standing(await app.get_state("t", past.checkpoint_id, ["inner"])) == standing(past)


async def test_a_namespace_that_has_not_run_has_no_history_and_a_wrong_one_is_refused(store):
    app = line(ask=asks("q"), inner=as_node(payment())).compile(store=store)
    await app.invoke({}, thread="t")
    assert await app.history("t", namespace=["inner"]) == []
    with pytest.raises(GraphError, match="Did you mean 'inner'"):
        await app.history("t", namespace=["iner"])
    with pytest.raises(GraphError, match="namespace takes names"):
        await app.history("t", namespace=[1])
    for thread in ("t", "unknown"):
        with pytest.raises(ResumeError, match="no subgraph 'inner' in progress"):
            await app.update_state(thread, {"n": 1}, namespace=["inner"])
    assert await store.info("unknown") is None


async def test_a_correction_goes_up_as_a_nodes_write_does(store):
    app = line(inner=as_node(payment())).compile(store=store)
    await app.invoke({"n": 500, "log": ["old"]}, thread="t")
    await app.update_state("t", {"n": 50, "log": Overwrite(["new"])}, namespace=["inner"])
    assert (await app.get_state("t")).state == State(["old"], 500)
    await app.update_state("t", {})
    await store.prune("t")
    assert (await approve(app)).state == State(["new", "paid 50", "z"], 50)


async def test_each_copy_of_a_send_is_corrected_apart(store):
    graph = StateGraph(State).add_node("each", as_node(line(pay=pay)))
    sends = [Send("each", {"n": 1}), Send("each", {"n": 2}, key="k"), Send("each", {"n": 3})]
    app = graph.add_conditional_edges(START, lambda state: sends).compile(store=store)
    await app.invoke({}, thread="t")
    await app.update_state("t", {"n": 10}, namespace=["each:0"])
    await app.update_state("t", {"n": 20, "log": ["mine"]}, namespace=["each:k"])
    assert [past.state.n for past in await app.history("t", namespace=["each:k"])] == [20, 2]
    assert (await approve(app)).state == State(["paid 10", "mine", "paid 20", "paid 3"], 0)


@pytest.mark.parametrize("nest", [as_node, as_call])
@pytest.mark.parametrize(("goto", "rest"), [("z", ["z"]), (END, [])])
async def test_goto_drops_only_the_subgraphs_questions(store, restart, nest, goto, rest):
    inner = side_by_side(b=logs("b"), pay=pay).add_node("z", logs("z"))
    app = side_by_side(inner=nest(inner), other=asks("q")).compile(store=store)
    await app.invoke({}, thread="t")
    await app.update_state("t", {"log": ["mine"]}, goto, ["inner"])
    app = await restart(app)
    assert keys(await app.get_state("t")) == ["q"]
    assert (await approve(app)).state.log == ["b", "mine", *rest, True]


async def test_goto_drops_a_result_that_was_meant_for_the_parent(store):
    inner = side_by_side(leave=lambda s: Command(update={"n": 9}, parent=True), pay=pay)
    app = line(inner=as_node(inner)).compile(store=store)
    await app.invoke({}, thread="t")
    assert (await app.update_state("t", goto="pay", namespace=["inner"])).state.n == 0
    await app.invoke(None, thread="t")
    assert (await approve(app)).state == State(["paid 0"], 0)


async def test_an_answer_to_the_old_value_does_not_approve_the_corrected_one(store):
    async def confirm(state, rt):
        return {"log": [await rt.interrupt("q", state.n)]}

    app = line(inner=as_node(line(confirm=confirm))).compile(store=store)
    waiting = await app.invoke({"n": 5}, thread="t")
    await app.update_state("t", {"n": 5000}, namespace=["inner"])
    [again] = (await app.invoke(answering(waiting, q="yes"), thread="t")).interrupts
    assert again.value == 5000


class Amount(pydantic.BaseModel):
    cents: int


class Invoice(Struct):
    amount: Amount | None = None
    at: datetime | None = None
    lines: Annotated[list[str], lambda old, new: sorted(old + new)] = []


def invoicing():
    return line(Invoice, ask=lambda state, rt: {"lines": [rt.sync.interrupt("q")]}).compile()


async def test_a_called_graph_is_corrected_by_its_own_class_and_not_started_afresh(store):
    child = invoicing()

    async def call(state):
        for lines in (["first"], ["second"]):
            invoice = (await child.invoke({"lines": lines, "at": datetime.now(UTC)})).state
        return {"log": invoice.lines, "n": invoice.amount.cents}

    app = line(call=call).compile(store=store)
    first = await app.invoke({}, thread="t")
    second = await app.invoke(answering(first, q="x"), thread="t")
    inside = {"namespace": second.interrupts[0].namespace}
    assert inside == {"namespace": ("call#2",)}
    with pytest.raises(UpdateError, match="wrong type to 'amount'"):
        await app.update_state("t", {"amount": 5}, **inside)
    await app.update_state("t", {"amount": Amount(cents=5), "lines": ["a"]}, **inside)
    result = await app.invoke(answering(second, q="y"), thread="t")
    assert result.state == State(["a", "second", "y"], 5)


async def test_a_graph_that_its_node_builds_has_to_be_built_to_be_corrected(store):
    def build():
        return line(Invoice, built=lambda s, rt: {"lines": [rt.sync.interrupt("q")]}).compile()

    async def call(state):
        return {"log": (await build().invoke({})).state.lines}

    app = line(call=call).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    gc.collect()
    with pytest.raises(ResumeError, match="keep a reference"):
        await app.update_state("t", {"lines": ["a"]}, namespace=["call"])
    _kept = build()
    await app.update_state("t", {"lines": ["a"]}, namespace=["call"])
    assert (await app.invoke(answering(waiting, q="b"), thread="t")).state.log == ["a", "b"]


@pytest.mark.parametrize(
    ("update", "goto", "error"),
    [
        ({"n": "text"}, None, UpdateError),
        ({"log": [object()]}, "z", UpdateError),
        ({}, "inner", GraphError),
    ],
)
async def test_a_wrong_update_changes_nothing(store, update, goto, error):
    app = line(inner=as_node(payment())).compile(store=store)
    await app.invoke({}, thread="t")
    before = await records(app)
    with pytest.raises(error):
        await app.update_state("t", update, goto, ["inner"])
    assert await records(app) == before
    assert (await approve(app)).status == "completed"


async def test_a_running_subgraph_cannot_be_updated(store):
    async def meddle(state, rt):
        await app.update_state(rt.thread, {"n": 1}, namespace=rt.namespace)

    app = line(inner=as_node(line(meddle=meddle))).compile(store=store)
    with pytest.raises(ThreadConflictError):
        await app.invoke({})


def test_a_blocking_correction_is_validated_and_merged_in_the_callers_thread():
    threads = []

    def total(old, new):
        threads.append(threading.current_thread())
        return old + new

    class Order(pydantic.BaseModel):
        amount: Annotated[int, total, pydantic.Field(ge=0)] = 0

    inner = line(Order, ask=lambda state, rt: rt.sync.interrupt("q")).compile()
    app = line(inner=inner).compile(store=open_store(":memory:")).sync
    app.invoke({}, thread="t")
    with pytest.raises(UpdateError, match="amount"):
        app.update_state("t", {"amount": -5}, namespace=["inner"])
    assert app.update_state("t", {"amount": 5}, namespace=["inner"]).state.amount == 5
    assert set(threads) == {threading.current_thread()}
