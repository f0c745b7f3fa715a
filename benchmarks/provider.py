"""A model provider on loopback, in a process of its own, that answers as fast as it is read.

Each token is one event in one HTTP chunk, as real providers send them.
"""

import json
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def words(count: int) -> list[str]:
    return [f"w{number} " for number in range(count)]


@contextmanager
def serving(tokens: int) -> Iterator[str]:
    """The URL of a provider whose every reply is `words(tokens)`."""
    command = [sys.executable, "-m", __name__, str(tokens)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"


def _response(tokens: int) -> bytes:
    def event(**fields: object) -> str:
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1}
        return json.dumps({**head, "model": "gpt-4o-mini", **fields})

    def delta(finish: str | None = None, **fields: str) -> str:
        return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish}])

    usage = {"prompt_tokens": 1, "completion_tokens": tokens, "total_tokens": tokens + 1}
    events = [
        delta(role="assistant", content=""),
        *(delta(content=word) for word in words(tokens)),
        delta("stop"),
        event(choices=[], usage=usage),
        "[DONE]",
    ]
    chunks = [f"data: {data}\n\n".encode() for data in events]
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    return head + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


def _serve(response: bytes) -> None:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(response)

        def handle(self) -> None:
            with suppress(ConnectionError):
                super().handle()

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

    server = Server(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # until the trial closes it, or dies


if __name__ == "__main__":
    _serve(_response(int(sys.argv[1])))
