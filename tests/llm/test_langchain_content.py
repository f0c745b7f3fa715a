"""Files, cache markers, usage and signed reasoning, to and from LangChain's messages."""

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.tools import tool
from msgspec import Struct, structs

from stepstream.llm import (
    ContentPart,
    FakeModel,
    File,
    Message,
    ModelError,
    RefusalError,
    ToolCall,
    Usage,
    agent,
)
from stepstream.llm.langchain import as_model, from_langchain, to_langchain
from tests.llm.langchain_support import llm, provider  # noqa: F401
from tests.llm.provider import Call

# ruff: noqa: F811 - the fixtures are imported

PDF = File.from_bytes(b"%PDF-", "application/pdf")
NAMED = structs.replace(PDF, name="a.pdf")
STANDARD = {"type": "file", "base64": PDF.base64, "mime_type": "application/pdf"}
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": PDF.base64}
MARKER = {"cache_control": {"type": "ephemeral"}}
SIGNED = [
    {"type": "thinking", "thinking": "Hm.", "signature": "s1"},
    {"type": "text", "text": "Four."},
]


class Recording(GenericFakeChatModel):
    """Gives whole messages, and keeps its prompts."""

    model: str = "one"
    prompts: list = []
    disable_streaming: bool = True

    def _generate(self, messages, *args, **kwargs):
        self.prompts.append(messages)
        return super()._generate(messages, *args, **kwargs)


@pytest.mark.parametrize(
    ("block", "part"),
    [
        (STANDARD, ContentPart(file=PDF)),
        (
            STANDARD | {"extras": {"filename": "a.pdf"} | MARKER},
            ContentPart(file=NAMED, cache=True),
        ),
        ({"type": "document", "source": SOURCE} | MARKER, ContentPart(file=PDF, cache=True)),
        (
            {"type": "file", "file": {"file_data": PDF.url, "filename": "a.pdf"}},
            ContentPart(file=NAMED),
        ),
        (
            {"type": "file", "source_type": "id", "id": "file-1"},
            ContentPart(file=File(id="file-1")),
        ),
        (
            {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "mp3"}},
            ContentPart(file=File("data:audio/mpeg;base64,AAAA")),
        ),
        (
            {"type": "image_url", "image_url": {"url": "https://a.example/b", "detail": "low"}},
            ContentPart(image="https://a.example/b", detail="low"),
        ),
        (
            {"type": "image_url", "image_url": "https://a.example/b"} | MARKER,
            ContentPart(image="https://a.example/b", cache=True),
        ),
    ],
)
def test_each_form_of_a_block_is_read(block, part):
    assert from_langchain(HumanMessage([block, "Why?"])).parts == [part, ContentPart("Why?")]


@pytest.mark.parametrize(
    "message",
    [
        HumanMessage([STANDARD | {"citations": {"enabled": True}}, {"type": "text", "text": "?"}]),
        HumanMessage([{"type": "search_result", "source": "s", "title": "t", "content": []}]),
        HumanMessage([{"type": "video", "url": "https://a.example/b"}]),
        SystemMessage([{"type": "text", "text": "A"} | MARKER, {"type": "text", "text": "B"}]),
        SystemMessage([{"type": "text", "text": "A"}, {"cachePoint": {"type": "default"}}]),
        SystemMessage("Be brief.", additional_kwargs={"__openai_role__": "developer"}),
        ToolMessage([STANDARD], tool_call_id="c"),
        AIMessage(SIGNED, response_metadata={"model_provider": "anthropic"}),
        AIMessage("Four.", additional_kwargs={"signatures": {"c": b"\x00\xff"}}),
    ],
)
def test_langchains_message_comes_back_as_it_was(message):
    message = message.model_copy(update={"id": "m"})
    assert to_langchain(from_langchain(message)) == message


@pytest.mark.parametrize(
    "message",
    [
        Message.from_parts(
            "user",
            [
                ContentPart(file=NAMED, cache="1h"),
                ContentPart(image="data:image/png;base64,AAAA", cache=True),
                ContentPart(file=File.from_bytes(b"notes", "text/plain")),
                ContentPart("Why?", cache=True),
            ],
        ),
        Message(
            "assistant",
            reasoning="Hm.",
            tool_calls=(ToolCall("c", "add", "{}"),),
            finish_reason="tool_calls",
            usage=Usage(9, 5, 4, 3, 2, 1, "big", 0.5),
            provider_data='{"acme/big": {"signature": "s1"}}',
            cache=True,
        ),
        Message("assistant", "Once upon", finish_reason="incomplete"),
    ],
)
def test_our_message_comes_back_as_it_was(message):
    assert from_langchain(to_langchain(message)) == message


def test_an_edited_reply_does_not_get_its_old_text_back():
    reply = from_langchain(AIMessage(SIGNED, response_metadata={"model_provider": "anthropic"}))
    assert to_langchain(structs.replace(reply, content="Removed.")).content == "Removed."


@pytest.mark.parametrize(
    "details",
    [
        {"flex_cache_read": 4, "flex_cache_creation": 3, "flex": 5},
        {"cache_read": 4, "cache_creation": 0, "ephemeral_1h_input_tokens": 3},
    ],
)
def test_cached_tokens_are_read_under_each_providers_names(details):
    counts = {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}
    reply = AIMessage("", usage_metadata=counts | {"input_token_details": details})
    assert from_langchain(reply).usage == Usage(9, 1, 4, 3)


async def test_signed_reasoning_goes_back_only_to_the_model_that_wrote_it():
    writer = Recording(messages=iter([AIMessage(SIGNED), "Ok."]))
    other = Recording(messages=iter(["Ok."]), model="two")
    reply = await as_model(writer).chat("2+2?")
    for model in (writer, other):
        await as_model(model).chat(["2+2?", reply, "Sure?"])
    assert (writer.prompts[1][1].content, other.prompts[0][1].content) == (SIGNED, "Four.")


async def test_a_model_is_sent_the_file_and_the_marker_and_asked_for_its_usage(provider, llm):
    provider.script("Ok.")
    app = agent(llm.model_copy(update={"stream_usage": None}).bind(seed=1)).compile()
    result = await app.invoke({"messages": Message("user", "Sum up.", files=(NAMED,), cache=True)})
    assert provider.requests[0].body["messages"][0]["content"][1] == {
        "type": "file",
        "file": {"file_data": PDF.url, "filename": "a.pdf"},
        "prompt_cache_breakpoint": {"mode": "explicit"},
    }
    usage = result.state.messages[-1].usage
    assert (usage.total_tokens, usage.model, usage.cost > 0) == (18, "gpt-4o-mini", True)


async def test_a_reply_that_the_provider_gave_up_on_is_not_whole(provider, llm):
    provider.script("Half", finish="insufficient_system_resource")
    with pytest.raises(ModelError, match="gave up"):
        await as_model(llm).chat("Hi")


async def test_a_refusal_to_give_output_has_its_text(provider, llm):
    provider.script("I will not.", finish="content_filter")
    with pytest.raises(RefusalError) as raised:
        await as_model(llm).chat("Hi", output=int)
    assert raised.value.text == "I will not."

    declining = Recording(messages=iter([AIMessage([{"type": "refusal", "refusal": "No."}])]))
    reply = await as_model(declining).chat("Hi")
    assert (reply.content, reply.finish_reason) == ("No.", "content_filter")


async def test_another_model_is_not_sent_a_block_that_only_langchain_reads(provider):
    with pytest.raises(ModelError, match="only a LangChain model"):
        await provider.model().chat(HumanMessage([{"type": "search_result", "content": []}]))
    assert not provider.requests


async def test_a_marker_that_has_no_place_is_an_error(llm):
    with pytest.raises(ModelError, match="cache marker"):
        await as_model(llm).chat(["Hi", Message("assistant", cache=True)])

    class ChatOllama(Recording):
        pass

    with pytest.raises(ModelError, match="cache marker"):
        await as_model(ChatOllama(messages=iter([]))).chat(Message("user", "Hi", cache=True))


async def test_a_tools_file_and_data_reach_the_model():
    @tool
    def fetch() -> list:
        """Get the invoice."""
        return [{"type": "json", "json": {"total": 4}}, STANDARD]

    model = FakeModel([FakeModel.call("fetch"), "Done."])
    await agent(model, [fetch]).compile().invoke({"messages": "Go."})
    result = model.requests[1].messages[-1]
    assert (result.content, result.files) == ('{"type": "json", "json": {"total": 4}}', (PDF,))


async def test_output_together_with_tools(provider, llm):
    class Total(Struct):
        euros: int

    def price(item: str) -> int:
        """The price of an item."""

    provider.script(Call("price", '{"item"', ': "tea"}', id="c"))
    provider.script(Call("Total", '{"euros"', ": 4}"))
    asked = await as_model(llm).chat("Tea?", tools=[price], output=Total)
    assert asked.tool_calls == (ToolCall("c", "price", '{"item": "tea"}'),)
    assert await as_model(llm).chat("Tea?", tools=[price], output=Total) == Total(4)
