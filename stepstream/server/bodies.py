"""Reads a request's body and query, within limits that keep a refusal cheap."""

from array import array
from functools import partial
from itertools import accumulate
from typing import TypeVar

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request

T = TypeVar("T")

MAX_BYTES = 10_000_000
MAX_DEPTH = 64

_SLOPES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_OTHERS = bytes(set(range(256)) - set(b'[{]}"'))


async def read_body(request: Request, kind: type[T]) -> T:
    """The JSON body as a `kind`, or else a 400, 413 or 422. No body counts as `{}`."""
    body = await _read_bytes(request) or b"{}"
    if _is_too_deep(body):
        raise HTTPException(400, f"The body is nested more than {MAX_DEPTH} deep.")
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"The body is wrong: {error}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f"The body is not JSON in UTF-8: {error}") from None


def read_query(request: Request, kind: type[T]) -> T:
    """The query as a `kind`, or else a 422."""
    given = request.query_params
    try:
        query = msgspec.convert(dict(given), kind, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"The query is wrong: {error}") from None
    for name in filter(partial(hasattr, query), given):
        if len(given.getlist(name)) > 1 or getattr(query, name) is None:
            raise HTTPException(422, f"The query is wrong: give `{name}` one value, or omit it.")
    return query


async def _read_bytes(request: Request) -> bytearray:
    too_large = f"The body is larger than {MAX_BYTES:,} bytes."
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > MAX_BYTES:
        raise HTTPException(413, too_large)
    body = bytearray()
    async for chunk in request.stream():
        if len(body) + len(chunk) > MAX_BYTES:
            raise HTTPException(413, too_large)
        body += chunk
    return body


def _is_too_deep(body: bytes | bytearray) -> bool:
    """Follows the brackets outside strings. It builds no values, and has no loop in Python."""
    if body.count(b"[") + body.count(b"{") <= MAX_DEPTH:
        return False
    unescaped = bytes(body).replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_SLOPES, _OTHERS).replace(b'""', b"")
    slopes = array("b", b"".join(marks.split(b'"')[::2]))
    return MAX_DEPTH + 1 in accumulate(slopes)
