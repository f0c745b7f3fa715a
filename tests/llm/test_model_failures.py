"""How a `Model` fails, falls back and stops, by every route."""

import gzip
import socket
import time
import traceback
from contextlib import contextmanager
from email.utils import formatdate

import anyio
import pytest

from stepstream import Retry, StepstreamError, to_json
from stepstream.llm import Budget, BudgetError, ContextOverflowError, Model, ModelError, Usage
from stepstream.llm.chat import observe_models
from tests.llm.models import HI, Chat, failure_of, graph_of, run, shown, talker
from tests.llm.provider import KEY, Call, Cut, Fail, Provider, Raw, Silence, Stall, Status

AT_ONCE = Retry(delay=0)


@pytest.mark.parametrize("fault", [Cut(), Cut(cleanly=True), Fail()], ids=repr)
async def test_a_broken_reply_is_discarded_and_retried(provider, route, fault):
    stall = Stall()
    provider.script("wrong", stall, fault)
    provider.script("right")
    chunks = []
    stream = talker(provider.model(route), retry=AT_ONCE).stream(HI, modes="messages")
    async for part in stream:
        chunks.append(part.data)
        stall.release.set()
    assert shown(chunks) == ["wrong", "<discard>", "right", "<end>"]
    assert chunks[0].message_id == chunks[1].message_id != chunks[2].message_id
    assert [message.content for message in stream.result.state.messages] == ["hi", "right"]


def test_a_tool_call_that_is_cut_is_not_returned(provider, route):
    provider.script(Call("pay", '{"amount": 1'), Cut(cleanly=True))
    assert "before" in str(failure_of(provider.model(route)))


@pytest.mark.parametrize("status", [400, 401, 403, 404, 408, 429, 500, 503, 529])
def test_only_a_status_that_may_pass_is_retryable(provider, route, status):
    provider.script(Status(status, "The reason."))
    error = failure_of(provider.model(route))
    assert isinstance(error, StepstreamError)
    assert error.retryable == (status in (408, 429) or status >= 500)
    assert "The reason" in str(error)
    assert len(provider.requests) == 1


def test_retry_after_is_passed_on(provider, route):
    provider.script(Status(429, headers={"Retry-After": "7"}))
    error = failure_of(provider.model(route))
    assert (error.status, error.retry_after, AT_ONCE.wait_after(1, error)) == (429, 7, 7)


def test_forms_of_retry_after(provider):
    def wait_for(headers):
        provider.script(Status(429, headers=headers))
        return failure_of(provider.model()).retry_after

    assert wait_for({"retry-after-ms": "250", "Retry-After": "1"}) == 0.25
    assert 500 < wait_for({"Retry-After": formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert wait_for({"Retry-After": "inf"}) is wait_for({"Retry-After": "soon"}) is None


@pytest.mark.parametrize("via", ["direct", "litellm"])
def test_an_empty_account_is_not_retried(provider, via):
    provider.script(Status(429, "You exceeded your current quota.", "insufficient_quota"))
    assert not failure_of(provider.model(via)).retryable


def test_context_overflow_is_its_own_kind(provider, route):
    openai = "This model's maximum context length is 8192 tokens."
    anthropic = "prompt is too long: 200251 tokens > 200000 maximum"
    provider.script(Status(400, anthropic if route == "anthropic" else openai))
    error = failure_of(provider.model(route))
    assert (type(error), error.retryable) == (ContextOverflowError, False)


@pytest.mark.parametrize("steps", [[Silence()], ["a", Stall()], ["a", Stall(pings=True)]])
async def test_a_silent_provider_times_out_and_is_left(provider, route, steps):
    provider.script(*steps)
    with pytest.raises(ModelError, match="idle_timeout") as caught:
        await provider.model(route, idle_timeout=0.15).chat("hi")
    assert caught.value.retryable
    for request in provider.requests:  # on a busy machine, it may time out before it asks
        await request.closed()


def test_a_server_that_is_down_is_retryable(route):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        base = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        names = {"anthropic": "anthropic/claude-sonnet-4-5", "responses": "openai/responses/m"}
        name, via = (names[route], None) if route in names else ("openai/m", route)
        assert failure_of(Model(name, api_base=base, via=via)).retryable


@pytest.mark.parametrize(
    ("step", "words", "retryable"),
    [
        (Raw(b"data: {oops\n\n"), "cannot be read", True),
        (Raw(b'data: {"choices":[{"delta":{"content":"\xff"}}]}\n\n'), "cannot be read", True),
        (Raw(b"data: [DONE]\n\n"), "before it was whole", True),
        (Raw({"choices": [{"finish_reason": "error"}]}), "gave up", True),
        (Raw({"error": {"code": 402, "message": "No credits"}}), "No credits", False),
        (Status(200, body=b"<html>", headers={"Content-Type": "text/html"}), "api_base", False),
        (Status(502, body=b"\xff Bad Gateway " * 20_000), "Bad Gateway", True),
        (Status(503, body=gzip.compress(b"Zz"), headers={"Content-Encoding": "gzip"}), "Zz", True),
    ],
    ids=["json", "utf-8", "done", "finish", "code", "html", "gateway", "gzip"],
)
def test_an_odd_answer_is_a_short_clear_error(provider, step, words, retryable):
    provider.script(step)
    error = failure_of(provider.model())
    assert words in str(error)
    assert error.retryable == retryable
    assert len(str(error)) < 1000


async def test_a_key_that_the_provider_echoes_appears_nowhere(provider, route, store, tmp_path):
    provider.script(Status(401, f"Incorrect API key provided: {KEY}"))
    model = provider.model(route)
    app = talker(model, store, retry=AT_ONCE)
    seen = [repr(model).encode()]
    with pytest.raises(ModelError, match="Check api_key") as caught:  # noqa: PT012
        async for part in app.stream(HI, modes=["tasks", "checkpoints", "debug"]):
            seen.append(to_json(part))
    assert len(provider.requests) == 1
    assert (caught.value.__cause__, caught.value.__context__) == (None, None)
    seen += traceback.format_exception(caught.value)
    seen += [path.read_bytes() for path in tmp_path.glob("runs.db*") if path.is_file()]
    assert "Incorrect API key" in repr(seen)
    assert KEY not in repr(seen)


def test_secrets_in_a_header_or_the_address_are_removed_from_errors(provider):
    provider.script(Status(403, "Refused in-the-query and in-a-header."))
    base, headers = f"{provider.url}?key=in-the-query", {"X-Api-Key": "in-a-header"}
    error = failure_of(Model("openai/m", api_base=base, extra_headers=headers))
    assert provider.requests[0].path == "/v1/chat/completions?key=in-the-query"
    assert "Refused [redacted] and [redacted]" in str(error)


def test_a_redirect_never_takes_the_key_along(provider, route):
    with Provider() as other:
        provider.script(Status(307, headers={"Location": f"{other.url}/messages"}))
        failure_of(provider.model(route))
    assert KEY not in repr(other.requests)
    assert route == "litellm" or not other.requests


async def test_a_fallback_replaces_what_the_first_model_streamed(provider, route):
    provider.script("wrong", Cut(cleanly=True))
    provider.script(Status(401))
    provider.script("right")
    model = provider.model(route, fallback=[provider.model(fallback=provider.model())])
    chunks, message = await run(talker(model))
    assert shown(chunks) == ["wrong", "<discard>", "right", "<end>"]
    assert (message.id, message.content) == (chunks[-1].message_id, "right")


def test_when_all_models_fail_an_error_worth_retrying_is_raised(provider):
    provider.script(Status(401, "Bad key."))
    provider.script(Status(503, "Busy."))
    error = failure_of(provider.model(fallback=[provider.model()]))
    assert error.status == 503
    assert "Bad key" in error.__notes__[0]


@pytest.mark.parametrize("steps", [[Silence()], ["a", Stall()]])
async def test_stopping_a_run_closes_the_request(provider, route, steps):
    provider.script(*steps)
    async with talker(provider.model(route)).stream(HI, modes="messages") as parts:
        if len(steps) > 1:
            await anext(parts)
        while not provider.requests:
            await anyio.sleep(0.005)
    await provider.requests[0].closed()


async def test_a_call_that_the_node_cancels_is_discarded_and_closed(provider, route):
    provider.script("a", Stall())
    scopes = []

    async def talk(state: Chat):
        with anyio.CancelScope() as scope:
            scopes.append(scope)
            await provider.model(route).chat("hi")

    chunks = []
    async for part in graph_of(talk).stream(HI, modes="messages"):
        chunks.append(part.data)
        scopes[0].cancel()
    assert shown(chunks) == ["a", "<discard>"]
    await provider.requests[0].closed()


async def test_a_budget_is_charged_for_a_cut_reply_and_stops_the_fallback_too(provider):
    provider.script("some words", Cut())
    provider.script("ok", usage=(900, 99))
    model = provider.model(fallback=[provider.model()])
    with Budget(tokens=1000) as budget:
        await model.chat("hi")
        assert budget.spent > 999
        with pytest.raises(BudgetError):
            await model.chat("hi")
    assert len(provider.requests) == 2


async def test_an_observer_sees_each_try(provider):
    provider.script(Status(500))
    provider.script("ok", usage=(3, 4))
    tries = []

    @contextmanager
    def observer(model, request, reply):
        try:
            yield
        except ModelError as error:
            tries.append((model.name, error.status))
            raise
        tries.append((model.name, reply.usage))

    with observe_models(observer):
        await talker(provider.model(fallback=[Model("ollama/m", api_base=provider.url)])).invoke(HI)
    assert tries == [("openai/gpt-4o-mini", 500), ("ollama/m", Usage(3, 4, model="m"))]
