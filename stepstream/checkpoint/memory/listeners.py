"""Tells the layers above when memory is read, since a cached node's result then depends on it."""

from collections.abc import Callable

read_listeners: list[Callable[[], None]] = []
"""Each is called for every read, in the context of the code that asked for it."""


def note_read() -> None:
    for listener in read_listeners:
        listener()
