"""Server-sent events, as plain ASGI: an event costs no task, timer or cancel scope."""

import traceback
from collections.abc import AsyncIterable, Iterable, Mapping

import anyio
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from stepstream.runs import Event
from stepstream.server.http.problems import log

KEEP_ALIVE_SECONDS = 15.0

_LAST_WRITE_SECONDS = 1.0
_HEADERS = {"cache-control": "no-cache, no-transform", "x-accel-buffering": "no"}


def frames_of(events: Iterable[Event]) -> bytes:
    """Parts as server-sent events, each with its `seq` as its id."""
    return b"".join([b"id: %d\ndata: %b\n\n" % (event.seq, event.json) for event in events])


class OpenStreams:
    """The streams of one server, which it cuts when it stops."""

    def __init__(self) -> None:
        self.scopes: set[anyio.CancelScope] = set()
        self.is_cut = False

    def cut(self) -> None:
        self.is_cut = True
        for scope in self.scopes:
            scope.cancel()


class EventStream(Response):
    """Sends each of `chunks`, which are whole events, in one write, and keep-alives between.

    It stops reading them, and closes them, when the client leaves. If they raise, or the server
    stops, it ends with the bytes `if_cut`, and otherwise with `if_whole`.
    """

    media_type = "text/event-stream"
    filler = b": keep-alive\n\n"

    def __init__(
        self,
        chunks: AsyncIterable[bytes],
        headers: Mapping[str, str] | None = None,
        *,
        keep_alive: float = KEEP_ALIVE_SECONDS,
        if_cut: bytes = b"",
        if_whole: bytes = b"",
        among: OpenStreams | None = None,
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({**_HEADERS, **(headers or {})})
        self._chunks, self._keep_alive, self._last = chunks, keep_alive, if_cut
        self._if_whole = if_whole
        self._among = among or OpenStreams()
        self.is_whole = False
        """Whether the chunks were read to their end."""
        self._is_sending = False
        self._keep_alive_sent: anyio.Event | None = None
        """Is there while a keep-alive waits for the client, so that it cannot land in an event."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD" and not self._among.is_cut:
                await self._stream(receive, send)
            with anyio.move_on_after(_LAST_WRITE_SECONDS):  # the client may have stopped reading
                await send({"type": "http.response.body", "body": self._last})
        except* OSError:
            pass  # how some servers say that the client has left
        finally:
            close = getattr(self._chunks, "aclose", None)
            if close is not None:
                with anyio.CancelScope(shield=True):
                    await close()
        if self.background is not None:
            await self.background()

    async def _stream(self, receive: Receive, send: Send) -> None:
        async with anyio.create_task_group() as tasks:
            self._among.scopes.add(tasks.cancel_scope)
            try:
                # In a task of its own, each event need not wake the middleware's deep stack.
                tasks.start_soon(self._send_then_cancel, send, tasks.cancel_scope)
                await self._keep_open(receive, send)
            finally:
                self._among.scopes.remove(tasks.cancel_scope)
                tasks.cancel_scope.cancel()

    async def _send_then_cancel(self, send: Send, scope: anyio.CancelScope) -> None:
        try:
            await self._send_chunks(send)
        except anyio.get_cancelled_exc_class() as cancelled:
            # asyncio leaves a cancelled task in a reference cycle. Its frames hold whole states,
            # which would stay in memory until garbage is next collected.
            traceback.clear_frames(cancelled.__traceback__)
            raise
        scope.cancel()

    async def _send_chunks(self, send: Send) -> None:
        chunks = aiter(self._chunks)
        while True:
            try:
                chunk = await anext(chunks)
            except StopAsyncIteration:
                self._last, self.is_whole = self._if_whole, True
                break
            except Exception:
                log.exception("A stream was cut short")
                break
            self._is_sending = True
            if self._keep_alive_sent is not None:
                await self._keep_alive_sent.wait()
            if chunk:
                await send(_more(chunk))
            self._is_sending = False
            del chunk  # it may be large, and the next one long in coming

    async def _keep_open(self, receive: Receive, send: Send) -> None:
        """Send keep-alives until the client leaves."""
        while True:
            with anyio.move_on_after(self._keep_alive):
                while (await receive())["type"] != "http.disconnect":
                    pass
                return
            if not self._is_sending:
                self._keep_alive_sent = anyio.Event()
                await send(_more(self.filler))
                self._keep_alive_sent.set()
                self._keep_alive_sent = None


def _more(body: bytes) -> Message:
    return {"type": "http.response.body", "body": body, "more_body": True}
