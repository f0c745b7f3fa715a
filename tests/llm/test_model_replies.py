"""What a `Model` sends, streams and returns, by every route."""

import json
from dataclasses import dataclass
from typing import Literal

import anyio
import jsonschema
import pydantic
import pytest
from msgspec import Struct

from stepstream.llm import Message, ModelError, ToolCall
from tests.llm.models import HI, Chat, delta, graph_of, run, search, shown, talker
from tests.llm.provider import KEY, Call, Cut, Raw, Reasoning, Split, Stall

PIXEL = "data:image/png;base64,iVBORw0KGgo="


class Plan(Struct):
    title: str
    steps: list[str]


async def test_each_delta_is_one_chunk_of_the_message_that_is_returned(provider, route):
    provider.script(Reasoning("Hm"), Reasoning("m.", "sig"), "Hel", " ", "lo", usage=(21, 5))
    chunks, message = await run(talker(provider.model(route)))
    assert shown(chunks) == ["<reasoning>", "<reasoning>", "Hel", " ", "lo", "<end>"]
    assert {chunk.message_id for chunk in chunks} == {message.id}
    assert (message.role, message.content, message.reasoning) == ("assistant", "Hel lo", "Hmm.")
    assert (message.usage.input_tokens, message.usage.output_tokens) == (21, 5)
    assert message.finish_reason == "stop"


async def test_a_token_reaches_the_reader_before_the_next_is_sent(provider, route):
    stall = Stall()
    provider.script("first", stall, "second")
    async with talker(provider.model(route)).stream(HI, modes="messages") as parts:
        assert (await anext(parts)).data.text == "first"
        stall.release.set()
        assert shown([part.data async for part in parts]) == ["second", "<end>"]


async def test_text_survives_being_split_across_reads(provider, route):
    provider.script(Split("é日😀"), "data: [DONE]\n\n", "\r")
    assert (await provider.model(route).chat("hi")).content == "é日😀data: [DONE]\n\n\r"


async def test_parallel_tool_calls_stream_and_assemble(provider, route):
    provider.script("On it.", Call("search", '{"query"', ':"a"}', id="a"), Call("search", id="b"))

    async def talk(state: Chat):
        return {"messages": await provider.model(route).chat(state.messages, tools=[search])}

    chunks, message = await run(graph_of(talk))
    assert message.tool_calls == (ToolCall("a", "search", '{"query":"a"}'), ToolCall("b", "search"))
    assert message.finish_reason == "tool_calls"
    pieces = [(c.tool, c.text) for c in chunks if c.call_id == "a"]
    assert pieces == [("search", ""), ("search", '{"query"'), ("search", ':"a"}')]
    (tool,) = provider.requests[0].body["tools"]
    schema = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert schema["required"] == ["query"]


async def test_structured_output(provider, route):
    provider.script('{"title": "Trip",', ' "steps": ["pack"]}')
    assert await provider.model(route).chat("hi", output=Plan) == Plan("Trip", ["pack"])
    assert '"required": ["title", "steps"]' in json.dumps(provider.requests[0].body)


async def test_an_image_is_sent_in_the_providers_form(provider, route):
    provider.script("A dot.")
    await provider.model(route).chat(Message("user", "What is it?", images=(PIXEL,)))
    body = provider.requests[0].body
    text, image = (body.get("messages") or body["input"])[0]["content"]
    assert text["text"] == "What is it?"
    if route == "responses":
        assert image == {"type": "input_image", "image_url": PIXEL, "detail": "auto"}
    elif route == "anthropic":
        assert image["source"] == {"type": "base64", "media_type": "image/png", "data": PIXEL[22:]}
    else:
        assert image == {"type": "image_url", "image_url": {"url": PIXEL}}


async def test_a_reply_stopped_by_max_tokens_says_so(provider, route):
    provider.script("Once", finish="length")
    reply = await provider.model(route, max_tokens=1).chat("hi", temperature=0)
    assert reply.finish_reason == "length"
    limit = "max_output_tokens" if route == "responses" else "max_tokens"
    assert provider.requests[0].body.items() >= {limit: 1, "temperature": 0}.items()


def test_one_model_serves_many_loops_and_plain_code(provider, route):
    provider.script("ok", times=5)
    model = provider.model(route)
    replies = [anyio.run(model.chat, "hi", backend=name) for name in ["asyncio", "trio"] * 2]
    assert [reply.content for reply in [*replies, model.sync.chat("hi")]] == ["ok"] * 5


async def test_a_plain_node_streams_through_model_sync(provider, route):
    provider.script("a", "b")
    model = provider.model(route)
    chunks, _ = await run(graph_of(lambda state: {"messages": model.sync.chat(state.messages)}))
    assert shown(chunks) == ["a", "b", "<end>"]


async def test_a_model_streams_from_any_depth_unless_quiet(provider):
    provider.script("secret")
    provider.script("a", "b")
    model = provider.model()

    async def helper():
        await model.chat("hi", quiet=True)
        await model.chat("hi")

    async def inner(state: Chat):
        async with anyio.create_task_group() as group:
            group.start_soon(helper)

    parts = [part async for part in graph_of(graph_of(inner)).stream(HI, modes="messages")]
    assert shown(part.data for part in parts) == ["a", "b", "<end>"]
    assert {part.namespace for part in parts} == {("talk",)}


async def test_signed_reasoning_goes_back_only_to_the_model_that_gave_it(provider):
    provider.script(Reasoning("Look "), Reasoning("it up.", "sig"), Call("search", id="a"))
    provider.script("Done.", times=2)
    thinking = {"type": "enabled", "budget_tokens": 1024}
    model = provider.model("anthropic", thinking=thinking, max_tokens=2000)
    reply = await model.chat("hi", tools=[search])
    conversation = ["hi", reply, Message("tool", "found", tool_call_id="a")]
    await model.chat(conversation, tools=[search])
    await provider.model().chat(conversation, tools=[search])
    same, other = (request.body["messages"][1] for request in provider.requests[1:])
    assert same["content"][0] == {"type": "thinking", "thinking": "Look it up.", "signature": "sig"}
    assert other.keys() == {"role", "content", "tool_calls"}


async def test_openrouters_reasoning_details_are_joined_and_sent_back(provider):
    pieces = [{"text": "a"}, {"text": "b"}, {"signature": "sig"}]
    block = {"type": "reasoning.text", "index": 0}
    provider.script(
        *(delta(reasoning=p.get("text"), reasoning_details=[block | p]) for p in pieces)
    )
    provider.script("ok")
    reply = await provider.model().chat("hi")
    await provider.model().chat(["hi", reply, "more"])
    assert reply.reasoning == "ab"
    sent = provider.requests[1].body["messages"][1]["reasoning_details"]
    assert sent == [{**block, "text": "ab", "signature": "sig"}]


@pytest.mark.parametrize("via", ["direct", "litellm"])
async def test_a_conversation_in_openais_form(provider, via):
    provider.script("ok")
    calls = (ToolCall("a", "search", '{"query":"x"}'), ToolCall("b", "search", '{"que'))
    await provider.model(via).chat(
        [
            ("system", "Be brief."),
            "hi",
            Message("assistant", tool_calls=calls),
            Message("tool", "one", tool_call_id="a", images=(PIXEL,)),
            Message("tool", "bad JSON", tool_call_id="b", is_error=True),
        ]
    )
    (request,) = provider.requests
    assert (request.path, request.body["model"]) == ("/v1/chat/completions", "gpt-4o-mini")
    assert request.headers["authorization"] == f"Bearer {KEY}"
    system, user, assistant, first, second, images = request.body["messages"]
    assert (system["content"], user) == ("Be brief.", {"role": "user", "content": "hi"})
    assert [c["function"]["arguments"] for c in assistant["tool_calls"]] == ['{"query":"x"}', "{}"]
    assert first == {"role": "tool", "tool_call_id": "a", "content": "one"}
    assert second["tool_call_id"] == "b"
    assert (images["role"], images["content"][1]["image_url"]["url"]) == ("user", PIXEL)


async def test_interleaved_and_unnumbered_tool_calls_stay_apart(provider):
    def call(arguments, name=None, **fields):
        return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])

    provider.script(
        *(call("[", "f", index=0, id="a"), call("[", "g", index=1, id="b")),
        *(call("1]", index=0), call("2]", index=1)),
        *(call({"n": 3}, "h", id="c"), call("{}", "i", id="d"), call("{}", "j", index=7)),
    )
    calls = (await provider.model().chat("hi")).tool_calls
    expected = {"f": "[1]", "g": "[2]", "h": '{"n": 3}', "i": "{}", "j": "{}"}
    assert {call.name: call.arguments for call in calls} == expected
    assert len({call.id for call in calls}) == 5


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_every_form_of_event_is_read(provider, newline):
    lines = [b": note", b"event: x", b'data:{"choices":', b'data: [{"delta":{"content":"a"}}]}']
    event = newline.join([*lines, b"", b""])
    provider.script(Raw(event), *(Raw(bytes([byte])) for byte in event), usage=None)
    reply = await provider.model().chat("a lone \ud83d")
    assert (reply.content, reply.usage) == ("aa", None)
    assert provider.requests[0].body["messages"][0]["content"] == "a lone \ud83d"


def test_a_read_that_only_looks_like_one_event_is_not_taken_for_one(provider):
    a, b = (b'data: {"choices":[{"delta":{"content":"%b"}}]}' % text for text in (b"a", b"b"))
    reads = [b"event: " + a + b"\n\n", b": " + a + b"\n\n", b": ", a + b"\n\n"]
    provider.script(*map(Raw, reads), Raw(a + b"\n\n" + b + b"\n\n"))
    assert provider.model().sync.chat("hi").content == "ab"


async def test_a_reply_that_lacks_only_its_usage_is_whole(provider):
    provider.script("a", Raw({"choices": [{"delta": {}, "finish_reason": "stop"}]}), Cut())
    assert (await provider.model().chat("hi")).content == "a"


@dataclass
class Tree:
    children: "list[Tree]"


class Person(pydantic.BaseModel):
    name: str
    age: int = 0


@pytest.mark.parametrize(
    ("output", "text", "value", "strict"),
    [
        (Plan, '```json\n{"title":"a","steps":[]}\n```', Plan("a", []), True),
        (Tree, '{"children":[{"children":[]}]}', Tree([Tree([])]), True),
        (Person, '{"name":"Ada"}', Person(name="Ada"), False),
        (list[Plan], '{"value":[{"title":"a","steps":[]}]}', [Plan("a", [])], True),
        (Literal["yes", "no"], '{"value":"no"}', "no", True),
        (dict[str, int], '{"value":1}', {"value": 1}, False),
    ],
)
def test_kinds_of_output(provider, output, text, value, strict):
    provider.script(text)
    assert provider.model().sync.chat("hi", output=output) == value
    sent = provider.requests[0].body["response_format"]["json_schema"]
    assert (sent["schema"]["type"], sent["strict"]) == ("object", strict)
    jsonschema.validate(json.loads(text.strip("`json")), sent["schema"])


@pytest.mark.parametrize(
    ("text", "finish", "reason"),
    [
        ('{"title": 1, "steps": []}', None, "title must be str"),
        ("Sure!", None, "malformed"),
        ('{"title": "Tr', "length", "Raise max_tokens"),
    ],
)
def test_output_that_does_not_fit_is_an_error_to_retry(provider, text, finish, reason):
    provider.script(text, finish=finish)
    with pytest.raises(ModelError, match=reason) as caught:
        provider.model().sync.chat("hi", output=Plan)
    assert caught.value.retryable
