"""Moves the work on a large value off the event loop, where it would keep everything else waiting.

The hop to a worker thread costs more than all the work on a small value, so that is done in place.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import Struct, structs

from stepstream.concurrency.loops import current_loop
from stepstream.concurrency.workers import to_thread

T = TypeVar("T")

LARGE_BYTES = 64 * 1024
"""The size, as JSON or as stored, above which a value may take many milliseconds to work on."""
_LARGE_ITEMS = 1000


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Call `function` in a worker thread.

    A cancellation leaves that thread running, so `function` must change nothing that is shared.
    """
    return await to_thread(current_loop(), function, *args)


async def off_loop_if(is_heavy: bool, function: Callable[..., T], *args: Any) -> T:
    """Call `function` in a worker thread if `is_heavy`, as `off_loop` does, or else in place."""
    return await off_loop(function, *args) if is_heavy else function(*args)


def has_many_items(data: Any) -> bool:
    """Whether `data` holds over a thousand values, at any depth. It stops counting there."""
    pending, count = [data], 0
    while pending:
        value = pending.pop()
        if isinstance(value, Struct):  # such as a message that a chat UI has sent
            value = structs.astuple(value)
        if isinstance(value, dict | list | tuple):
            count += len(value)
            if count > _LARGE_ITEMS:
                return True
            pending += value.values() if isinstance(value, dict) else value
    return False
