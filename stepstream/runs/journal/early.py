"""Decides which chunks of messages the readers in a run's process may have before they are stored.

A crash loses such a chunk. That does no harm as long as three things hold when it is sent:

- The first chunk of its message is stored, so whoever takes the run up discards the message.
- Its `seq` is in a range that a stored group has reserved, so no other part will get that number.
- Every earlier part is stored or was sent early, so a reader who comes back after it has missed
  nothing.

Every other part, which includes a message's first chunk and its `discard`, is stored first.
"""

from stepstream.runs.journal.entries import Event

RESERVED_SEQS = 4096
"""How far past its own end a group reserves. It is more than can gather during two commits."""


class EarlyChunks:
    """The chunks that follow a journal's last stored group. This does no I/O."""

    __slots__ = ("_held", "_needed", "_reserved", "_stored", "sent")

    def __init__(self) -> None:
        self.sent: list[Event] = []
        """Those that readers may have now. They follow the stored parts with no gap."""
        self._held: list[Event] = []
        """Those that wait for a commit: of an earlier part, or of a new reservation."""
        self._stored = self._needed = self._reserved = 0

    @property
    def needs_commit(self) -> bool:
        """Whether there is a part that no reader can have until a commit is over."""
        return self._stored < self._needed or bool(self._held)

    def offer(self, chunk: Event) -> bool:
        """Take a chunk whose message has begun. Returns whether readers may have it at once."""
        if self._stored < self._needed or chunk.seq >= self._reserved:
            self._held.append(chunk)
            return False
        self.sent.append(chunk)
        return True

    def wait_for(self, seq: int) -> None:
        """Send nothing more until the part with this `seq` is stored, with all those before it."""
        self._needed = seq + 1
        self._held.clear()

    def stored(self, upto: int, reserved: int) -> bool:
        """Note that the parts below `upto` are stored, and those below `reserved` are reserved.

        Returns whether readers have anything new: a part that was not sent early, or a held chunk.
        """
        has_news = not self.sent or self.sent[-1].seq < upto - 1
        self._stored, self._reserved = upto, reserved
        if self.sent:
            del self.sent[: max(upto - self.sent[0].seq, 0)]
        held, self._held = self._held, []
        released = [chunk for chunk in held if chunk.seq >= upto and self.offer(chunk)]
        return has_news or bool(released)

    def stop(self) -> None:
        """Send nothing more, since a commit has failed and these will never be stored."""
        self._reserved = 0
        self.sent.clear()
