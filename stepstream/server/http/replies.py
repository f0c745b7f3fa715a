"""Sends a reply no faster than its client reads, and counts the memory that waits for that.

A web server takes any body at once, into a buffer that nobody limits. It makes only the *next*
write wait. So a large body goes in slices, and the rest of it stays here, where it can be dropped.
"""

from collections.abc import Iterator
from contextvars import copy_context
from functools import partial

import anyio
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from stepstream.concurrency import Background, current_loop
from stepstream.server.http.memory_budget import MemoryBudget, Reservation
from stepstream.server.http.problems import log, response_to

REPLY = "stepstream.reply"
"""The key, in an ASGI scope, of the request's `ReplyWriter`."""
ABORT = "stepstream.abort"
"""The key of a function that drops the connection with its unsent bytes, if the host has one."""
WRITE_NOW = "stepstream.write_now"
"""The key of a function that adds to a streamed body without waiting, if the host has one.

It returns False, and writes nothing, if the bytes should go through ASGI's `send` instead.
"""

_SLICE_BYTES = 64 * 1024
_LAST_WRITE_SECONDS = 1.0


class ReplyWriter:
    """Writes one request's response, and counts what is unsent against a memory budget."""

    def __init__(self, budget: MemoryBudget, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._reservation = Reservation(budget, scope)
        self._kept = 0
        self._has_started = False
        self._is_mid_write = False
        """Whether a write was left halfway. Any more bytes would be taken for its rest."""
        self.if_cut = b""
        """What ends a stream that is evicted between two events."""
        self.is_free_while_idle = False
        """Whether what it keeps counts only while a write waits for the client."""
        scope[REPLY] = self

    async def give(self, app: ASGIApp) -> None:
        """Have `app` answer the request, unless the memory is needed before the client has read."""
        try:
            with self._reservation:
                await app(self._scope, self._receive, self._write)
        finally:
            del self._scope[REPLY]
        if self._reservation.scope.cancelled_caught:
            log.warning("A reply was cut short: those that clients have yet to read are too large")
            with anyio.move_on_after(_LAST_WRITE_SECONDS):
                await self._end_early()

    def keep(self, size: int) -> None:
        """Count `size` bytes that a stream holds for this client, its next write included."""
        was_counted, self._kept = self._kept, size if size > _SLICE_BYTES else 0
        if was_counted or self._kept:
            self._count_idle()

    def write_now(self, body: bytes) -> bool:
        """Send a little more of a stream, if that needs neither waiting nor counting.

        Call this only between the stream's own writes, and only if `can_write_now`.
        """
        is_uncounted = len(body) <= _SLICE_BYTES and (self.is_free_while_idle or not self._kept)
        return is_uncounted and self._scope[WRITE_NOW](body)

    @property
    def can_write_now(self) -> bool:
        return WRITE_NOW in self._scope

    def _count_idle(self) -> None:
        """Count what the stream holds while no write is waiting for the client."""
        self._reservation.resize(0 if self.is_free_while_idle else self._kept)

    async def _write(self, message: Message) -> None:
        if self._is_mid_write:
            return
        self._has_started = True
        body = message.get("body", b"")
        if len(body) <= _SLICE_BYTES and not self._kept:
            await self._send(message)
            return
        try:
            for piece in _slices(message) if len(body) > _SLICE_BYTES else [message]:
                self._reservation.resize(max(len(body), self._kept))
                await (self._send(piece) if ABORT in self._scope else self._send_apart(piece))
        except BaseException:
            self._is_mid_write = True
            raise
        self._count_idle()

    async def _send_apart(self, message: Message) -> None:
        """Write from a task of its own, so that an eviction frees the rest of the reply at once.

        Some web servers, such as hypercorn on trio, do not let a waiting write be cancelled.
        """
        loop, errors = current_loop(), list[BaseException | None]()
        done = loop.event()

        def ended(error: BaseException | None) -> None:
            errors.append(error)
            done.set()

        write = Background(loop, partial(self._send, message), ended, copy_context())
        try:
            await done.wait()
        except BaseException:
            write.cancel()
            raise
        error = errors.pop()
        if error is not None:
            raise error

    async def _end_early(self) -> None:
        """End an evicted reply as cleanly as what has been sent of it allows."""
        if not self._has_started:
            refusal = HTTPException(429, "Too many of your replies are unread. Try again shortly.")
            await response_to(refusal, inspect=False)(self._scope, self._receive, self._send)
        elif not self._is_mid_write:
            await self._send({"type": "http.response.body", "body": self.if_cut})
        elif ABORT in self._scope:
            self._scope[ABORT]()
            while (await self._receive())["type"] != "http.disconnect":
                pass


def _slices(message: Message) -> Iterator[Message]:
    body, has_more = message["body"], message.get("more_body", False)
    for start in range(0, len(body), _SLICE_BYTES):
        end = start + _SLICE_BYTES
        yield {**message, "body": body[start:end], "more_body": has_more or end < len(body)}
