"""One HTTP client for each event loop, closed when that loop ends."""

import asyncio
import atexit
import os
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any

import anyio
import httpx2

from stepstream.concurrency import current_loop
from stepstream.llm.providers.failures import ProviderFailure

# No cap on connections: with one, replies that wait on slow readers would hold up all others.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=30)

_clients: dict[Any, tuple[httpx2.AsyncClient, AsyncGenerator[None]]] = {}


async def shared_client() -> httpx2.AsyncClient:
    token = current_loop().token
    if token not in _clients:
        _forget_closed_loops()
        client = _new_client()
        closer = _close_with_loop(token, client)
        _clients[token] = client, closer
        await anext(closer)
    return _clients[token][0]


def _new_client() -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(limits=_LIMITS, follow_redirects=False)
    except (ValueError, httpx2.InvalidURL):  # its text would show the proxy's password
        raise ProviderFailure(
            "could not be reached",
            "HTTP_PROXY, HTTPS_PROXY and ALL_PROXY must be http, https, socks5 or socks5h URLs, "
            "and NO_PROXY a list of hosts",
            retryable=False,
        ) from None


async def _close_with_loop(token: Any, client: httpx2.AsyncClient) -> AsyncGenerator[None]:
    """As they end, trio and asyncio close the generators that are suspended. It takes no task."""
    try:
        yield
    finally:
        _clients.pop(token, None)
        with anyio.CancelScope(shield=True):
            await client.aclose()


def _forget_closed_loops() -> None:
    """An asyncio loop that is closed by hand closes no generators."""
    for token in list(_clients):
        if isinstance(token, asyncio.AbstractEventLoop) and token.is_closed():
            _clients.pop(token, None)


@atexit.register
def _close_on_running_loops() -> None:
    """The loop behind `model.sync` never ends, and its open sockets would warn at exit."""
    for token, (client, _) in list(_clients.items()):
        if isinstance(token, asyncio.AbstractEventLoop) and token.is_running():
            with suppress(TimeoutError, RuntimeError):
                asyncio.run_coroutine_threadsafe(client.aclose(), token).result(timeout=1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_clients.clear)
