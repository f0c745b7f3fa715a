"""Refuses JSON that is too deep or holds too many objects, without parsing it.

A parser would have spent the memory or the stack before it could tell. So this looks only at the
brackets outside strings, with byte operations that take few steps in Python.
"""

from array import array
from itertools import accumulate

from starlette.exceptions import HTTPException

from stepstream.concurrency import LARGE_BYTES
from stepstream.server.http import limits

_OPENS = b"\x01"
_DEPTH_CHANGES = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # as signed bytes, 1 and -1
_NEITHER_BRACKET_NOR_QUOTE = bytes(set(range(256)) - set(b'[{]}"'))


def check_structure(body: bytes) -> None:
    """Raise a 400 if `body` is nested too deep, or a 413 if it has too many objects and arrays."""
    if body.count(b"[") + body.count(b"{") <= limits.BODY_DEPTH:
        return
    changes = _depth_changes(body)
    # Past the last container that is allowed, the body is refused however deep it goes.
    if _is_too_deep(changes[: 2 * limits.BODY_CONTAINERS]):
        raise HTTPException(400, f"The body is nested more than {limits.BODY_DEPTH} deep.")
    if changes.count(_OPENS) > limits.BODY_CONTAINERS:
        raise HTTPException(
            413, f"The body has more than {limits.BODY_CONTAINERS:,} objects and arrays."
        )


def _depth_changes(body: bytes) -> bytes:
    """A signed byte for each bracket outside a string: 1 if it opens, and -1 if it closes."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(_DEPTH_CHANGES, _NEITHER_BRACKET_NOR_QUOTE).replace(b'""', b"")
    return b"".join(marks.split(b'"')[::2])


def _is_too_deep(changes: bytes) -> bool:
    steps = array("b", changes)
    depth = 0
    for start in range(0, len(steps), LARGE_BYTES):  # in stretches, so that other threads can run
        depths = list(accumulate(steps[start : start + LARGE_BYTES], initial=depth))
        if limits.BODY_DEPTH + 1 in depths:
            return True
        depth = depths[-1]
    return False
