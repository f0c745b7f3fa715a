"""Holds off Python's cycle collector while a long list is copied.

The collector runs every few hundred new objects, and whatever survives a few runs brings on a pass
over the whole heap. Copies of a long history are thousands of objects that have no cycles and soon
die, and those passes would take longer than the copying, the more so the longer the history is.
"""

import gc
import os
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_LONG = 1000  # items
_pauses: set[object] = set()


def uncollected(copy: Callable[..., T], values: list[Any], *args: Any) -> T:
    """`copy(values, *args)`, which must not block. The collector is left as it was found."""
    if len(values) < _LONG or not gc.isenabled():
        return copy(values, *args)
    pause = object()
    try:
        _pauses.add(pause)
        gc.disable()
        return copy(values, *args)
    finally:
        gc.enable()
        _pauses.discard(pause)


def _resume_in_child() -> None:
    if _pauses:  # the thread that would have ended the pause is not in this process
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume_in_child)
