"""Reads an OpenAI-compatible endpoint over HTTP, for a fraction of litellm's cost per token."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any, cast

import anyio
import httpx2
import msgspec

from stepstream.errors import message_of
from stepstream.llm.providers.clients import shared_client
from stepstream.llm.providers.endpoint import Endpoint
from stepstream.llm.providers.events import Completion, CompletionEvent
from stepstream.llm.providers.failures import ProviderFailure, refused, silent
from stepstream.llm.providers.sse import EventReader

_CONNECT_SECONDS = 20.0
_DRAIN_SECONDS = 0.25
_MOST_ERROR_BYTES = 64 * 1024
_decode = msgspec.json.Decoder(CompletionEvent).decode

Chunks = AsyncIterator[bytes]


async def stream(
    endpoint: Endpoint, body: Mapping[str, Any], idle: float | None, completion: Completion
) -> None:
    """Post `body` and feed the answer to `completion`. However this ends, the request is closed."""
    client = await shared_client()
    try:
        response = await client.send(_request(endpoint, body, idle), stream=True)
    except httpx2.ReadTimeout:
        raise silent(idle) from None
    except httpx2.LocalProtocolError:  # its text would show the header, which may be a key
        raise ValueError("extra_headers has a name or value that HTTP does not allow.") from None
    except httpx2.RequestError as error:
        raise ProviderFailure("could not be reached", _describe(error)) from None
    is_encoded = "content-encoding" in response.headers
    chunks = response.aiter_bytes() if is_encoded else aiter(cast(Chunks, response.stream))
    try:
        await _read(response, chunks, idle, completion)
    except httpx2.RequestError as error:
        if completion.is_whole:
            return  # only the usage was still to come
        if isinstance(error, httpx2.ReadTimeout):
            raise silent(idle) from None
        raise ProviderFailure("was cut off during its reply", _describe(error)) from None
    finally:
        with anyio.CancelScope(shield=True):
            await response.aclose()
            # Closing `chunks` would leave one of httpx2's inner generators for trio to warn about.
            # Reading on until it meets the closed socket ends them all.
            await _drain(chunks)


def _request(endpoint: Endpoint, body: Mapping[str, Any], idle: float | None) -> httpx2.Request:
    fields = {"model": endpoint.model, **body}
    headers = httpx2.Headers({"Content-Type": "application/json", "User-Agent": "stepstream"})
    headers["Accept"], headers["Accept-Encoding"] = "text/event-stream", "identity"
    if key := endpoint.key:
        headers["Authorization"] = f"Bearer {key}"
    headers.update(fields.pop("extra_headers", None))
    if endpoint.host == "api.openai.com" and "max_tokens" in fields:
        # Its reasoning models refuse the old name, and other servers may not know the new one.
        fields.setdefault("max_completion_tokens", fields.pop("max_tokens"))
    fields.update(fields.pop("extra_body", {}))
    # This clock runs only during a read, so a wait for a slow reader is not the provider's silence.
    timeout = httpx2.Timeout(idle, connect=_CONNECT_SECONDS)
    return httpx2.Request(
        "POST",
        endpoint.chat_url,
        headers=headers,
        content=_encode(fields),
        extensions={"timeout": timeout.as_dict()},
    )


def _encode(fields: Mapping[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(fields)
    except UnicodeEncodeError:  # a lone surrogate, which JSON can hold only as an escape
        return json.dumps(fields).encode()


async def _read(
    response: httpx2.Response, chunks: Chunks, idle: float | None, completion: Completion
) -> None:
    if not response.is_success:
        raise refused(response.status_code, response.headers, await _start_of(chunks))
    if "json" in (kind := response.headers.get("content-type", "")) or "html" in kind:
        start = (await _start_of(chunks)).decode(errors="replace")
        raise ProviderFailure(
            "did not answer with a stream, so check its api_base", start, retryable=False
        )
    await _read_events(chunks, idle, completion)
    await _drain(chunks)  # a connection is reused only if its response was read to the end


async def _read_events(chunks: Chunks, idle: float | None, completion: Completion) -> None:
    reader, last_event = EventReader(), monotonic()
    async for chunk in chunks:
        events = reader.feed(chunk)
        for data in events:
            try:
                event = _decode(data)
            except (ValueError, RecursionError) as error:
                if data.strip() == b"[DONE]":
                    return
                raise ProviderFailure(
                    "sent an event that cannot be read", message_of(error)
                ) from None
            await completion.add(event)
        if events:
            last_event = monotonic()
        elif monotonic() - last_event > (idle or inf):  # a proxy's keep-alives are not a reply
            raise silent(idle)


async def _start_of(chunks: Chunks) -> bytes:
    body = b""
    with suppress(httpx2.RequestError):  # the status says more than a body that breaks off
        while len(body) < _MOST_ERROR_BYTES and (chunk := await anext(chunks, None)) is not None:
            body += chunk
    return body


async def _drain(chunks: Chunks) -> None:
    with anyio.move_on_after(_DRAIN_SECONDS), suppress(httpx2.RequestError):
        async for _ in chunks:
            pass


def _describe(error: Exception) -> str:
    return message_of(error) or type(error).__name__
