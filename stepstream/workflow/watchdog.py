"""Ends the commands of a process that was killed and could not end them itself.

Otherwise a run that is continued would start a command beside its own orphan. This file is also a
program, of which each process starts one. It is told of process groups through a pipe, and the
system closes that pipe however its writer dies. To start fast, it imports nothing of ours.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

GRACE_SECONDS = 2.0
"""How long a command has between SIGTERM and SIGKILL."""


def signal_group(group: int, number: int) -> bool:
    """Send a signal, and say whether anyone was left to get it."""
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):  # macOS gives the second for a group of zombies
        return False
    return True


def wake() -> None:
    """Start the watchdog ahead of a command, which is unwatched until `watching` is entered."""
    with suppress(OSError):
        _pipe()


@contextmanager
def watching(group: int) -> Iterator[None]:
    """End the process group if we die inside the block."""
    _tell(group)
    try:
        yield
    finally:
        _tell(-group)


def _tell(change: int) -> None:
    with suppress(OSError):  # a command is worth running even with no watchdog
        os.write(_pipe(), b"%d\n" % change)


@cache
def _pipe() -> int:
    theirs, ours = os.pipe()
    files = [
        (os.POSIX_SPAWN_DUP2, theirs, 0),
        (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    try:
        argv = [sys.executable, "-I", "-S", __file__]
        os.posix_spawn(sys.executable, argv, os.environ, file_actions=files, setpgroup=0)
    finally:
        os.close(theirs)
    return ours


def _watch() -> None:
    groups: set[int] = set()
    for change in map(int, sys.stdin):
        if change > 0:
            groups.add(change)
        else:
            groups.discard(-change)
    deadline = time.monotonic() + GRACE_SECONDS
    groups = {group for group in groups if signal_group(group, signal.SIGTERM)}
    while groups and time.monotonic() < deadline:
        time.sleep(0.02)
        groups = {group for group in groups if signal_group(group, 0)}
    for group in groups:
        signal_group(group, signal.SIGKILL)


if __name__ == "__main__":
    _watch()
