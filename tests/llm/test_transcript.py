"""`Transcript`, and `FakeModel`, whose chunks it folds."""

import anyio
import msgspec
import pytest

from stepstream import END, MessageChunk, Retry, StepstreamError
from stepstream.llm import FakeModel, Message, ModelError, ToolCall, Transcript, Usage, agent
from tests.llm.agents import ASK, add, call, outline


def folded(*chunks):
    transcript = Transcript()
    for chunk in chunks:
        transcript.add(MessageChunk(*chunk))
    return transcript


def test_interleaved_messages_and_calls_are_kept_apart():
    transcript = folded(
        ("a", "hm", "reasoning"),
        ("b", "B"),
        ("a", '{"x"', "tool_call", "1", "f"),
        ("a", "", "tool_call", "2", "g"),
        ("a", ":1}", "tool_call", "1"),
        ("a", "A"),
        ("a", "", "end"),
    )
    calls = (ToolCall("1", "f", '{"x":1}'), ToolCall("2", "g"))
    assert transcript.messages == [
        Message("assistant", "A", "a", reasoning="hm", tool_calls=calls),
        Message("assistant", "B", "b", finish_reason="incomplete"),
    ]


def test_a_discard_withdraws_even_an_ended_message():
    assert folded(("a", "x"), ("a", "", "end"), ("a", "", "discard")).messages == []
    assert folded(("unknown", "", "discard")).messages == []


@pytest.mark.parametrize("kind", ["end", "discard"])
def test_a_message_that_is_streamed_again_starts_afresh(kind):
    assert outline(folded(("a", "old"), ("a", "", kind), ("a", "new")).messages) == [
        "assistant: new"
    ]


def test_reading_midway_misses_nothing_later():
    transcript = folded(("a", "x"))
    before = transcript.messages
    transcript.add(MessageChunk("a", "y"))
    assert (before[0].content, transcript.messages[0].content) == ("x", "xy")


def test_unfinished_has_text_but_no_half_made_call():
    half = ('{"x', "tool_call", "1", "f")
    transcript = folded(("a", "A"), ("a", "", "end"), ("b", "B"), ("b", *half), ("c", *half))
    assert transcript.unfinished == [Message("assistant", "B", "b", finish_reason="incomplete")]


def test_it_refuses_what_is_no_chunk_or_part():
    with pytest.raises(TypeError, match="not str"):
        Transcript().add("hi")


async def test_it_agrees_with_the_state_after_a_retry():
    model = FakeModel(
        [["Half a", ModelError("cut")], ["Adding.", call("add", a=1, b=2)], "It's 3."]
    )
    stream = (
        agent(model, [add]).compile(retry=Retry(delay=0)).stream(ASK, modes=["messages", "tasks"])
    )
    transcript = Transcript()
    async for part in stream:
        transcript.add(part)
    stored = [m for m in stream.result.state.messages if m.role == "assistant"]
    assert len(stored) == 2
    assert transcript.messages == [
        msgspec.structs.replace(message, usage=None, finish_reason=None) for message in stored
    ]


async def test_an_app_keeps_what_a_stopped_run_had_shown(store):
    model = FakeModel([["Once upon", lambda _: anyio.sleep_forever()], "Sorry."])
    app, shown = agent(model).compile(store=store), Transcript()
    async with app.stream(ASK, modes="messages", thread="t") as parts:
        shown.add(await anext(parts))
        shown.add(await anext(parts))
    await app.update_state("t", {"messages": shown.unfinished}, goto=END)
    await app.invoke({"messages": "Shorter."}, thread="t")
    sent = outline(model.requests[1].messages)
    assert sent == ["user: Go.", "assistant: Once upon", "user: Shorter."]


async def test_a_fake_streams_words_that_add_up_to_its_text():
    app = agent(FakeModel([" One two\n\nthree "])).compile()
    chunks = [part.data async for part in app.stream(ASK, modes="messages")]
    assert [chunk.text for chunk in chunks] == [" One", " two", "\n\nthree", " ", ""]
    assert chunks[-1].kind == "end"


async def test_a_fake_plays_messages_functions_and_values():
    class Plan(msgspec.Struct):
        steps: list[str]

    async def echo(request):
        return request.messages[-1].content.upper()

    scripted = Message("assistant", "a", reasoning="b c", finish_reason="length", usage=Usage(5, 6))
    model = FakeModel([scripted, echo, Plan(["x"]), ["y", "z"]])
    played = await model.chat("hi")
    assert msgspec.structs.replace(played, id=scripted.id) == scripted
    echoed = await model.chat("one two")
    assert (echoed.content, echoed.usage) == ("ONE TWO", Usage(2, 2))
    assert await model.chat("hi", output=Plan) == Plan(["x"])
    assert await model.chat("hi", output=list[str]) == ["y", "z"]


async def test_a_fake_falls_back_and_says_when_its_script_is_over():
    model = FakeModel([ModelError("down")], fallback=[FakeModel(["Spare."])])
    assert (await model.chat("hi")).content == "Spare."
    with pytest.raises(StepstreamError, match=r"no reply left for call 2.*'again'"):
        await model.chat("again")


def test_a_fake_refuses_a_bare_string():
    with pytest.raises(TypeError, match="list of replies"):
        FakeModel("Hello.")
