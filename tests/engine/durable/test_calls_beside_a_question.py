"""What a node has begun, caught or given up when one of its calls comes to a question."""

import asyncio
import heapq
import time

import anyio
import pytest

from stepstream import START, Resume, Retry, StateGraph, UpdateError
from stepstream.llm import FakeModel, agent
from tests.engine.durable.graphs import Boom, State, line

only_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])


async def together(*calls):
    async with anyio.create_task_group() as group:
        for call in calls:
            group.start_soon(call)


async def answer(app, restart, result, value=True):
    app = await restart(app)
    return await app.invoke(Resume({q.id: value for q in result.interrupts}), thread="t")


async def read_all(graph):
    async for _ in graph.stream({}, modes="custom", buffer=1):
        pass


@pytest.mark.parametrize("call", [lambda graph: graph.invoke({}), read_all])
async def test_a_question_lets_the_graphs_beside_it_finish(store, restart, call):
    has_asked, log = anyio.Event(), []

    async def ask(state, rt):
        await anyio.sleep(0.01)
        has_asked.set()
        await rt.interrupt("ok")

    async def pay(state, rt):
        log.append("begun")
        await has_asked.wait()
        await anyio.sleep(0.05)
        await rt.emit("paid")
        log.append("paid")

    asker, payer = line(ask=ask).compile(), line(pay=pay).compile()

    async def node(state):
        await together(lambda: call(payer), lambda: call(asker))

    app = line(node=node).compile(store=store)
    result = await answer(app, restart, await app.invoke({}, thread="t"))
    assert (result.status, log) == ("completed", ["begun", "paid"])


@pytest.mark.parametrize("is_plain", [True, False])
async def test_graphs_together_ask_together_and_charge_once(store, restart, is_plain):
    charges, both_began = [], anyio.Event()

    def charge_plainly(seconds):
        charges.append(seconds)
        time.sleep(seconds)

    async def charge(seconds):
        charges.append(seconds)
        await anyio.sleep(seconds)

    began = []

    async def work(state, rt):
        began.append(1)
        if len(began) == 2:
            both_began.set()
        await both_began.wait()
        await rt.once("charge", charge_plainly if is_plain else charge, state.value)
        await rt.interrupt("ship", state.value)

    child = line(work=work).compile()

    async def node(state):
        await together(*(lambda s=s: child.invoke({"value": s}) for s in (0.0, 0.1)))

    app = line(node=node).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    assert sorted(question.value for question in waiting.interrupts) == [0.0, 0.1]
    assert (await answer(app, restart, waiting)).status == "completed"
    assert sorted(charges) == [0.0, 0.1]


async def test_a_node_can_ask_while_it_streams_a_graph_and_that_graph_stops(store):
    async def chatter(state, rt):
        while True:
            await rt.emit("more")

    child = line(chatter=chatter).compile()

    async def node(state, rt):
        async with child.stream({}, modes="custom") as parts:
            async for _ in parts:
                await rt.interrupt("go on?")

    assert (await line(node=node).compile(store=store).invoke({})).status == "waiting"


async def test_questions_inside_two_once_calls_do_not_wait_for_each_other(store, restart):
    async def ask(state, rt):
        return {"value": await rt.interrupt("ok")}

    child = line(ask=ask).compile()

    async def call():
        return (await child.invoke({})).state.value

    async def node(state, rt):
        await together(lambda: rt.once("a", call), lambda: rt.once("b", call))

    app = line(node=node).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    assert len(waiting.interrupts) == 2
    assert (await answer(app, restart, waiting)).status == "completed"


def tries_again(fail, log):
    """A node that calls a graph until that works. It asks, and `fail`s on the first approval."""
    failures = []

    async def pay(state, rt):
        is_approved = await rt.interrupt("pay?")
        if not failures:
            failures.append(1)
            await fail()
        log.append(is_approved)

    child = line(pay=pay).compile()

    async def node(state):
        for _ in range(3):
            try:
                with anyio.fail_after(1):
                    await child.invoke({})
                return
            except (Boom, TimeoutError):
                pass

    return node


async def boom():
    raise Boom("down")


@pytest.mark.parametrize("fail", [boom, anyio.sleep_forever])
async def test_a_call_that_was_given_up_does_not_act_on_its_old_approval(store, restart, fail):
    log = []
    app = line(node=tries_again(fail, log)).compile(store=store)
    asked_again = await answer(app, restart, await app.invoke({}, thread="t"), True)
    result = await answer(app, restart, asked_again, False)
    assert (result.status, log) == ("completed", [False])


async def test_nor_does_it_when_the_node_is_retried(store, restart):
    log = []
    loop = tries_again(boom, log)

    async def node(state, rt):
        await loop(state)
        if rt.attempt == 1:
            raise ConnectionError

    graph = StateGraph(State).add_node(node, retry=Retry(delay=0)).add_edge(START, "node")
    app = graph.compile(store=store)
    asked_again = await answer(app, restart, await app.invoke({}, thread="t"), True)
    result = await answer(app, restart, asked_again, False)
    assert (result.status, log) == ("completed", [False, False])


async def test_a_caught_failure_is_raised_again_until_the_node_fails_of_it(store, restart):
    tries = []

    async def flaky(state):
        tries.append(1)
        if len(tries) == 1:
            raise Boom("down")

    child = line(flaky=flaky).compile()

    async def node(state, rt):
        try:
            await child.invoke({})
        except Boom as error:
            await rt.interrupt("seen?", str(error))
            raise

    app = line(node=node).compile(store=store)
    with pytest.raises(Boom, match="down"):
        await answer(app, restart, await app.invoke({}, thread="t"))
    assert len(tries) == 1
    assert (await (await restart(app)).invoke(None, thread="t")).status == "completed"


@only_asyncio
async def test_a_question_that_gather_returns_as_a_result_still_waits(store, restart):
    async def work(state, rt):
        if state.value == "b":
            await rt.interrupt("ok")

    child = line(work=work).compile()

    async def node(state):
        calls = (child.invoke({"value": name}) for name in "ab")
        results = await asyncio.gather(*calls, return_exceptions=True)
        return {"value": [r.state.value for r in results if not isinstance(r, Exception)]}

    app = line(node=node).compile(store=store)
    result = await answer(app, restart, await app.invoke({}, thread="t"))
    assert result.state.value == ["a", "b"]


async def test_an_approval_does_not_go_to_an_agent_with_other_settings(store, restart):
    paid = []

    def make(settings):
        def pay(amount: int) -> str:
            """Pay."""
            paid.append((settings["account"], amount))
            return "ok"

        model = FakeModel([FakeModel.call("pay", amount=settings["amount"]), "Done."])
        return agent(model, [pay], approve=["pay"]).compile()

    agents = [make({"account": "alice", "amount": 5}), make({"account": "bob", "amount": 9000})]

    async def node(state):
        agents.reverse()
        for each in agents:
            await together(lambda each=each: each.invoke({"messages": "Pay the bill."}))

    app = line(node=node).compile(store=store)
    first = await app.invoke({}, thread="t")
    second = await answer(app, restart, first)
    amounts = [result.interrupts[0].value["arguments"]["amount"] for result in (first, second)]
    assert (amounts, paid) == ([9000, 5], [])
    await answer(app, restart, second)
    assert paid == [("bob", 9000), ("alice", 5)]


async def test_a_retry_never_sees_what_heapq_has_changed():
    seen = []

    async def pop(state):
        seen.append(list(state.value))
        heapq.heappop(state.value)
        raise ConnectionError

    graph = StateGraph(State).add_node(pop, retry=Retry(delay=0)).add_edge(START, "pop")
    with pytest.raises(UpdateError, match="heapq"):
        await graph.compile().invoke({"value": [1, 2, 3]})
    assert seen == [[1, 2, 3]]


async def test_a_refused_change_names_its_field():
    with pytest.raises(UpdateError) as caught:
        await line(node=lambda state: state.value[0].append(1)).compile().invoke({"value": [[]]})
    assert "It is in the field 'value'." in caught.value.__notes__


async def test_a_graph_that_is_built_again_over_a_changed_dict_keeps_its_past(store, restart):
    counts, built = {"paid": 0}, []

    def pay():
        counts["paid"] += 1

    async def node(state):
        async def work(state, rt):
            await rt.once("pay", pay)
            await rt.interrupt("ok")

        built.append(line(work=work).compile())
        await together(lambda: built[-1].invoke({}))

    app = line(node=node).compile(store=store)
    result = await answer(app, restart, await app.invoke({}, thread="t"))
    assert (result.status, counts) == ("completed", {"paid": 1})
