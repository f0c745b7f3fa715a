"""Reads a request's body and query, within limits that keep a refusal cheap."""

import math
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TypeVar, cast

import anyio
import msgspec
from anyio.lowlevel import RunVar
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stepstream.concurrency import LARGE_BYTES, off_loop_if
from stepstream.extend import parse_json
from stepstream.runs import PerUser, parsed_size
from stepstream.server.http import limits
from stepstream.server.http.json_limits import check_structure
from stepstream.server.http.memory_budget import MemoryBudget, Reservation

T = TypeVar("T")

PARSED_SIZE = "stepstream.parsed_size"
"""The key, in an ASGI scope, of about how much memory the request's body took once parsed."""

_HEAVY_BYTES = 256 * 1024

# Parsed, a body can be twenty times its size, so few large ones are in that form at a time.
_heavy_bodies = PerUser(2)
# That leaves the number of users open, so the costliest bodies also share one place among all.
_dense_bodies = PerUser(1)
# One for each event loop, because `read_turn` reads bodies for apps that are not ours.
_arriving: RunVar[MemoryBudget] = RunVar("arriving")


@asynccontextmanager
async def body_of(request: Request, kind: type[T]) -> AsyncIterator[T]:
    """The JSON body as a `kind`. No body counts as `{}`.

    It raises a 400, 408, 413, 422 or 429 instead. Do the work on the body inside the block: if it
    is large, the user's other large bodies wait until then, and if it is dense, so do everyone's
    dense ones.
    """
    async with AsyncExitStack() as stack:
        with Reservation(_budget(), request.scope) as reservation:
            reservation.scope.deadline = anyio.current_time() + limits.REQUEST_SECONDS
            data = await _read_bytes(request, reservation) or b"{}"
            reservation.scope.deadline = math.inf
            if len(data) > _HEAVY_BYTES:
                await stack.enter_async_context(_heavy_bodies.slot(reservation.user))
            is_large = len(data) > LARGE_BYTES
            request.scope[PARSED_SIZE] = await off_loop_if(is_large, _measure, data)
            if has_dense_body(request):
                await stack.enter_async_context(_dense_bodies.slot(None))
        if reservation.scope.cancelled_caught and reservation.is_evicted:
            raise HTTPException(429, "Too many of your requests are under way. Try again shortly.")
        if reservation.scope.cancelled_caught:
            raise HTTPException(408, too_slow(), {"connection": "close"})
        yield await off_loop_if(is_large, _decode, data, kind)


def has_large_body(request: Request) -> bool:
    """Whether work on all of the body, which has been read, should be done off the event loop."""
    return bool(request.scope[PARSED_SIZE] > _HEAVY_BYTES)


def has_dense_body(request: Request) -> bool:
    """Whether the body, which has been read, has so many values that its memory is rationed."""
    return bool(request.scope[PARSED_SIZE] > limits.DENSE_BODY_BYTES)


def too_slow() -> str:
    return f"The request was not sent within {limits.REQUEST_SECONDS:g} seconds."


def read_query(request: Request, kind: type[T]) -> T:
    """The query as a `kind`, or else a 422. A list of text takes a repeated parameter."""
    if not request.scope["query_string"]:
        return kind()  # every parameter has a default
    given = request.query_params
    lists = {name for name, hint in kind.__annotations__.items() if hint == list[str]}
    values = {name: given.getlist(name) if name in lists else given[name] for name in given}
    try:
        query = msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"The query is wrong: {error}") from None
    for name in filter(partial(hasattr, query), given.keys() - lists):
        if len(given.getlist(name)) > 1 or getattr(query, name) is None:
            raise HTTPException(422, f"The query is wrong: give `{name}` one value, or omit it.")
    return query


def _budget() -> MemoryBudget:
    if _arriving.get(None) is None:
        _arriving.set(MemoryBudget(limits.ARRIVING_BYTES))
    return _arriving.get()


async def _read_bytes(request: Request, reservation: Reservation) -> bytes:
    too_large = f"The body is larger than {limits.BODY_BYTES:,} bytes."
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limits.BODY_BYTES:
        raise HTTPException(413, too_large)
    body = bytearray()
    try:
        async for chunk in request.stream():
            if len(body) + len(chunk) > limits.BODY_BYTES:
                raise HTTPException(413, too_large)
            body += chunk
            reservation.resize(len(body))
        return bytes(body)
    finally:
        body.clear()  # an exception's traceback may keep this frame until garbage is collected


def _measure(body: bytes) -> int:
    """About how much memory `body` will take once parsed. It refuses one that is over a limit."""
    check_structure(body)
    return parsed_size(body)


def _decode(body: bytes, kind: type[T]) -> T:
    try:
        return cast(T, parse_json(body, kind))
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"The body is wrong: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8: {error}") from None
