"""Which API a call goes to, and the form that its options and its output take there."""

import json

import pytest
from msgspec import Struct

from stepstream.llm import File, Message, Request, as_tool
from stepstream.llm.providers.endpoint import Endpoint
from stepstream.llm.providers.routes import plan_call
from tests.llm.models import failure_of, search, sent_by
from tests.llm.provider import Call, Status

CHAT = "chat_completions"


class Answer(Struct):
    value: int


@pytest.fixture(autouse=True)
def no_other_base(monkeypatch):
    for name in "OPENAI_BASE_URL", "OPENAI_API_BASE":
        monkeypatch.delenv(name, raising=False)


def planned(name, base=None, files=(), **options):
    """The call that would be made. A provider's own host cannot be tried with a real request."""
    request = Request([Message("user", "hi", files=files)], [as_tool(search)])
    return plan_call(Endpoint(name, base, None), None, request, options, None)


@pytest.mark.parametrize(
    ("name", "settings", "api"),
    [
        ("openai/gpt-4o-mini", {}, "responses"),
        ("openai/gpt-5.6", {"max_tokens": 16, "extra_body": {"truncation": "auto"}}, "responses"),
        ("openai/gpt-4o", {"base": "https://eu.api.openai.com/v1"}, "responses"),
        ("openai/gpt-4o", {"base": "https://api.openai.com.example/v1"}, CHAT),
        ("openai/chat_completions/gpt-4o", {}, CHAT),
        ("openai/gpt-4o", {"seed": 1}, CHAT),
        ("openai/gpt-4o", {"max_tokens": 1}, CHAT),
        ("openai/gpt-4o", {"extra_body": {"logprobs": True}}, CHAT),
        ("openai/gpt-4o", {"files": (File.from_bytes(b"x", "audio/wav"),)}, CHAT),
        ("openai/gpt-audio", {}, CHAT),
        ("openai/gpt-4o-search-preview", {}, CHAT),
        ("openai/gpt-4o", {"drop_params": True}, "litellm"),
        ("groq/llama", {}, CHAT),
        ("deepseek/deepseek-v4-pro", {}, CHAT),
    ],
)
def test_the_api_at_a_providers_own_host(name, settings, api):
    assert planned(name, **settings).api == api


def test_openais_own_host_gets_what_its_model_takes():
    assert planned("openai/gpt-4o", seed=1, max_tokens=9).options["max_completion_tokens"] == 9
    assert not planned("openai/gpt-4o").quirks.encrypts_reasoning
    assert planned("openai/a-new-name").quirks.encrypts_reasoning
    assert planned("openai/gpt-4o").quirks.cache_marker is None
    assert planned("openai/gpt-5.6").quirks.cache_marker == "prompt_cache_breakpoint"


@pytest.mark.parametrize(
    ("model", "arguments", "path"),
    [
        ("gpt-5.6", {"tools": [search]}, "responses"),
        ("gpt-6.1-sol", {"tools": [search]}, "responses"),
        ("gpt-5.6", {}, "chat/completions"),
        ("gpt-5.4", {"tools": [search], "reasoning_effort": "high"}, "responses"),
        ("gpt-5.4", {"tools": [search], "reasoning_effort": "none"}, "chat/completions"),
        ("gpt-5-pro", {}, "responses"),
        ("gpt-5.3-codex", {}, "responses"),
        ("o3-deep-research", {}, "responses"),
        ("gemini-2.5-pro", {"tools": [search]}, "chat/completions"),
        ("gpt-oss-120b", {"tools": [search]}, "chat/completions"),
    ],
)
def test_at_a_gateway_only_the_calls_that_need_it_go_to_responses(provider, model, arguments, path):
    assert sent_by(provider, provider.named(f"openai/{model}"), **arguments).path == f"/v1/{path}"


@pytest.mark.parametrize(
    ("name", "given", "sent"),
    [
        ("openai/gpt-5", "max_tokens", "max_completion_tokens"),
        ("openai/llama", "max_tokens", "max_tokens"),
        ("ollama/qwen3", "max_completion_tokens", "max_tokens"),
        ("deepseek/deepseek-v4-pro", "max_completion_tokens", "max_tokens"),
    ],
)
def test_the_limit_on_tokens_has_the_name_that_the_server_reads(provider, name, given, sent):
    body = sent_by(provider, provider.named(name, **{given: 50})).body
    assert {key: value for key, value in body.items() if key.startswith("max_")} == {sent: 50}


def test_an_effort_switches_deepseeks_thinking(provider):
    model = provider.named("deepseek/deepseek-v4-pro")
    off, on = (sent_by(provider, model, reasoning_effort=e).body for e in ("none", "high"))
    assert (off["thinking"], "reasoning_effort" in off) == ({"type": "disabled"}, False)
    assert (on["thinking"], on["reasoning_effort"]) == ({"type": "enabled"}, "high")


@pytest.mark.parametrize("via", ["direct", "litellm"])
def test_deepseek_is_told_the_schema_and_asked_for_any_json(provider, via):
    provider.script('{"value": 1}')
    model = provider.named("deepseek/deepseek-v4-pro", via=via)
    assert model.sync.chat([("system", "Be brief."), "hi"], output=Answer) == Answer(1)
    body = provider.requests[0].body
    assert body["response_format"] == {"type": "json_object"}
    system, _ = body["messages"]
    assert system["content"].startswith("Be brief.\n\n")
    assert '"required": ["value"]' in system["content"]


def test_groq_is_not_asked_to_stream_an_enforced_format(provider):
    body = sent_by(provider, provider.named("groq/openai/gpt-oss-20b"), output=Answer).body
    assert (body["response_format"]["type"], bool(body.get("stream"))) == ("json_schema", False)


@pytest.mark.parametrize(
    ("name", "is_enforced"),
    [
        ("openai/gpt-4o", True),
        ("openai/gpt-5.6", True),
        ("anthropic/claude-sonnet-4-5", True),
        ("gemini/gemini-3-flash-preview", True),
        ("anthropic/claude-3-haiku-20240307", False),
        ("gemini/gemini-2.5-flash", False),
        ("groq/openai/gpt-oss-20b", False),
        ("hosted_vllm/qwen", False),
    ],
)
def test_a_format_is_enforced_beside_tools_only_where_they_can_still_be_called(
    provider, name, is_enforced
):
    body = sent_by(provider, provider.named(name), tools=[search], output=Answer).body
    text = json.dumps(body)
    assert ('"required": ["value"]' in text) == is_enforced
    assert ("fits this JSON Schema" in text) != is_enforced
    assert (len(body["tools"]), "tool_choice" in body) == (1, False)


def test_with_output_and_tools_a_model_may_call_or_answer(provider, route):
    provider.script(Call("search", {"query": "x"}))
    provider.script('{"value": 1}')
    chat = provider.model(route).sync.chat
    assert chat("hi", tools=[search], output=Answer).tool_calls[0].name == "search"
    assert chat("hi", tools=[search], output=Answer) == Answer(1)


def ollama(*lines):
    body = "".join(json.dumps({"model": "qwen3:4b", **line}) + "\n" for line in lines).encode()
    return Status(200, body=body, headers={"Content-Type": "application/x-ndjson"})


def test_an_option_of_ollamas_own_goes_to_its_own_api_with_the_tools(provider):
    call = {"function": {"name": "search", "arguments": {"query": "x"}}}
    provider.script(
        ollama(
            {"message": {"content": "", "thinking": "Hm."}},
            {"message": {"content": "On it.", "tool_calls": [call, call]}},
            {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 4},
        )
    )
    model = provider.named("ollama/qwen3", num_ctx=32000, max_tokens=50, keep_alive="1h")
    reply = model.sync.chat("hi", tools=[search])
    assert (reply.content, reply.reasoning, reply.finish_reason) == ("On it.", "Hm.", "tool_calls")
    assert (reply.usage.total_tokens, reply.usage.model) == (13, "qwen3:4b")
    first, second = reply.tool_calls
    assert (first.arguments, first.id == second.id) == ('{"query": "x"}', False)

    image = "data:image/png;base64,AAAA"
    result = Message("tool", "found", tool_call_id=first.id, images=(image,))
    request = sent_by(provider, model, ["hi", reply, result], tools=[search], stop="x")
    body = request.body
    assert (request.path, body["truncate"], body["keep_alive"]) == ("/api/chat", False, "1h")
    assert body["options"] == {"num_ctx": 32000, "num_predict": 50, "stop": ["x"]}
    assert body["tools"][0]["function"]["name"] == "search"
    _, asked, told, shown = body["messages"]
    assert (asked["thinking"], asked["tool_calls"][0]["function"]) == ("Hm.", call["function"])
    assert (told["tool_name"], shown["images"]) == ("search", ["AAAA"])


def test_a_prompt_that_ollama_might_cut_is_sent_so_that_it_cannot(provider):
    request = sent_by(provider, provider.named("ollama/qwen3"), "word " * 500, output=Answer)
    assert (request.path, request.body["truncate"]) == ("/api/chat", False)
    assert request.body["format"]["required"] == ["value"]


@pytest.mark.parametrize(
    ("last", "words"),
    [({"error": "out of memory"}, "out of memory"), ({"done": True}, "before it was whole")],
)
def test_a_reply_that_ollama_breaks_off_is_an_error(provider, last, words):
    provider.script(ollama({"message": {"content": "a"}}, last))
    assert words in str(failure_of(provider.named("ollama/qwen3", num_ctx=9)))


def test_through_litellm_too_ollama_gets_real_tools(provider):
    provider.script(Status(404), times=9)  # litellm first asks what the model can do
    failure_of(provider.named("ollama/qwen3", via="litellm"), tools=[search])
    assert [len(r.body["tools"]) for r in provider.requests if r.path == "/api/chat"] == [1]
