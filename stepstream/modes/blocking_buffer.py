"""The buffer of a stream whose reader is plain code, in another thread than the run's loop."""

from typing import Any

from stepstream.concurrency.calling_thread import ReadingThread
from stepstream.concurrency.loops import Loop
from stepstream.modes.buffer import PartBuffer


class BlockingBuffer(PartBuffer):
    """A `PartBuffer` that `thread` reads, by taking from the left of `parts`.

    Parts are put both on the loop and in the reader's own thread, where a plain node may run. So
    they get no `seq` here: the reader numbers them as it takes them.
    """

    __slots__ = ("thread",)

    def __init__(self, loop: Loop, size: int) -> None:
        super().__init__(loop, size)
        self.thread = ReadingThread(loop, self)

    def put(self, part: Any) -> None:
        self.parts.append(part)
        self.thread.wake()

    def admit(self) -> None:
        """As `PartBuffer.admit`, but no writer waits for a reader whose thread a node has."""
        reader = self.thread.reader
        while self.writers and (reader.is_busy or len(self.parts) < self.capacity):
            self.capacity -= 1
            self.writers.popleft().set()

    def lift_limit(self) -> None:
        super().lift_limit()
        if not self.is_ended:
            self.thread.go_unread()

    def end(self) -> None:
        super().end()
        self.thread.end()
