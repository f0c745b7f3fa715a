"""The messages that an attempt has streamed, which are withdrawn if its work does not stand."""

from stepstream.modes.buffer import PartSink
from stepstream.modes.open_messages import OpenMessages, discard_of
from stepstream.modes.parts import MessagesPart


class TaskMessages:
    """One attempt's own messages, and those of the finished tasks of its subgraphs.

    A message is discarded only once, whoever asks.
    """

    __slots__ = ("_discarded", "_inner", "_latest", "_own", "_sink")

    def __init__(self, sink: PartSink | None) -> None:
        self._sink = sink
        self._own = OpenMessages[MessagesPart]()
        """The first part of each message, which says in whose name to withdraw it."""
        self._latest: str | None = None
        """The id of the latest chunk's message, which saves a look-up for each token."""
        self._discarded: set[str] = set()
        self._inner: list[TaskMessages] = []

    def __bool__(self) -> bool:
        return bool(self._own or self._inner)

    def __contains__(self, message_id: str) -> bool:
        return message_id in self._own

    def send(self, part: MessagesPart) -> None:
        """Emit a piece of a message now. Whoever calls this must soon wait for room."""
        chunk = part.data
        if chunk.kind == "discard":
            self._latest = None
            first = self._own.remove(chunk.message_id)
            if first is None and chunk.message_id in self._discarded:
                return
            if first is not None and first.data.tags:  # a reader that filters by them must see this
                part = discard_of(first)
            self._discarded.add(chunk.message_id)
        elif chunk.message_id != self._latest:
            self._latest = chunk.message_id
            self._own.add(chunk, lambda: part)
        assert self._sink is not None
        self._sink.put(part)

    def adopt(self, inner: "TaskMessages") -> None:
        """Take on the messages of a subgraph's task, which stand unless this attempt is undone."""
        self._inner.append(inner)

    def discard_own(self) -> None:
        for part in list(self._own):
            self.send(discard_of(part))

    def discard_inner(self) -> None:
        inner, self._inner = self._inner, []
        for messages in inner:
            messages.discard_all()

    def discard_all(self) -> None:
        self.discard_own()
        self.discard_inner()
