"""Reaches any provider through litellm.

litellm runs on one background loop whatever the caller's is. It needs asyncio, takes seconds to
import, and leaves tasks and connections on each loop that calls it, which would warn as that ends.
"""

import asyncio
import os
from collections.abc import Mapping
from functools import cache
from time import monotonic
from typing import Any

import msgspec

from stepstream.concurrency import BackgroundLoop, current_loop
from stepstream.errors import message_of, missing_extra
from stepstream.llm.providers.cross_loop import CrossLoopQueue
from stepstream.llm.providers.endpoint import Endpoint
from stepstream.llm.providers.events import (
    CallDelta,
    ChoiceDelta,
    Completion,
    CompletionChoice,
    CompletionEvent,
    TokenCounts,
)
from stepstream.llm.providers.failures import ProviderFailure, cut_short, silent

_home = BackgroundLoop("stepstream-litellm")

_BUFFER = 128
_NO_KEY = "none"  # given no key, litellm would look for one in the environment
_NO_TIMEOUT = 24 * 3600.0  # ours is the one that counts
# Without these, litellm loads a .env file and fetches its catalogues from other hosts.
_SETTINGS = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
}


async def stream(
    endpoint: Endpoint, body: Mapping[str, Any], idle: float | None, completion: Completion
) -> None:
    """Make the call and feed its events to `completion`. However this ends, the call is closed."""
    loop = current_loop()
    queue: CrossLoopQueue[CompletionEvent] = CrossLoopQueue(_home.loop, loop, _BUFFER)
    call = _home.submit(_call(endpoint, body, idle, queue))
    try:
        while (events := await queue.take()) is not None:
            for event in events:
                await completion.add(event)
        await loop.wait(call)
    finally:
        call.cancel()


@cache
def _litellm() -> Any:
    for name, value in _SETTINGS.items():
        os.environ.setdefault(name, value)
    try:
        import litellm
    except ImportError:
        raise missing_extra("Model", "llm") from None
    litellm.suppress_debug_info = True
    litellm.disable_hf_tokenizer_download = True
    return litellm


async def _call(
    endpoint: Endpoint,
    body: Mapping[str, Any],
    idle: float | None,
    queue: CrossLoopQueue[CompletionEvent],
) -> None:
    try:
        arguments = _arguments(endpoint) | dict(body)
        try:
            async with asyncio.timeout(None) as timeout:
                await _read_events(arguments, _Watchdog(timeout, idle), queue)
        except ProviderFailure:
            raise
        except Exception as error:
            raise silent(idle) if timeout.expired() else _failure(error) from None
    finally:
        queue.end()


def _arguments(endpoint: Endpoint) -> dict[str, Any]:
    litellm, key = _litellm(), endpoint.key
    if key is None and not endpoint.trusts_environment:
        key = _NO_KEY
    elif key is None and endpoint.prefix in litellm.openai_compatible_providers:
        # For these, litellm's last resort is OpenAI's key.
        own = litellm.get_llm_provider(endpoint.name)[2]
        key = own or os.environ.get(f"{endpoint.prefix.upper()}_API_KEY") or _NO_KEY
    return {
        **({"client": _anthropic_client()} if endpoint.prefix == "anthropic" else {}),
        "model": endpoint.name,
        "api_base": endpoint.api_base,
        "api_key": key,
        "max_retries": 0,
        "timeout": _NO_TIMEOUT,
    }


@cache
def _anthropic_client() -> Any:
    """litellm's own follows a redirect to another host, and takes Anthropic's key header along."""
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler

    return AsyncHTTPHandler(follow_redirects=False)


class _Watchdog:
    """Expires `timeout` after `seconds` of one wait. It saves setting a timer for each token."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float | None) -> None:
        self.waiting_since: float | None = monotonic()
        self._timeout = timeout
        self._timer: asyncio.TimerHandle | None = None
        if seconds is not None:
            self._check(seconds)

    def _check(self, seconds: float) -> None:
        left = seconds - (monotonic() - self.waiting_since if self.waiting_since else 0)
        if left > 0:
            self._timer = asyncio.get_running_loop().call_later(left, self._check, seconds)
        else:
            self._timeout.reschedule(0)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()


async def _read_events(
    arguments: dict[str, Any], watchdog: _Watchdog, queue: CrossLoopQueue[CompletionEvent]
) -> None:
    chunks = None
    try:
        chunks = await _litellm().acompletion(**arguments)
        async for chunk in chunks:
            watchdog.waiting_since = None
            await queue.put(_event(chunk))
            watchdog.waiting_since = monotonic()
    finally:
        watchdog.stop()
        if chunks is not None:
            await chunks.aclose()
    if _made_up_its_finish(chunks):
        raise cut_short()


def _made_up_its_finish(chunks: Any) -> bool:
    """For some providers, litellm says "stop" when the stream merely ends."""
    seen = ("received_finish_reason", "intermittent_finish_reason")
    return not any(getattr(chunks, name, True) for name in seen)


def _event(chunk: Any) -> CompletionEvent:
    # Optional fields are pydantic's extras. Asking for one that is absent would be slow.
    usage = (chunk.model_extra or {}).get("usage") or vars(chunk).get("usage")
    counts = usage and TokenCounts(usage.prompt_tokens, usage.completion_tokens)
    if not chunk.choices:
        return CompletionEvent(None, counts)
    choice = chunk.choices[0]
    fields = vars(choice.delta) | (choice.delta.model_extra or {})
    calls = fields.get("tool_calls")
    delta = ChoiceDelta(
        content=fields.get("content"),
        refusal=fields.get("refusal"),
        reasoning=fields.get("reasoning_content"),
        tool_calls=calls and msgspec.convert(calls, list[CallDelta], from_attributes=True),
        reasoning_details=fields.get("reasoning_details"),
        thinking_blocks=fields.get("thinking_blocks"),
    )
    return CompletionEvent([CompletionChoice(delta, choice.finish_reason)], counts)


def _failure(error: Exception) -> ProviderFailure:
    """litellm's classes say little about whether to retry, so this goes by the status."""
    error = getattr(error, "original_exception", None) or error
    status = getattr(error, "status_code", None)
    if not isinstance(status, int):  # it never got as far as the provider
        return ProviderFailure("failed in litellm", message_of(error), retryable=False)
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", None
    )
    return ProviderFailure(
        "failed", message_of(error), status=status if status >= 300 else None, headers=headers
    )
