"""HTTP clients. The one on raw sockets only notes what arrives and when, so it takes little CPU."""

import json
import re
import selectors
import socket
import time
from bisect import bisect_left, bisect_right
from http.client import HTTPConnection
from itertools import accumulate
from typing import Any

from benchmarks.workload import expect

_TOKEN = re.compile(rb'"text":"(w\d+ )"')
_CHUNK_BREAK = re.compile(rb"\r\n[0-9a-f]+\r\n")
_LAST_CHUNK = b"\r\n0\r\n\r\n"
_SILENCE_SECONDS = 30


def request(connection: HTTPConnection, path: str, body: Any = None) -> bytes:
    """The whole reply to a GET, or to a POST of `body`."""
    if body is None:
        connection.request("GET", path)
    else:
        connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    response = connection.getresponse()
    expect(response.status, 200)
    return response.read()


def events_in(reply: bytes) -> list[bytes]:
    """The data of each server-sent event."""
    return [line.removeprefix(b"data:") for line in reply.splitlines() if line.startswith(b"data:")]


class Reader:
    """One connection, which reads a stream. Given a `body`, it first posts that to start a run."""

    def __init__(self, port: int, path: str, body: object = None) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reply = None if body is None else b""
        self._pieces: list[bytes] = []
        self._times: list[float] = []
        self._end = b""
        self._ask(path, "" if body is None else json.dumps(body))

    def _ask(self, path: str, body: str = "") -> None:
        head = f"{'POST' if body else 'GET'} {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        self.socket.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    def read(self) -> bool:
        """Take what has arrived. Returns whether the stream has ended."""
        if not (data := self.socket.recv(1 << 17)):
            raise ConnectionError("the server hung up")
        if self._reply is None:
            self._times.append(time.monotonic())
            self._pieces.append(data)
            self._end = (self._end + data[-16:])[-16:]
            return self._end.endswith(_LAST_CHUNK)
        self._reply += data
        if self._reply.endswith(b"}"):
            if not self._reply.startswith(b"HTTP/1.1 200"):
                raise ConnectionError(self._reply.decode())
            run = json.loads(self._reply.partition(b"\r\n\r\n")[2])["run"]
            self._reply = None
            self._ask(f"/runs/{run}/stream")
        return False

    def tokens(self) -> list[tuple[str, float]]:
        """Each token, with the time at which it arrived. An HTTP chunk may end inside one."""
        raw = b"".join(self._pieces)
        breaks = list(_CHUNK_BREAK.finditer(raw))
        break_ends = [found.end() for found in breaks]
        removed = [0, *accumulate(len(found[0]) for found in breaks)]
        ends = [
            end - removed[bisect_right(break_ends, end)]
            for end in accumulate(map(len, self._pieces))
        ]
        return [
            (found[1].decode(), self._times[bisect_left(ends, found.end())])
            for found in _TOKEN.finditer(_CHUNK_BREAK.sub(b"", raw))
        ]


class Crowd:
    """Reads any number of connections, and rests for `pause` seconds between looks at them.

    A pause makes tokens count as later than they were. But with none, most of the server's writes
    would also have to wake this process, which a client on another machine does not cost it.
    """

    def __init__(self, pause: float = 0.0) -> None:
        self._pause = pause
        self._selector = selectors.DefaultSelector()

    def add(self, reader: Reader) -> Reader:
        self._selector.register(reader.socket, selectors.EVENT_READ, reader)
        return reader

    def read_until(self, deadline: float) -> None:
        while (left := deadline - time.monotonic()) > 0:
            self._read(left)

    def read_to_end(self) -> None:
        while self._selector.get_map():
            if not self._read(_SILENCE_SECONDS):
                raise TimeoutError(f"{len(self._selector.get_map())} streams fell silent")
        self._selector.close()

    def _read(self, timeout: float) -> bool:
        ready = self._selector.select(timeout)
        for key, _ in ready:
            if key.data.read():
                self._selector.unregister(key.fileobj)
                key.data.socket.close()
        if self._pause:
            time.sleep(self._pause)
        return bool(ready)
