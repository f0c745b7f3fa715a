"""What a provider wants back with its replies goes back to it, and to no other."""

import json

import pytest

from stepstream.llm import Message, ToolCall
from tests.llm.models import answered, delta, gemini, search, sent_by
from tests.llm.provider import Call, Provider, Reasoning, Status

GEMINI = "gemini/gemini-3-flash-preview"
GEMINI_CALL = {"functionCall": {"name": "search", "args": {"query": "x"}}}


def reply_sent(provider, model, reply):
    return sent_by(provider, model, answered(reply), tools=[search]).body["messages"][1]


@pytest.mark.parametrize(
    ("name", "via", "field"),
    [
        ("deepseek/deepseek-v4-pro", "direct", "reasoning_content"),
        ("deepseek/deepseek-v4-pro", "litellm", "reasoning_content"),
        ("moonshot/kimi-k2-thinking", None, "reasoning_content"),
        ("groq/openai/gpt-oss-20b", "direct", "reasoning"),
        ("groq/openai/gpt-oss-20b", "litellm", "reasoning"),
        ("ollama/gpt-oss", None, "reasoning"),
        ("hosted_vllm/qwen", None, "reasoning"),
    ],
)
def test_reasoning_goes_back_in_the_field_that_it_came_in(provider, name, via, field):
    provider.script(delta(**{field: "Look it up."}), Call("search"))
    model = provider.named(name, via=via)
    sent = reply_sent(provider, model, model.sync.chat("hi"))
    assert {key: sent[key] for key in sent if "reasoning" in key} == {field: "Look it up."}


@pytest.mark.parametrize(
    ("name", "own", "foreign"),
    [("deepseek/deepseek-v4-pro", "Hm.", " "), ("hosted_vllm/qwen", None, None)],
)
def test_only_some_models_want_the_reasoning_of_a_turn_without_calls(provider, name, own, foreign):
    provider.script(Reasoning("Hm."), "Hello.")
    model = provider.named(name)
    replies = [model.sync.chat("hi"), Message("assistant", "Hello.", reasoning="Another's.")]
    sent = [reply_sent(provider, model, reply).get("reasoning_content") for reply in replies]
    assert sent == [own, foreign]


@pytest.mark.parametrize("via", ["direct", "litellm"])
def test_the_opaque_fields_of_a_call_go_back(provider, via):
    extra = {"google": {"thought_signature": "sealed"}}
    call = {"index": 0, "id": "a", "type": "function", "extra_content": extra}
    provider.script(delta(tool_calls=[call | {"function": {"name": "search", "arguments": "{}"}}]))
    model = provider.named("openai/gemini-3-flash", via=via)
    (sent,) = reply_sent(provider, model, model.sync.chat("hi"))["tool_calls"]
    assert sent["extra_content"] == extra


@pytest.mark.parametrize("part", [GEMINI_CALL, {"text": "Hello."}], ids=["call", "text"])
def test_geminis_signatures_go_back_to_it_alone(provider, part):
    provider.script(gemini(part | {"thoughtSignature": "c2VhbGVk"}))
    reply = provider.named(GEMINI).sync.chat("hi", tools=[search])
    assert "c2VhbGVk" not in repr(reply.tool_calls)
    conversation = [*answered(reply), "more"]
    body = sent_by(provider, provider.named(GEMINI), conversation, tools=[search]).body
    assert body["contents"][1]["parts"][0]["thoughtSignature"] == "c2VhbGVk"
    assert "c2VhbGVk" not in repr(sent_by(provider, provider.model(), conversation))


@pytest.mark.parametrize("name", ["openai/gpt-4o-mini", "openai/responses/gpt-4o-mini"])
def test_a_fallback_gets_none_of_it_even_under_the_same_name(provider, route, name):
    provider.script(Reasoning("Private.", "sealed"), Call("search"))
    provider.script(Status(503))
    with Provider() as other:
        other.script("ok")
        model = provider.model(route, fallback=other.named(name))
        reply = model.sync.chat("hi", tools=[search])
        model.sync.chat(answered(reply), tools=[search])
    assert "Private" in repr(provider.requests[1])
    assert "Private" not in repr(other.requests)
    assert "sealed" not in repr(other.requests)
    assert "127.0.0.1" not in reply.provider_data


def test_what_a_thread_of_format_1_kept_still_goes_back_to_its_model(provider):
    name = "openrouter/some/model"
    fields = {"reasoning_details": [{"type": "reasoning.text", "text": "a", "signature": "sig"}]}
    reply = Message("assistant", "Hello.", provider_data=json.dumps({name: fields}))
    assert reply_sent(provider, provider.named(name), reply).items() >= fields.items()
    assert reply_sent(provider, provider.model(), reply).keys() == {"role", "content"}


def test_a_signature_in_an_id_of_format_1_goes_back_to_gemini_alone(provider, route):
    conversation = answered(Message("assistant", tool_calls=(ToolCall("a__thought__c2ln", "f"),)))
    body = sent_by(provider, provider.named(GEMINI), conversation, tools=[search]).body
    assert body["contents"][1]["parts"][0]["thoughtSignature"] == "c2ln"
    sent = json.dumps(sent_by(provider, provider.model(route), conversation, tools=[search]).body)
    assert (sent.count('"a"'), "c2ln" in sent) == (2, False)


@pytest.mark.parametrize("data", ["{", "[]", '{"openai/gpt-4o-mini": 1}'])
def test_malformed_data_is_ignored(provider, data):
    reply = Message("assistant", "Hello.", provider_data=data)
    assert reply_sent(provider, provider.model(), reply).keys() == {"role", "content"}
