"""The agent's loop: calls, results, errors, state and wrappers."""

import decimal
import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import anyio
import pydantic
import pytest

from stepstream import (
    Command,
    GraphError,
    Overwrite,
    Retry,
    Runtime,
    StepLimitError,
    StepstreamError,
    UpdateError,
    keep_last,
    to_json,
)
from stepstream.llm import (
    AgentState,
    Budget,
    BudgetError,
    FakeModel,
    Message,
    Messages,
    ModelError,
    ToolCall,
    ToolError,
    agent,
)
from tests.llm.agents import ASK, add, call, outline, results


async def result_of(tool, made=None, **options):
    """What the model is told about one call."""
    model = FakeModel([made or call(tool.__name__), "Done."])
    await agent(model, [tool], **options).compile().invoke(ASK)
    return model.requests[1].messages[-1]


async def test_the_model_calls_tools_until_it_answers():
    model = FakeModel([call("add", a=1, b=2), call("add", a=3, b=4), "Seven."])
    messages = (await agent(model, [add]).compile().invoke(ASK)).state.messages
    assert outline(messages) == [
        "user: Go.",
        "assistant: add()",
        "add: 3",
        "assistant: add()",
        "add: 7",
        "assistant: Seven.",
    ]
    assert messages[2].tool_call_id == messages[1].tool_calls[0].id
    assert model.requests[2].messages == messages[:-1]
    assert [tool.name for tool in model.requests[0].tools] == ["add"]


async def test_calls_run_side_by_side_and_their_results_keep_the_calls_order():
    second_is_done = anyio.Event()

    async def first():
        await second_is_done.wait()
        return 1

    def second():
        return 2

    model = FakeModel([[ToolCall("z", "first"), ToolCall("a", "second")], "Done."])
    stream = agent(model, [first, second]).compile().stream(ASK)
    tasks = []
    async for part in stream:
        tasks.append(part.task)
        if part.node == "tool":
            second_is_done.set()
    assert tasks == ["1:model", "2:tool:a", "2:tool:z", "3:model"]
    assert outline(results(stream.result)) == ["first: 1", "second: 2"]


@pytest.mark.parametrize("ids", [("x", "x"), ("", ""), ("", "0")])
async def test_repeated_and_empty_call_ids_are_safe(ids):
    calls = tuple(ToolCall(id, "add", f'{{"a": {n}, "b": 0}}') for n, id in enumerate(ids))
    replies = iter([Message("assistant", tool_calls=calls) for _ in range(2)])

    async def canned(request, proceed):
        return next(replies, Message("assistant", "Done."))

    result = await agent(FakeModel([]), [add], around_model=canned).compile().invoke(ASK)
    assert outline(results(result)) == ["add: 0", "add: 1"] * 2


class Item(pydantic.BaseModel):
    price: decimal.Decimal


class Opaque:
    def __str__(self):
        return "a table"


@pytest.mark.parametrize(
    ("returned", "text"),
    [
        ('say "é"', 'say "é"'),
        (None, "null"),
        ({"é": [1, True]}, '{"é":[1,true]}'),
        ([Item(price="1.50")], '[{"price":"1.50"}]'),
        (Opaque(), '"a table"'),
        (["caf\udce9"], r'["caf\\udce9"]'),
        ("caf\udce9", "caf\\udce9"),
    ],
    ids=lambda value: type(value).__name__,
)
async def test_a_result_is_text_or_json(returned, text):
    async def tool():
        return returned

    assert (await result_of(tool)).content == text


async def test_a_tool_may_return_one_message_again_and_again():
    picture = Message("assistant", "See.", images=("data:image/png;base64,AA",))

    async def draw():
        return picture

    model = FakeModel([[call("draw"), call("draw")], "Done."])
    result = await agent(model, [draw]).compile().invoke(ASK)
    assert [message.images for message in results(result)] == [picture.images] * 2


@pytest.mark.parametrize(
    ("made", "reason"),
    [
        (call("add", a="one", b=2), "a must be int, not 'one'"),
        (call("add", a=1), "'b' is a required"),
        (ToolCall("c", "add", '{"a": 1'), "they are not JSON"),
        (ToolCall("c", "add", "[1, 2]"), "must be one JSON object"),
        (call("ad"), "There is no tool 'ad'. Did you mean 'add'?"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model(made, reason):
    result = await result_of(add, made)
    assert (result.is_error, result.finish_reason) == (True, "error")
    assert reason in result.content


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (KeyError("city"), "KeyError: 'city'"),
        (ToolError("Sold out."), "Sold out."),
        (ModelError("down"), "ModelError: down"),
        (ExceptionGroup("", [OSError("a"), OSError("b")]), "OSError: a\nOSError: b"),
    ],
)
async def test_a_tools_error_goes_back_to_the_model(error, text):
    def tool():
        raise error

    result = await result_of(tool)
    assert (result.is_error, result.content) == (True, text)


async def test_a_spent_budget_in_a_tool_stops_the_run():
    async def tool():
        with Budget(tokens=1):
            await FakeModel(["never"]).chat("A prompt of several tokens.")

    with pytest.raises(BudgetError):
        await result_of(tool)


async def test_a_tool_that_times_out_is_answered_and_not_run_twice():
    runs = []

    async def slow():
        runs.append(1)
        await anyio.sleep_forever()

    app = agent(FakeModel([call("slow"), "Done."]), [slow]).compile(
        timeout=0.2, retry=Retry(delay=0)
    )
    [result] = results(await app.invoke(ASK))
    assert (result.is_error, runs) == (True, [1])
    assert "took too long" in result.content


async def test_max_steps_ends_a_model_that_never_stops():
    app = agent(FakeModel([call("add", a=1, b=1)] * 9), [add]).compile(max_steps=4)
    with pytest.raises(StepLimitError):
        await app.invoke(ASK)


async def test_plain_and_async_tools_take_the_runtime():
    async def one(rt: Runtime, word: str):
        await rt.emit(word + rt.context)

    def two(word: str, rt: Runtime):
        rt.sync.emit(word + rt.context)

    app = agent(
        FakeModel([call("one", word="a"), call("two", word="b"), "."]), [one, two]
    ).compile()
    assert [part.data async for part in app.stream(ASK, modes="custom", context="!")] == [
        "a!",
        "b!",
    ]


async def test_system_is_sent_each_time_and_never_stored(store):
    model = FakeModel([call("add", a=1, b=2), "Three."])
    app = agent(model, [add], system="Top secret.").compile(store=store)
    parts = [part async for part in app.stream(ASK, modes=["checkpoints", "values"])]
    assert [outline(r.messages)[0] for r in model.requests] == ["system: Top secret."] * 2
    assert b"Three." in to_json(parts)
    assert b"secret" not in to_json(parts)


async def test_what_a_turn_stores_does_not_grow_with_the_history(store):
    async def stored_by_a_turn(history):
        app = agent(FakeModel(["Hi.", call("add", a=1, b=2), "3."]), [add]).compile(store=store)
        thread = (await app.invoke({"messages": ["Hello."] * history})).thread
        parts = app.stream(ASK, modes="checkpoints", thread=thread)
        return len(to_json([part.data async for part in parts]))

    assert await stored_by_a_turn(500) < 1.1 * await stored_by_a_turn(1)


class Cart(AgentState):
    owner: str
    items: Annotated[list[str], operator.add] = []


async def test_a_command_updates_the_state_and_still_answers_its_call():
    def put(item: str):
        return Command(update={"items": [item]})

    def tell(item: str):
        messages = ["By the way.", Message("tool", f"Put {item} in.")]
        return Command(update={"items": [item], "messages": messages})

    model = FakeModel([[call("tell", item="tea"), call("put", item="jam")], "Done."])
    graph = agent(model, [put, tell], state=Cart, system=lambda s: f"{s.owner} has {s.items}")
    result = await graph.compile().invoke({**ASK, "owner": "Ada"})
    assert result.state.items == ["tea", "jam"]
    assert outline(model.requests[1].messages) == [
        "system: Ada has ['tea', 'jam']",
        "user: Go.",
        "assistant: tell() put()",
        "tell: Put tea in.",
        "put: Done.",
        "user: By the way.",
    ]
    assert result.state.messages[:-1] == model.requests[1].messages[1:]


async def test_a_command_can_leave_the_loop_for_a_node_of_the_users():
    def escalate():
        return Command(goto="human", follow_edges=False)

    graph = agent(FakeModel([call("escalate")]), [escalate])
    graph.add_node("human", lambda state: {"messages": ("assistant", "A person here.")})
    result = await graph.compile().invoke(ASK)
    assert outline(result.state.messages)[2:] == ["escalate: Done.", "assistant: A person here."]


@pytest.mark.parametrize(
    ("update", "kind", "reason"),
    [
        ({"mesages": []}, UpdateError, "Did you mean 'messages'"),
        ({"messages": 5}, UpdateError, "Tool 'tool' cannot write"),
        ("text", UpdateError, "Tool 'tool' gave str"),
        ({"messages": Overwrite([])}, GraphError, "Remove"),
    ],
)
async def test_a_wrong_command_is_the_programs_fault_not_the_models(update, kind, reason):
    async def tool():
        return Command(update=update)

    with pytest.raises(kind, match=reason):
        await result_of(tool)


class AsDict(TypedDict):
    messages: Annotated[Messages, keep_last(2)]


@dataclass
class AsDataclass:
    messages: Annotated[Messages, keep_last(2)]


@pytest.mark.parametrize("state", [AsDict, AsDataclass])
async def test_any_state_class_with_messages_serves_even_if_capped(state):
    model = FakeModel([[call("add", a=1, b=1), call("add", a=2, b=2)], "Done."])
    await agent(model, [add], state=state).compile().invoke(ASK)
    assert outline(model.requests[1].messages) == ["assistant: add() add()", "add: 2", "add: 4"]


async def test_around_model_changes_the_call_and_not_the_thread():
    cheap = FakeModel(["Cheap."])

    async def shorten(call, proceed):
        assert len(call.state.messages) == 2
        options = {"temperature": 0}
        return await proceed(
            call.replace(model=cheap, messages=call.messages[-1:], options=options)
        )

    app = agent(FakeModel([]), around_model=shorten).compile()
    result = await app.invoke({"messages": ["a", "b"]})
    [request] = cheap.requests
    assert (outline(request.messages), request.options) == (["user: b"], {"temperature": 0})
    assert outline(result.state.messages) == ["user: a", "user: b", "assistant: Cheap."]


async def test_a_tool_that_around_model_withheld_cannot_be_called():
    async def withhold(call, proceed):
        return await proceed(call.replace(tools=[]))

    result = await result_of(add, call("add", a=1, b=2), around_model=withhold)
    assert "There is no tool 'add'" in result.content


async def test_around_model_is_held_to_its_terms():
    async def forgetful(call, proceed):
        await proceed(call)

    async def generous(call, proceed):
        return await proceed(call.replace(tools=[add]))

    for wrapper, reason in [(forgetful, "must return the reply"), (generous, "cannot run")]:
        with pytest.raises(GraphError, match=reason):
            await agent(FakeModel(["Hi."]), around_model=wrapper).compile().invoke(ASK)


async def test_around_tool_sees_errors_and_may_try_again_or_stop_the_run():
    outcomes = [OSError("flaky"), "fine", OSError("flaky")]

    async def tool():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    async def twice(call, proceed):
        try:
            return await proceed(call)
        except OSError:
            return f"{call.name} was {await proceed(call)}"

    async def strict(call, proceed):
        try:
            return await proceed(call)
        except OSError as error:
            raise StepstreamError("Giving up.") from error

    assert (await result_of(tool, around_tool=twice)).content == "tool was fine"
    with pytest.raises(StepstreamError, match="Giving up"):
        await result_of(tool, around_tool=strict)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model": "openai/gpt-4o"}, r"such as Model\('openai/gpt-4o'\)"),
        ({"tools": add}, "a list of tools"),
        ({"tools": [add, add]}, "Two tools are named 'add'"),
        ({"approve": ["ad"]}, "Did you mean 'add'"),
        ({"approve": [add]}, "names of tools"),
        ({"approve": True}, "names of tools"),
        ({"state": Item}, "needs the field `messages: Messages`"),
        ({"system": ["Be brief."]}, "system must be text"),
        ({"around_tool": print}, "around_tool must be an async function"),
    ],
)
def test_a_wrong_option_is_refused_at_once(options, reason):
    with pytest.raises(GraphError, match=reason):
        agent(**{"model": FakeModel([]), "tools": [add], **options})
