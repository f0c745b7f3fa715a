"""A model provider on loopback, in a process of its own, that answers as fast as it is read.

Each token is one event in one HTTP chunk, as real providers send them. The path of a request picks
Chat Completions or the Responses API.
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


def _chat_events(tokens: int) -> list[str]:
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
    return [f"data: {data}\n\n" for data in events]


def _responses_events(tokens: int) -> list[str]:
    def response(status: str, **fields: object) -> dict[str, object]:
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-4o-mini"}
        return {"response": {**head, "status": status, "output": [], **fields}}

    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    empty = {"type": "output_text", "text": "", "annotations": []}
    whole = {**empty, "text": "".join(words(tokens))}
    begun = {"id": "msg_1", "type": "message", "role": "assistant", "content": []}
    done = {**begun, "status": "completed", "content": [whole]}
    usage = {"input_tokens": 1, "output_tokens": tokens, "total_tokens": tokens + 1}
    events = [
        ("created", response("in_progress")),
        ("output_item.added", {"output_index": 0, "item": begun}),
        ("content_part.added", {**place, "part": empty}),
        *(("output_text.delta", {**place, "delta": w, "logprobs": []}) for w in words(tokens)),
        ("output_text.done", {**place, "text": whole["text"], "logprobs": []}),
        ("content_part.done", {**place, "part": whole}),
        ("output_item.done", {"output_index": 0, "item": done}),
        ("completed", response("completed", output=[done], usage=usage)),
    ]
    texts = []
    for number, (kind, fields) in enumerate(events):
        data = json.dumps({"type": f"response.{kind}", "sequence_number": number, **fields})
        texts.append(f"event: response.{kind}\ndata: {data}\n\n")
    return texts


def _response(events: list[str]) -> bytes:
    chunks = [event.encode() for event in events]
    head = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    return head + b"".join(b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


def _serve(tokens: int) -> None:
    chat, responses = _response(_chat_events(tokens)), _response(_responses_events(tokens))

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["Content-Length"]))
            self.wfile.write(responses if self.path.endswith("/responses") else chat)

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
    _serve(int(sys.argv[1]))
