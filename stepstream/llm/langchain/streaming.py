"""Carries one reply of a LangChain model to the run, from whichever thread or loop it is on."""

from collections.abc import Hashable, Iterable
from itertools import dropwhile

from langchain_core.messages import BaseMessage

from stepstream import MessageChunk
from stepstream.extend import TaskHandle
from stepstream.llm.langchain.replies import Delta, deltas_of, plain_text_of
from stepstream.llm.messages import new_id


class ReplyStreamer:
    """Turns a reply's LangChain chunks into ours, and sends them as `task`'s, with `tags`."""

    def __init__(self, task: TaskHandle, tags: tuple[str, ...]) -> None:
        self._task, self._tags = task, tags
        self._id: str | None = None
        self._has_spoken = False
        self._calls: dict[Hashable, tuple[str, str | None]] = {}

    def chunks_of(self, message: BaseMessage) -> list[MessageChunk]:
        """Our chunks for one of LangChain's, which is given their id.

        LangChain names a reply after the first id that its provider sends, however late. The
        reader has to be told one with the first token, so from then on that one is imposed.
        """
        text = plain_text_of(message)
        if text and self._has_spoken and self._id is not None:  # as nearly every token is
            if message.id != self._id:
                message.id = self._id
            return [MessageChunk(self._id, text, "text", None, None, self._tags)]
        deltas = list(deltas_of(message))
        if self._id is None and (deltas or (message.id and not message.id.startswith("lc_"))):
            self._id = message.id or new_id()
        if self._id is None:
            return []
        message.id = self._id
        self._has_spoken |= bool(deltas)
        return [self._chunk(self._id, delta) for delta in deltas]

    def last_chunks(self, reply: BaseMessage) -> list[MessageChunk]:
        """The end of `reply`, after the whole of it if the model did not stream."""
        chunks = [] if self._has_spoken else self.chunks_of(reply)
        reply.id = self._id = self._id or reply.id or new_id()
        return [*chunks, MessageChunk(self._id, "", "end", tags=self._tags)]

    def _chunk(self, message_id: str, delta: Delta) -> MessageChunk:
        if delta.kind != "tool_call":
            return MessageChunk(message_id, delta.text, delta.kind, tags=self._tags)
        call_id, name = self._calls.get(delta.slot, ("", None))
        call = self._calls[delta.slot] = (delta.id or call_id or new_id(), delta.name or name)
        return MessageChunk(message_id, delta.text, "tool_call", *call, self._tags)

    async def send(self, chunks: Iterable[MessageChunk]) -> None:
        """Send `chunks` from any event loop, waiting for room."""
        for chunk in chunks:
            if not self._task.try_emit(chunk):
                await self._task.emit(chunk)

    def try_send(self, chunks: Iterable[MessageChunk]) -> list[MessageChunk]:
        """Send the first of `chunks` that need no wait, and give the rest."""
        return list(dropwhile(self._task.try_emit, chunks))

    def send_blocking(self, chunks: Iterable[MessageChunk]) -> None:
        """Send `chunks` from plain code, waiting for room unless that would stop the reader."""
        self._task.send_chunks(chunks)

    def discard(self) -> None:
        """Withdraw what was sent, without waiting."""
        if self._id is not None:
            self._task.discard(self._id)

    @property
    def is_orphan(self) -> bool:
        """Whether the node has finished and left this call running, with no stream to go to."""
        return self._task.has_finished
