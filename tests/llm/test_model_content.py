"""Files and cache markers reach the provider in its own form, or the call fails."""

import json

import pytest
from msgspec import structs

from stepstream.llm import ContentPart, File, Message, ToolCall
from tests.llm.models import failure_of, search, sent_by

CLAUDE, GEMINI = "anthropic/claude-sonnet-4-5", "gemini/gemini-2.5-flash"
RESPONSES = "openai/responses/gpt-5.6"
PDF = File.from_bytes(b"%PDF-1.4", "application/pdf", "a.pdf")
MP3 = File.from_bytes(b"ID3", "audio/mpeg")
LINKED = File("https://files.example/a.pdf")
UPLOADED = File(id="file-1", media_type="application/pdf")
PIXEL = "data:image/png;base64,iVBORw0KGgo="
ASKED = Message("assistant", tool_calls=(ToolCall("a", "search"), ToolCall("b.1", "search")))
EPHEMERAL = {"type": "ephemeral"}


def asking(file):
    return Message("user", "What is this?", files=(file,))


def results(**fields):
    first = Message("tool", "one", tool_call_id="a")
    return ["hi", ASKED, first, Message("tool", "two", tool_call_id="b.1", **fields)]


def conversation_in(request):
    return next(
        request.body[key] for key in ("messages", "input", "contents") if key in request.body
    )


@pytest.mark.parametrize(
    ("name", "file", "key", "value"),
    [
        ("openai/m", PDF, "file", {"filename": "a.pdf", "file_data": PDF.url}),
        ("openai/m", UPLOADED, "file", {"file_id": "file-1"}),
        ("openai/m", MP3, "input_audio", {"data": MP3.base64, "format": "mp3"}),
        ("openrouter/a/b", LINKED, "file", {"filename": "document", "file_data": LINKED.url}),
        (RESPONSES, PDF, "file_data", PDF.url),
        (RESPONSES, LINKED, "file_url", LINKED.url),
        (RESPONSES, UPLOADED, "file_id", "file-1"),
        (
            CLAUDE,
            PDF,
            "source",
            {"type": "base64", "media_type": PDF.media_type, "data": PDF.base64},
        ),
        (CLAUDE, LINKED, "source", {"type": "url", "url": LINKED.url}),
        (GEMINI, PDF, "inline_data", {"mime_type": "application/pdf", "data": PDF.base64}),
        (GEMINI, MP3, "inline_data", {"mime_type": "audio/mp3", "data": MP3.base64}),
    ],
)
def test_a_file_is_sent_in_the_providers_form(provider, name, file, key, value):
    (message,) = conversation_in(sent_by(provider, provider.named(name), asking(file)))
    _, part = message.get("content") or message["parts"]
    assert part[key] == value


def test_a_file_that_a_tool_gave_is_sent(provider, route):
    request = sent_by(provider, provider.model(route), results(files=(PDF,)), tools=[search])
    assert PDF.base64 in json.dumps(conversation_in(request)[-1])


@pytest.mark.parametrize(
    ("name", "message", "words"),
    [
        (CLAUDE, asking(MP3), "audio"),
        (RESPONSES, asking(MP3), "audio"),
        ("openai/m", asking(LINKED), "a file by its URL"),
        ("deepseek/deepseek-v4-pro", asking(PDF), "'application/pdf'"),
        ("ollama/qwen3", asking(PDF), "'application/pdf'"),
        ("cohere/command-r", asking(PDF), "'application/pdf'"),
        (CLAUDE, Message("system", files=(PDF,)), "a file in a message from the system"),
        (CLAUDE, Message("system", images=(PIXEL,)), "an image in a message from the system"),
        (RESPONSES, Message("assistant", images=(PIXEL,)), "an image"),
        (RESPONSES, Message("assistant", "a", cache=True), "cache_markers=False"),
        (GEMINI, Message("user", "a", cache=True), "cache_markers=False"),
        ("groq/llama", Message("user", cache=True), "cache_markers=False"),
    ],
)
def test_what_cannot_be_sent_is_an_error_before_any_request(provider, name, message, words):
    error = failure_of(provider.named(name), [message, "hi"])
    assert (words in str(error), error.retryable, provider.requests) == (True, False, [])


def test_a_fallback_is_tried_with_what_the_first_model_cannot_take(provider):
    provider.script("A song.")
    model = provider.named(CLAUDE, fallback=provider.model())
    assert model.sync.chat(asking(MP3)).content == "A song."


MARKED = Message.from_parts("user", [ContentPart("manual", cache="1h"), ContentPart("question")])


@pytest.mark.parametrize(
    ("name", "key", "marker"),
    [
        (CLAUDE, "cache_control", EPHEMERAL),
        ("openrouter/anthropic/claude", "cache_control", EPHEMERAL),
        ("openai/gpt-5.6", "prompt_cache_breakpoint", {"mode": "explicit"}),
        (RESPONSES, "prompt_cache_breakpoint", {"mode": "explicit"}),
    ],
)
def test_a_cache_marker_stays_on_its_part(provider, name, key, marker):
    (message,) = conversation_in(sent_by(provider, provider.named(name), MARKED))
    assert [part.get(key) for part in message["content"]] == [marker | {"ttl": "1h"}, None]


def test_markers_can_be_left_out_for_a_model_that_takes_none(provider):
    model = provider.named("groq/llama", cache_markers=False)
    assert "cache" not in repr(sent_by(provider, model, [MARKED, *results(cache=True)]).body)


def test_anthropic_gets_the_markers_of_the_system_a_call_and_a_result(provider):
    hi, _, *answers = results(cache=True)
    system, asked = Message("system", "Rules.", cache=True), structs.replace(ASKED, cache=True)
    body = sent_by(
        provider, provider.named(CLAUDE), [system, hi, asked, *answers], tools=[search]
    ).body
    blocks = [*body["system"], *body["messages"][1]["content"], *body["messages"][2]["content"]]
    assert [block.get("cache_control") for block in blocks] == [EPHEMERAL, *[None, EPHEMERAL] * 2]


def test_anthropic_is_told_which_result_is_an_error(provider):
    for is_error in True, False:
        request = sent_by(
            provider, provider.named(CLAUDE), results(is_error=is_error), tools=[search]
        )
        flags = [block.get("is_error", False) for block in request.body["messages"][2]["content"]]
        assert flags == [False, is_error]
