"""Runs the app on uvicorn."""

import os
import socket
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from types import FrameType
from typing import Protocol

import uvicorn
from starlette.types import Receive, Scope, Send

from stepstream.errors import StepstreamError
from stepstream.runs import Runs
from stepstream.server.http.connections import LimitedProtocol

_BACKLOG = 4096
_OPEN_FILES = 65536
_LINGER_SECONDS = 2
_ACCEPTS_PER_TURN = 8


class Servable(Protocol):
    """What `create_app` gives, or an ASGI app around that with the same members."""

    runs: Runs

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...
    def lifespan(self) -> AbstractAsyncContextManager[None]: ...
    async def stop(self) -> None: ...


def serve(
    app: Servable,
    listener: socket.socket,
    on_ready: Callable[[], object],
    should_stop: Callable[[], bool] = lambda: False,
) -> None:
    """Serve until SIGTERM or Ctrl-C.

    Args:
        app: What to serve.
        listener: A socket from `listen`. Other processes may serve on it too.
        on_ready: Is called once requests are taken.
        should_stop: Is asked ten times a second whether to stop, as at a signal.
    """
    _allow_many_sockets()
    config = uvicorn.Config(
        app,
        lifespan="off",
        http=LimitedProtocol,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=_LINGER_SECONDS,
    )
    # uvloop accepts one connection a turn from each socket. When streams make the turns long,
    # a single socket would keep new and rejoining clients waiting for seconds.
    copies = [listener.dup() for _ in range(_ACCEPTS_PER_TURN - 1)]
    _Server(config, app, on_ready, should_stop).run([listener, *copies])


def listen(host: str, port: int) -> socket.socket:
    """Open the socket on which to `serve`. Raises `StepstreamError` if the address is not free."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise StepstreamError(
            f"Cannot listen on port {port} of {host}: {error.strerror}. "
            "Choose another with --port or --host."
        ) from None
    # Connections inherit this. Without it, a token could wait for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _allow_many_sockets() -> None:
    """The usual soft limit of 1,024 open files is less than the streams that one process holds."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = _OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES)  # below 0 is unlimited
        if 0 <= soft < wanted:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


class _Server(uvicorn.Server):
    def __init__(
        self,
        config: uvicorn.Config,
        app: Servable,
        on_ready: Callable[[], object],
        should_stop: Callable[[], bool],
    ) -> None:
        super().__init__(config)
        self._app, self._on_ready, self._should_stop = app, on_ready, should_stop

    async def serve(self, sockets: list[socket.socket] | None = None) -> None:
        async with self._app.lifespan():  # here, so that an error at the start reaches the caller
            await super().serve(sockets)

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._on_ready()

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or self._should_stop()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        for server in self.servers:
            server.close()
        await self._app.stop()  # first, as uvicorn gives the open streams only a moment
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first signal asks for a clean stop, which is a success. A second does not wait."""
        if self.should_exit:
            os._exit(128 + sig)
        self.should_exit = True
