"""Servers for tests, each on a free port of the loopback address, and a reader of their streams."""

import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from tests import ROOT

_SECONDS = 60


def client_of(url, **options):
    # These servers speak no TLS, and loading certificates would take longer than most tests.
    return httpx.Client(base_url=url, timeout=_SECONDS, trust_env=False, verify=False, **options)


def until(condition):
    """Wait for `condition` to give something true, and return that."""
    deadline = time.monotonic() + _SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.01)
    return found


class Process:
    """A real `stepstream serve ARGUMENTS`, with `.url`, `.client` and `.log`.

    Use it with `with`. After `stop`, `start` brings it back on the same port.
    """

    command = (sys.executable, "-m", "stepstream.cli", "serve")

    def __init__(self, *arguments, env=None, cwd=ROOT):
        self._arguments, self._env, self._cwd = list(map(str, arguments)), env, cwd
        self.port = 0

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.start()
        self.client = client_of(self.url)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.stop(signal.SIGKILL)
        self._folder.cleanup()

    @property
    def log(self):
        return self._log.read_text()

    def start(self):
        command = [*self.command, *self._arguments, "--port", str(self.port)]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=self._env, cwd=self._cwd
            )
        self.port = int(until(self._announced)[1])
        self.url = f"http://127.0.0.1:{self.port}"

    def _announced(self):
        assert self.process.poll() is None, self.log
        return re.search(r"http://127\.0\.0\.1:(\d+)\s", self.log)

    def stop(self, number=signal.SIGTERM):
        """Send a signal, and return the exit status."""
        self.process.send_signal(number)
        return self.process.wait(_SECONDS)


@contextmanager
def serving(app, http="auto", **options):
    """Serve any ASGI app from a thread of this process. Gives a client; its `.url` is the app's."""
    config = uvicorn.Config(app, http=http, log_config=None, ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            until(lambda: server.started or not thread.is_alive())
            assert server.started
            with client_of(url, **options) as client:
                client.url = url
                yield client
        finally:
            server.should_exit = True
            thread.join(_SECONDS)


@asynccontextmanager
async def calling(app, peer="127.0.0.1"):
    """A client that calls `app`, mounted, with no socket. So its address can be made up."""
    outer = Starlette(routes=[Mount("/api", app)])
    transport = httpx.ASGITransport(outer, client=peer and (peer, 1234))
    async with (
        app.lifespan(),
        httpx.AsyncClient(transport=transport, base_url="http://localhost/api") as client,
    ):
        yield client


def frames(response):
    """The text of each whole SSE frame, comments included, as it arrives."""
    rest = b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n\n")
        yield from (frame.decode() for frame in whole)


def parts(response):
    """Each part of a run's stream, as it arrives."""
    for frame in frames(response):
        if not frame.startswith(":"):
            id, data = frame.split("\n")
            part = json.loads(data.removeprefix("data: "))
            assert id == f"id: {part['seq']}"
            yield part


def start(client, graph, **body):
    """Start a run, and return `{run, thread}`."""
    response = client.post(f"/graphs/{graph}/runs", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def finish(client, graph, **body):
    """Start a run and read it to its end. Returns its JSON, with its parts as `parts`."""
    run = start(client, graph, **body)["run"]
    streamed = list(parts(client.get(f"/runs/{run}/stream")))
    return client.get(f"/runs/{run}").json() | {"parts": streamed}
