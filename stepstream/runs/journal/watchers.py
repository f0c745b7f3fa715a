"""Calls the functions that watch journals, together, at the event loop's next turn."""

from collections.abc import Callable, Iterable

from stepstream.concurrency import Loop

Watcher = Callable[[], None]


class DueWatchers:
    """The watchers whose journals have changed. None of them may raise.

    Each is called once, however many changes there were, so a burst of tokens is one write.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._due: dict[Watcher, None] = {}

    def add(self, watchers: Iterable[Watcher]) -> None:
        if not self._due:
            self._loop.call_soon(self._call_all)
        for watcher in watchers:
            self._due[watcher] = None

    def _call_all(self) -> None:
        due, self._due = self._due, {}
        for watcher in due:
            watcher()
