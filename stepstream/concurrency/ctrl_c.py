"""Says where a Ctrl-C may land under trio.

trio raises `KeyboardInterrupt` at whatever instruction is running, unless the nearest marked
function on the stack is protected. Then the main task gets it at its next checkpoint. An interrupt
between two steps of parking a task, or of starting one, leaves trio unable to go on. So the engine
is protected, and only the user's code is not, since that may never reach a checkpoint.

asyncio needs none of this: it cancels the main task. The marks cost nothing at run time, and do not
import trio. They are applied once a trio loop is seen.
"""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_marks: list[tuple[Callable[..., Any], bool]] = []
_lowlevel: Any = None


def protected(function: F) -> F:
    """Put off a Ctrl-C that lands in `function`, or in what it calls."""
    return _mark(function, is_protected=True)


def interruptible(function: F) -> F:
    """Let a Ctrl-C into `function` and what it calls, though its caller is protected."""
    return _mark(function, is_protected=False)


def _mark(function: F, is_protected: bool) -> F:
    _marks.append((function, is_protected))
    if _lowlevel is not None:
        apply_marks(_lowlevel)
    return function


def apply_marks(lowlevel: Any) -> None:
    """Tell `trio.lowlevel` of the functions that were marked, and of those to come."""
    global _lowlevel
    _lowlevel = lowlevel
    for function, is_protected in list(_marks):
        mark = lowlevel.enable_ki_protection if is_protected else lowlevel.disable_ki_protection
        mark(function)


@interruptible
async def interruptibly(users_code: Awaitable[T]) -> T:
    """Await the user's code from protected code, so that a Ctrl-C can land in it."""
    return await users_code
