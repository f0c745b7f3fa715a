"""One HTTP client for each event loop, closed when that loop ends."""

from collections.abc import AsyncGenerator
from typing import Any

import anyio
import httpx2

from stepstream.base.loops import current_loop

# No cap on connections: with one, replies that wait on slow readers would hold up all others.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=30)

_clients: dict[Any, tuple[httpx2.AsyncClient, AsyncGenerator[None]]] = {}


async def shared_client() -> httpx2.AsyncClient:
    token = current_loop().token
    if token not in _clients:
        _forget_closed_loops()
        client = httpx2.AsyncClient(limits=_LIMITS, follow_redirects=False)
        closer = _close_with_loop(token, client)
        _clients[token] = client, closer
        await anext(closer)
    return _clients[token][0]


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
        if hasattr(token, "is_closed") and token.is_closed():
            _clients.pop(token, None)
