"""`Budget`."""

from typing import TypedDict

import anyio
import pytest

from stepstream import START, Retry, Send, StateGraph, StepstreamError
from stepstream.llm import (
    Budget,
    BudgetError,
    ChatModel,
    FakeModel,
    ModelError,
    Usage,
    agent,
    count_tokens,
)

PROMPT = count_tokens(["hi"])


class State(TypedDict, total=False):
    text: str


class Billing(ChatModel):
    """Says "hello world", reports `usage`, and then does `then`."""

    def __init__(self, usage=Usage(10, 20), then=None):  # noqa: B008
        self.usage, self.then, self.calls = usage, then, 0

    async def generate(self, request, reply):
        self.calls += 1
        await reply.text("hello world")
        if self.then is not None:
            await self.then()
        reply.usage = self.usage


def graph_of(node, **options):
    return StateGraph(State).add_node("node", node).add_edge(START, "node").compile(**options)


def asking(model, **options):
    async def ask(state):
        await model.chat("hi")

    return graph_of(ask, **options)


async def test_a_spent_budget_refuses_before_the_call_and_is_not_retried():
    model, attempts = Billing(), []
    model.fallback = [Billing()]
    with Budget(tokens=35) as budget:
        await asking(model).invoke({})
        app = asking(model, retry=Retry(delay=0), around=[lambda rt: attempts.append(1) or budget])
        with pytest.raises(BudgetError, match="needs about 8 tokens, but its budget of 35 has 5"):
            await app.invoke({})
    assert (model.calls, model.fallback[0].calls, attempts) == (1, 0, [1])
    assert (budget.usage, budget.spent, budget.remaining) == (Usage(10, 20), 30, 5)


async def test_it_covers_subgraphs_and_threads_and_ends_with_its_block():
    model = Billing()
    graph = StateGraph(State).add_node("child", asking(model)).add_edge(START, "child")
    graph.add_node("plain", lambda state: model.sync.chat("hi") and None).add_edge(START, "plain")
    with Budget(tokens=1000) as budget:
        async for _ in graph.compile().stream({}):
            pass
    await model.chat("hi")
    assert (model.calls, budget.spent) == (3, 60)


async def test_nested_budgets_all_count_and_each_counts_once():
    model, inner = Billing(), Budget(tokens=1000)

    async def node(state):
        with inner, outer:
            await model.chat("hi")
        await model.chat("hi")
        with inner:
            await model.chat("hi")

    with Budget(tokens=65) as outer, pytest.raises(BudgetError, match="of 65"):
        await graph_of(node).invoke({})
    assert (inner.spent, outer.spent) == (30, 60)


async def test_a_served_graph_takes_each_runs_budget_from_its_context():
    app = asking(Billing(), around=[lambda rt: rt.context])
    mine, yours = Budget(tokens=100), Budget(tokens=100)
    async with anyio.create_task_group() as group:
        for budget in (mine, yours, yours):
            group.start_soon(lambda budget=budget: app.invoke({}, context=budget))
    assert (mine.spent, yours.spent) == (30, 60)


@pytest.mark.parametrize(("reserve", "admitted"), [(0, 7), (22, 2)])
async def test_parallel_calls_cannot_count_on_the_same_tokens(reserve, admitted):
    decided, refusals = anyio.Event(), []

    async def wait_for_the_rest():
        if model.calls + len(refusals) == 10:
            decided.set()
        await decided.wait()

    async def ask(_):
        try:
            await model.chat("hi")
        except BudgetError as error:
            refusals.append(str(error))
            await wait_for_the_rest()

    model = Billing(Usage(PROMPT, 22), wait_for_the_rest)
    graph = StateGraph(State).add_node(ask)
    graph.add_conditional_edges(START, lambda state: [Send("ask", n) for n in range(10)])
    with Budget(tokens=60, reserve=reserve) as budget:
        await graph.compile().invoke({})
    assert (model.calls, budget.spent) == (admitted, admitted * 30)
    assert "calls under way hold" in refusals[0]


@pytest.mark.parametrize("usage", [None, Usage(0, 0)])
async def test_a_provider_that_reports_no_usage_is_charged_an_estimate(usage):
    with Budget(tokens=100) as budget:
        await Billing(usage).chat("hi")
    assert budget.usage == Usage(PROMPT, 2)


async def test_a_call_that_gave_nothing_costs_nothing_and_holds_nothing():
    model = FakeModel([ModelError("busy"), "hello"])
    with Budget(tokens=PROMPT) as budget:
        with pytest.raises(ModelError):
            await model.chat("hi")
        assert budget.spent == 0
        assert (await model.chat("hi")).content == "hello"


async def test_a_cancelled_reply_is_charged_for_what_came():
    async def cancel():
        scope.cancel()
        await anyio.sleep_forever()

    with Budget(tokens=100) as budget, anyio.CancelScope() as scope:
        await Billing(then=cancel).chat("hi")
    assert budget.usage == Usage(PROMPT, 2)


async def test_a_thread_that_ran_out_goes_on_under_a_new_budget(store):
    app = agent(FakeModel(["hello"])).compile(store=store)
    with Budget(tokens=1), pytest.raises(BudgetError):
        await app.invoke({"messages": "hi"}, thread="t")
    with Budget(tokens=100):
        assert (await app.invoke(None, thread="t")).state.messages[-1].content == "hello"


async def test_another_task_can_close_a_generator_that_entered_a_budget():
    async def events():
        with Budget(tokens=0):
            yield

    generator = events()
    async with anyio.create_task_group() as group:
        group.start_soon(generator.asend, None)
    with Budget(tokens=100) as mine:
        await generator.aclose()
        await Billing().chat("hi")
    assert mine.spent == 30


def test_check_and_charge_serve_any_other_client():
    budget = Budget(tokens=20)
    budget.check(["hi"])
    budget.charge(Usage(10, 15))
    assert (budget.spent, budget.remaining) == (25, 0)
    with pytest.raises(BudgetError, match="my-model"):
        budget.check(["hi"], (), "my-model")
    with pytest.raises(StepstreamError, match="takes a Usage"):
        budget.charge(5)


@pytest.mark.parametrize("options", [{"tokens": -1}, {"tokens": 1e6}, {"tokens": 1, "reserve": ""}])
def test_a_budget_refuses_what_is_not_a_count(options):
    with pytest.raises(StepstreamError, match="whole number"):
        Budget(**options)
