"""Approvals, and calls that are cut off by a cancel or a crash."""

import anyio
import pytest
from hypothesis import given, strategies as st

from stepstream import GraphError, Json, Resume, ResumeError, Runtime, StepstreamError, open_store
from stepstream.llm import APPROVAL_KEY, Decision, FakeModel, Message, ToolCall, agent
from tests.llm.agents import ASK, answer, call, outline, results


class Shop:
    """An agent that looks and pays in one turn, and what its tools did."""

    def __init__(self, *first):
        self.done = []
        first = first or (ToolCall("c1", "pay", '{"amount": 5}'), call("look"))
        self.model = FakeModel([list(first), "Done."])

    async def look(self):
        self.done.append("look")
        return "seen"

    async def pay(self, amount: int):
        self.done.append(amount)
        return "paid"

    def app(self, store, approve="pay"):
        return agent(self.model, [self.look, self.pay], approve=approve).compile(store=store)


@pytest.fixture
async def store():
    async with open_store(":memory:") as opened:
        yield opened


async def test_an_approval_outlives_the_process_and_repeats_no_sibling(tmp_path):
    shop = Shop()
    async with open_store(tmp_path / "db") as store:
        waiting = await shop.app(store).invoke(ASK)
    [question] = waiting.interrupts
    assert question.key == APPROVAL_KEY == "approve_tool"
    assert question.value == {"tool": "pay", "call_id": "c1", "arguments": {"amount": 5}}
    assert shop.done == ["look"]
    async with open_store(tmp_path / "db") as store:
        result = await answer(shop.app(store), waiting, True)
    assert shop.done == ["look", 5]
    assert outline(results(result)) == ["pay: paid", "look: seen"]


@pytest.mark.parametrize(
    ("denial", "reason"),
    [
        (False, ""),
        (Decision(False, "Too dear."), "Too dear."),
        (Json({"approved": False, "reason": "Too dear.", "arguments": {}}), "Too dear."),
    ],
)
async def test_a_denial_goes_back_to_the_model(store, denial, reason):
    app = (shop := Shop()).app(store)
    await answer(app, await app.invoke(ASK), denial)
    told = shop.model.requests[1].messages[2]
    assert (told.tool_call_id, told.is_error, told.finish_reason) == ("c1", True, "denied")
    assert told.content == f"The user denied this call, so it was not made. {reason}".strip()
    assert shop.done == ["look"]


async def test_nothing_approves_by_accident(store):
    app = (shop := Shop()).app(store)
    waiting = await app.invoke(ASK)
    plain = ["no", "yes", "false", None, 0, 1, [True], {}, {"approved": "no"}, {"approved": 1}]
    misspelt = {"approved": True, "argumnets": {"amount": 1}}
    for wrong in [*plain, *map(Json, plain), misspelt, Json(misspelt), Decision("no"), Decision(1)]:
        with pytest.raises(ResumeError, match="still open"):
            await answer(app, waiting, wrong)
    assert shop.done == ["look"]
    assert (await answer(app, waiting, Json(True))).status == "completed"


async def test_edited_arguments_are_checked_used_and_told_to_the_model(store):
    app = (shop := Shop()).app(store)
    again = await answer(app, await app.invoke(ASK), Decision(True, arguments={"amount": "two"}))
    assert "amount must be int" in again.interrupts[0].value["error"]
    result = await answer(app, again, Decision(True, "Less.", {"amount": 2}))
    assert shop.done == ["look", 2]
    assert results(result)[0].content.splitlines() == [
        'The user changed the arguments to {"amount":2}.',
        "The user approved this call, and said: Less.",
        "paid",
    ]


async def test_each_call_is_approved_by_itself(store):
    app = (shop := Shop(call("pay", amount=1), call("pay", amount=2))).app(store)
    waiting = await app.invoke(ASK)
    waiting = await app.invoke(Resume({waiting.interrupts[1].id: True}), thread=waiting.thread)
    assert (waiting.status, shop.done) == ("waiting", [2])
    assert outline(results(await answer(app, waiting, False))) == ["pay: denied", "pay: paid"]


async def test_nobody_is_asked_about_a_call_that_cannot_run(store):
    result = await Shop(call("pay", amount="lots")).app(store).invoke(ASK)
    assert (result.status, outline(results(result))) == ("completed", ["pay: error"])


async def test_a_denial_holds_after_a_deploy_that_no_longer_asks(store):
    waiting = await (shop := Shop()).app(store).invoke(ASK)
    await answer(shop.app(store, approve=()), waiting, False)
    assert shop.done == ["look"]


async def test_an_approval_without_a_store_stops_the_run():
    with pytest.raises(GraphError, match="store"):
        await (shop := Shop()).app(None).invoke(ASK)
    assert 5 not in shop.done


async def test_a_tools_own_question_is_no_tool_error(store):
    def ask(rt: Runtime):
        return rt.sync.interrupt("colour", answer=str)

    app = agent(FakeModel([call("ask"), "Done."]), [ask]).compile(store=store)
    assert outline(results(await answer(app, await app.invoke(ASK), "red"))) == ["ask: red"]


async def test_an_abandoned_call_is_cancelled_in_its_place(store):
    shop = Shop(call("pay", amount=1), call("look"), call("pay", amount=2))
    app = shop.app(store)
    await app.invoke(ASK, thread="t")
    result = await app.invoke({"messages": "Never mind."}, thread="t", abandon=True)
    assert outline(result.state.messages) == [
        "user: Go.",
        "assistant: pay() look() pay()",
        "pay: cancelled",
        "look: seen",
        "pay: cancelled",
        "user: Never mind.",
        "assistant: Done.",
    ]
    assert shop.model.requests[1].messages == result.state.messages[:-1]
    assert shop.done == ["look"]


async def test_a_cancelled_run_leaves_a_thread_whose_next_turn_is_valid(store):
    async def hang():
        await anyio.sleep_forever()

    shop = Shop(call("hang"), call("look"))
    app = agent(shop.model, [hang, shop.look]).compile(store=store)
    async with app.stream(ASK, thread="t") as parts:
        assert [(await anext(parts)).node for _ in range(2)] == ["model", "tool"]
    await app.invoke({"messages": "Hello?"}, thread="t")
    sent = outline(shop.model.requests[1].messages)
    assert sent[2:] == ["hang: cancelled", "look: seen", "user: Hello?"]


async def test_after_a_failure_only_the_unfinished_call_runs_again(store):
    failures = [StepstreamError("Down.")]

    async def shaky():
        if failures:
            raise failures.pop()
        return "up"

    shop = Shop(call("shaky"), call("look"))
    app = agent(shop.model, [shaky, shop.look]).compile(store=store, on_error="finish")
    with pytest.raises(StepstreamError, match="Down"):
        await app.invoke(ASK, thread="t")
    assert outline(results(await app.invoke(None, thread="t"))) == ["shaky: up", "look: seen"]
    assert shop.done == ["look"]


@st.composite
def broken_histories(draw):
    """Turns that reuse call ids, with results missing, out of order and behind other messages."""
    history = []
    for _ in range(draw(st.integers(1, 3))):
        ids = draw(st.lists(st.sampled_from("abc"), max_size=3))
        turn = Message("assistant", tool_calls=tuple(ToolCall(id, "f") for id in ids))
        answers = [Message("tool", turn.id, tool_call_id=id) for id in ids if draw(st.booleans())]
        history += [turn, *draw(st.permutations([*answers, Message("user", "hi")]))]
    return history


@given(broken_histories())
def test_any_history_is_mended_and_loses_nothing(history):
    model = FakeModel(["Done."])
    stored = agent(model).compile().sync.invoke({"messages": history}).state.messages
    assert model.requests[0].messages == stored[:-1]
    rest = iter(stored)
    for message in rest:
        assert message.role != "tool"
        for made in message.tool_calls:
            result = next(rest)
            assert result.tool_call_id == made.id
            assert result.finish_reason == "cancelled" or result.content == message.id
    assert set(history) <= set(stored)
    assert [m for m in stored[:-1] if m.role != "tool"] == [m for m in history if m.role != "tool"]
