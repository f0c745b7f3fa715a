"""A `Model`'s options, routes and keys, and what it does to the process around it."""

import subprocess
import sys

import anyio
import pytest

from stepstream.llm import Model, ModelError
from tests import ROOT
from tests.llm.provider import Status

SECRET = "sk-from-the-environment"


def is_direct(request):
    return request.headers["user-agent"] == "stepstream"


def test_an_option_that_needs_translating_goes_through_litellm(provider):
    provider.script("ok", times=3)
    model = Model("openai/gpt-4o-mini", api_base=provider.url, seed=1)
    model.sync.chat("hi", extra_body={"top_k": 5}, extra_headers={"X-Title": "app"})
    model.sync.chat("hi", drop_params=True)
    provider.model("direct").sync.chat("hi", min_p=0.1)
    plain, translated, forced = provider.requests
    assert [is_direct(request) for request in provider.requests] == [True, False, True]
    assert (plain.body["top_k"], plain.headers["x-title"]) == (5, "app")
    assert (translated.body["seed"], "drop_params" in translated.body) == (1, False)
    assert forced.body["min_p"] == 0.1


def test_a_calls_options_override_the_models(provider):
    provider.script("ok")
    model = provider.model(temperature=1, seed=1, tool_choice="required")
    model.sync.chat("hi", temperature=0, seed=None)
    body = provider.requests[0].body
    assert body["temperature"] == 0
    assert not body.keys() & {"seed", "tool_choice"}


@pytest.mark.parametrize(
    ("name", "path", "model"),
    [
        ("openrouter/meta/llama", "/v1/", "meta/llama"),
        ("hosted_vllm/qwen", "/v1/chat/completions", "qwen"),
        ("deepseek/deepseek-v4-pro", "/v1", "deepseek-v4-pro"),
        ("groq/openai/gpt-oss-20b", "/v1", "openai/gpt-oss-20b"),
        ("ollama/llama3:8b", "", "llama3:8b"),
        ("ollama_chat/llama3", "/v1", "llama3"),
    ],
)
def test_openai_compatible_providers_are_read_directly(provider, name, path, model):
    provider.script("ok")
    Model(name, api_base=provider.origin + path).sync.chat("hi")
    (request,) = provider.requests
    assert is_direct(request)
    assert (request.path, request.body["model"]) == ("/v1/chat/completions", model)


def test_a_key_in_the_environment_is_not_sent_to_another_api_base(provider, route, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
    provider.script(Status(401))
    with pytest.raises(ModelError, match="not sent to another api_base"):
        provider.model(route, api_key=None).sync.chat("hi")
    assert SECRET not in repr(provider.requests)


@pytest.mark.parametrize("via", ["direct", "litellm"])
def test_a_key_in_the_environment_goes_to_the_base_that_is_set_there(provider, via, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", f"{SECRET}\n")
    monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
    provider.script("ok")
    Model("openai/gpt-4o-mini", via=via).sync.chat("hi")
    assert provider.requests[0].headers["authorization"] == f"Bearer {SECRET}"


def test_openais_key_is_not_a_last_resort_for_other_providers(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", SECRET)
    monkeypatch.setenv("DEEPINFRA_API_BASE", provider.url)
    monkeypatch.delenv("DEEPINFRA_API_KEY", raising=False)
    provider.script("ok", times=2)
    Model("deepinfra/m").sync.chat("hi")
    assert SECRET not in repr(provider.requests)
    monkeypatch.setenv("DEEPINFRA_API_KEY", "its-own-key")
    Model("deepinfra/m").sync.chat("hi")
    assert provider.requests[1].headers["authorization"] == "Bearer its-own-key"


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("openai/", {}, "name is like"),
        ("openai/m", {"via": "litelm"}, "Did you mean 'litellm'"),
        ("anthropic/m", {"via": "direct"}, "needs the api_base"),
        ("openai/m", {"temprature": 0}, "Did you mean 'temperature'"),
        ("openai/m", {"base_url": "x"}, "Use api_base"),
        ("openai/m", {"timeout": 5}, "Use idle_timeout"),
        ("openai/m", {"n": 2}, "one reply"),
        ("openai/m", {"api_base": "localhost:8000"}, "must be a URL"),
        ("openai/m", {"idle_timeout": 0}, "seconds or None"),
        ("openai/m", {"fallback": "openai/other"}, "takes models"),
    ],
)
def test_a_wrong_setting_is_refused_at_once(name, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Model(name, **options)


def test_a_wrong_call_is_refused_before_any_request(provider):
    chat = provider.model().sync.chat
    with pytest.raises(ValueError, match="at least one message"):
        chat([])
    with pytest.raises(TypeError, match="no JSON Schema"):
        chat("hi", output=subprocess.Popen)
    with pytest.raises(TypeError, match="Give it to Model"):
        chat("hi", api_key="x")
    with pytest.raises(ValueError, match="character that no key has"):
        provider.model(api_key="two\nlines").sync.chat("hi")
    assert not provider.requests


async def test_calls_on_one_loop_share_a_connection(provider):
    provider.script("ok", times=3)
    for _ in range(3):
        await provider.model().chat("hi")
    assert len({request.client_port for request in provider.requests}) == 1


SCRIPT = """
import gc, sys, anyio
from tests.llm.provider import Provider

def audit(event, args):
    if event in ("socket.connect", "socket.getaddrinfo"):
        host = args[1][0] if event == "socket.connect" else args[0]
        if host not in ("127.0.0.1", b"127.0.0.1"):
            print("tried", host)
            raise OSError("only the provider may be contacted")

sys.addaudithook(audit)
with Provider() as provider:
    for route in sys.argv[1:]:
        provider.script("ok", times=3, usage=None)
        model = provider.model(route)
        for backend in "asyncio", "trio":
            anyio.run(model.chat, "hi", backend=backend)
        model.sync.chat("hi")
    gc.collect()
print(len(provider.requests), "litellm" in sys.modules)
"""


@pytest.mark.parametrize(
    ("routes", "output"),
    [(["direct", "responses"], "6 False\n"), (["litellm", "anthropic"], "6 True\n")],
)
def test_a_process_contacts_only_its_provider_and_ends_without_a_warning(routes, output):
    ended = subprocess.run(
        [sys.executable, "-W", "always::ResourceWarning", "-c", SCRIPT, *routes],
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert (ended.stdout, ended.stderr, ended.returncode) == (output, "", 0)


def test_a_socks_proxy_in_the_environment_leaves_an_exempt_host_alone(provider, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", provider.origin.replace("http", "socks5"))
    for name in "NO_PROXY", "no_proxy":
        monkeypatch.setenv(name, "127.0.0.1")
    provider.script("ok")
    assert anyio.run(provider.model().chat, "hi").content == "ok"  # a new loop has a new client


def test_a_proxy_of_an_unknown_kind_is_a_clear_error(provider, monkeypatch):
    monkeypatch.setenv("all_proxy", provider.origin.replace("http://", "socks4://me:hunter22@"))
    with pytest.raises(ModelError, match="ALL_PROXY must be") as caught:
        anyio.run(provider.model().chat, "hi")
    assert "hunter22" not in str(caught.value)
