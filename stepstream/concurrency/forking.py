"""Helps objects that hold threads, locks or connections to work in a child of `fork()`.

A child has a copy of its parent's memory and open files, but only the thread that forked. So a lock
that another thread held stays held for ever, a queue has nobody to serve it, and a connection is
shared with the parent. Python runs the hooks here for `os.fork` and `multiprocessing`. It skips
them for `subprocess`, whose child starts another program at once.
"""

import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol


class Resettable(Protocol):
    """An object that has to drop its threads, locks or connections in a forked child."""

    def reset_after_fork(self) -> None:
        """Start afresh. This runs in the child's only thread, and must not wait for anything."""


_resettables: weakref.WeakSet[Resettable] = weakref.WeakSet()
_inherited: dict[tuple[int, int], int] = {}
"""The open descriptors of this process as it was forked."""


def on_fork(**hooks: Callable[[], object]) -> None:
    """`os.register_at_fork`, on the platforms that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


def reset_in_children(resettable: Resettable) -> None:
    """Have `resettable` reset in each child that is forked while it exists."""
    _resettables.add(resettable)
    wait_for_imports()


def wait_for_imports() -> None:
    """From now on, have each fork wait for other threads' imports, and then hold new ones off.

    Hooks that are added later run earlier. So call this before adding one that waits for a thread,
    since that thread may have something to import.
    """
    import stepstream.concurrency.importing  # noqa: F401 - it adds its hooks, once


def inherited_descriptor(file: int | str | os.PathLike[str]) -> int | None:
    """A descriptor for `file` that was open when this process was forked, and still is."""
    with suppress(OSError, KeyError):
        status = os.stat(file)
        descriptor = _inherited[status.st_dev, status.st_ino]
        if os.path.samestat(status, os.fstat(descriptor)):
            return descriptor
    return None


def open_descriptors() -> dict[tuple[int, int], int]:
    """A descriptor for each file that this process has open, by the file's device and inode."""
    found = {}
    with suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # the listing's own descriptor is closed by now
                status = os.fstat(descriptor)
                found[status.st_dev, status.st_ino] = descriptor
    return found


def _start_child() -> None:
    global _inherited
    _inherited = open_descriptors()
    for resettable in list(_resettables):
        resettable.reset_after_fork()


on_fork(after_in_child=_start_child)
