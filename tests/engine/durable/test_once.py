"""`rt.once`: an effect that is not repeated when its task runs again."""

import threading
from functools import partial

import anyio
import pytest
from msgspec import Struct

from stepstream import START, Retry, Send, StateGraph, UpdateError, get_runtime
from tests.engine.durable.graphs import (
    NESTINGS,
    Boom,
    State,
    answering,
    as_node,
    keys,
    line,
    logs,
    loop,
    side_by_side,
)


class Receipt(Struct):
    number: int


class Bank:
    def __init__(self):
        self.paid = []

    def pay(self, amount) -> Receipt:
        self.paid.append(amount)
        return Receipt(len(self.paid))

    async def pay_async(self, amount) -> "Receipt":
        return self.pay(amount)

    def __call__(self, amount) -> Receipt:
        return self.pay(amount)


@pytest.fixture
def bank():
    return Bank()


def pays_then_asks(pay, key="q"):
    async def node(state, rt):
        receipt = await rt.once("pay", pay, amount=key)
        await rt.interrupt(key)
        return {"log": [receipt.number]}

    return node


FUNCTIONS = {
    "plain": lambda bank: bank.pay,
    "async": lambda bank: bank.pay_async,
    "partial": lambda bank: partial(Bank.pay_async, bank),
    "callable object": lambda bank: bank,
}


@pytest.mark.parametrize("function", FUNCTIONS)
async def test_a_result_comes_back_as_the_class_that_its_function_declares(
    store, restart, bank, function
):
    app = line(pay=pays_then_asks(FUNCTIONS[function](bank))).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    result = await (await restart(app)).invoke(answering(waiting, q=True), thread="t")
    assert (result.state.log, bank.paid) == ([1], ["q"])


async def test_a_plain_def_node_has_once_too(store, bank):
    def node(state, rt):
        receipts = [rt.sync.once("a", bank.pay, 1), rt.sync.once("b", bank.pay_async, 2)]
        rt.sync.interrupt("q")
        return {"log": [receipt.number for receipt in receipts]}

    app = line(node=node).compile(store=store)
    result = await app.invoke(answering(await app.invoke({}, thread="t"), q=True), thread="t")
    assert result.state.log == bank.paid == [1, 2]


@pytest.mark.parametrize("nest", NESTINGS)
async def test_once_holds_in_parallel_tasks_two_graphs_down(store, restart, bank, nest):
    inner = side_by_side(**{key: pays_then_asks(bank.pay_async, key) for key in "ab"})
    app = line(outer=nest(line(inner=nest(inner)))).compile(store=store)
    result = await app.invoke({}, thread="t")
    for key in "ba":
        app = await restart(app)
        result = await app.invoke(answering(result, **{key: True}), thread="t")
    assert (sorted(result.state.log), sorted(bank.paid)) == ([1, 2], ["a", "b"])


def pays_then_fails(bank):
    after = logs("after", fails=1)

    async def node(state, rt):
        await rt.once("pay", bank.paid.append, 1)  # None is a result too
        return await after(state)

    return node


@pytest.mark.parametrize("has_store", [True, False])
async def test_a_retry_does_not_repeat_it(store, bank, has_store):
    graph = line(pay=pays_then_fails(bank))
    await graph.compile(store=store if has_store else None, retry=Retry(delay=0)).invoke({})
    assert bank.paid == [1]


async def test_continuing_after_an_error_does_not_repeat_it(store, restart, bank):
    app = line(pay=pays_then_fails(bank)).compile(store=store)
    with pytest.raises(Boom):
        await app.invoke({}, thread="t")
    assert (await (await restart(app)).invoke(None, thread="t")).status == "completed"
    assert bank.paid == [1]


async def test_a_failed_merge_does_not_repeat_it(store, restart, bank):
    updates = [{"log": "not a list"}, {"log": ["mended"]}]

    async def node(state, rt):
        await rt.once("pay", bank.pay, 1)
        return updates.pop(0)

    app = line(child=as_node(line(node=node))).compile(store=store)
    with pytest.raises(UpdateError):
        await app.invoke({}, thread="t")
    result = await (await restart(app)).invoke(None, thread="t")
    assert (result.state.log, bank.paid) == (["mended"], [1])


class SlowBank(Bank):
    """Its payments hang until `release` is set."""

    def __init__(self):
        super().__init__()
        self.started, self.release = threading.Event(), threading.Event()

    def pay(self, amount) -> Receipt:
        receipt = super().pay(amount)
        self.started.set()
        self.release.wait(60)
        return receipt


@pytest.mark.parametrize("kind", ["async def", "def"])
async def test_a_plain_function_that_a_siblings_failure_cut_off_is_not_called_again(store, kind):
    bank, flaky = SlowBank(), logs("flaky", fails=1)

    async def pay(state, rt):
        return {"n": (await rt.once("pay", bank.pay, 1)).number}

    def pay_blocking(state, rt):
        return {"n": rt.sync.once("pay", bank.pay, 1).number}

    async def sibling(state):
        await anyio.to_thread.run_sync(bank.started.wait, 60)
        return await flaky(state)

    graph = side_by_side(pay=pay_blocking if kind == "def" else pay, sibling=sibling)
    app = graph.compile(store=store)
    with pytest.raises(Boom):
        await app.invoke({}, thread="t")
    bank.release.set()
    assert ((await app.invoke(None, thread="t")).state.n, bank.paid) == (1, [1])


async def test_a_retry_joins_a_plain_function_that_is_still_running(store):
    bank = SlowBank()

    async def pay(state, rt):
        async with anyio.create_task_group() as group:
            group.start_soon(rt.once, "pay", bank.pay, 1)
            await anyio.to_thread.run_sync(bank.started.wait, 60)
            if rt.attempt == 1:
                raise Boom
            await anyio.lowlevel.checkpoint()
            bank.release.set()

    await line(pay=pay).compile(store=store, retry=Retry(delay=0)).invoke({})
    assert bank.paid == [1]


async def test_a_function_that_raised_is_called_again(store):
    flaky = logs("flaky", ran := [], fails=1)

    async def node(state, rt):
        try:
            await rt.once("try", flaky, state)
        except Boom:
            await rt.once("try", flaky, state)
        await rt.interrupt("q")

    app = line(node=node).compile(store=store)
    await app.invoke(answering(await app.invoke({}, thread="t"), q=True), thread="t")
    assert ran == ["flaky", "flaky"]


async def test_each_use_of_a_key_in_a_task_is_an_effect_of_its_own(store, bank):
    async def node(state, rt):
        numbers = [(await rt.once("pay", bank.pay, n)).number for n in (10, 20)]
        await rt.interrupt("q")
        return {"log": numbers}

    app = line(node=node).compile(store=store)
    result = await app.invoke(answering(await app.invoke({}, thread="t"), q=True), thread="t")
    assert (result.state.log, bank.paid) == ([1, 2], [10, 20])


@pytest.mark.parametrize("nested", [False, True])
async def test_each_step_and_each_run_has_its_own_effects(store, bank, nested):
    async def tick(state, rt):
        await rt.once("pay", bank.pay, state.n)
        return {"n": state.n + 1}

    app = (line(child=as_node(loop(tick, 2))) if nested else loop(tick, 2)).compile(store=store)
    await app.invoke({}, thread="t")
    await app.invoke({"n": 0}, thread="t")
    assert bank.paid == [0, 1, 0, 1]


async def test_each_send_has_its_own_effects(store, bank):
    async def pay(amount, rt):
        await rt.once("pay", bank.pay, amount)

    graph = StateGraph(State).add_node(pay)
    graph.add_conditional_edges(START, lambda s: [Send("pay", 5), Send("pay", 5)])
    await graph.compile(store=store).invoke({})
    assert bank.paid == [5, 5]


async def test_abandoning_a_question_forgets_its_tasks_effects(store, bank):
    app = line(pay=pays_then_asks(bank.pay)).compile(store=store)
    await app.invoke({}, thread="t")
    await app.invoke({}, thread="t", abandon=True)
    assert bank.paid == ["q", "q"]


async def test_a_graph_called_inside_once_does_not_lend_its_place_to_the_next(store):
    child = line(a=logs("a")).compile()

    async def call(name):
        return (await child.invoke({"log": [name]})).state.log

    async def node(state, rt):
        first = await rt.once("first", call, "first")
        await rt.interrupt("q")
        return {"log": [first, await call("second")]}

    app = line(node=node).compile(store=store)
    result = await app.invoke(answering(await app.invoke({}, thread="t"), q=True), thread="t")
    assert result.state.log == [["first", "a"], ["second", "a"]]


async def test_a_question_inside_once_does_not_lend_its_answer_to_the_next(store):
    async def approve(amount):
        return await get_runtime().interrupt("approve", amount)

    async def node(state, rt):
        return {"log": [await rt.once("pay", approve, amount) for amount in (1, 1000)]}

    app = line(node=node).compile(store=store)
    result = await app.invoke({}, thread="t")
    result = await app.invoke(answering(result, approve="yes to 1"), thread="t")
    assert keys(result) == ["approve"]
    result = await app.invoke(answering(result, approve="no to 1000"), thread="t")
    assert result.state.log == ["yes to 1", "no to 1000"]


async def test_once_inside_once_does_not_lend_its_result_to_the_next(store, bank):
    async def order(amount) -> Receipt:
        return await get_runtime().once("pay", bank.pay, amount)

    async def node(state, rt):
        await rt.once("first order", order, 1)
        await rt.interrupt("q")
        await rt.once("second order", order, 2)

    app = line(node=node).compile(store=store)
    await app.invoke(answering(await app.invoke({}, thread="t"), q=True), thread="t")
    assert bank.paid == [1, 2]


async def test_a_result_that_cannot_be_stored_is_refused_by_name(store):
    async def node(state, rt):
        await rt.once("make", lambda: Receipt(1))

    with pytest.raises(UpdateError, match=r"once\('make'\) in node 'node'.*Receipt"):
        await line(node=node).compile(store=store).invoke({})
