"""uvicorn's HTTP protocol, with the limits on a request that no ASGI app can set.

An app hears of a request only once its headers are whole. uvicorn waits for those for ever, and
keeps as many bytes of them, and as many pipelined requests, as a client cares to send.
"""

import asyncio
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from stepstream import to_json
from stepstream.server.http import limits
from stepstream.server.http.problems import Problem
from stepstream.server.http.replies import ABORT, WRITE_NOW
from stepstream.server.http.request_bodies import too_slow

_READ_BYTES = 16 * 1024


class LimitedProtocol(HttpToolsProtocol):
    """One connection. Its timer runs whenever it is the client's turn to send."""

    _timer: asyncio.TimerHandle | None = None
    _has_begun = False
    """Whether some of a request has come, and not yet all."""
    _is_in_head = False
    _bytes_since_progress = 0
    """The bytes since a head or some of a body last ended: so headers, or a body's trailers."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        # In pieces, because the parser tells neither how far it has come nor stops when asked.
        for start in range(0, len(data), _READ_BYTES):
            if self.transport.is_closing():
                return
            piece = data[start : start + _READ_BYTES]
            self._bytes_since_progress += len(piece)
            super().data_received(piece)
            if self._bytes_since_progress >= limits.HEAD_BYTES:
                self._refuse(431, f"The URL and headers are over {limits.HEAD_BYTES:,} bytes.")
            elif len(self.pipeline) > limits.PIPELINED_REQUESTS:
                self.transport.abort()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope[ABORT] = self.transport.abort  # type: ignore[literal-required]
        self.scope[WRITE_NOW] = self._write_now  # type: ignore[literal-required]
        self._has_begun = self._is_in_head = True
        if not self._is_answering:
            self._start_timer()

    def on_headers_complete(self) -> None:
        self._is_in_head, self._bytes_since_progress = False, 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._bytes_since_progress = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._has_begun = False
        super().on_message_complete()
        if self._is_answering:
            self._stop_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        is_clients_turn = not self.pipeline and (self._has_begun or not self._is_answering)
        if is_clients_turn and self._timer is None and not self.transport.is_closing():
            self._start_timer()

    def _write_now(self, body: bytes) -> bool:
        """Write a chunk as uvicorn would, without the coroutines between an app and its socket."""
        cycle = self.cycle  # that of the latest request, so of this one unless some are pipelined
        if self.pipeline or not cycle.chunked_encoding or cycle.response_complete:
            return False
        if self.flow.write_paused or self.transport.is_closing():
            return False
        self.transport.write(b"%x\r\n%b\r\n" % (len(body), body))
        return True

    @property
    def _is_answering(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _start_timer(self) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(limits.REQUEST_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        self._timer = None
        if self._has_begun and self._is_in_head and self._is_answering:
            return  # behind another request, whose end will start the timer again
        if self._has_begun:
            self._refuse(408, too_slow())
        else:
            self.transport.close()

    def _refuse(self, status: int, message: str) -> None:
        """Close the connection, and say why unless that would be taken for part of a response."""
        if self.transport.is_closing():
            return
        is_clear = not self._is_answering if self._is_in_head else not self._has_responded
        if is_clear:
            body = to_json(Problem(status, message))
            head = (
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nconnection: close\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        if self.cycle is not None:
            self.cycle.disconnected = True  # so that the app writes nothing after this
        self.transport.close()

    @property
    def _has_responded(self) -> bool:
        return self.cycle is None or self.cycle.response_started or bool(self.pipeline)
