"""How each server is started, and how its API starts a run and reads a state."""

import json
import os
import weakref
from contextlib import AbstractContextManager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, Protocol

from benchmarks.contenders import CONTENDERS
from benchmarks.processes import CHECKOUT, listening
from benchmarks.served.client import events_in, request

Listening = AbstractContextManager[tuple[int, int]]

_clients: weakref.WeakKeyDictionary[HTTPConnection, Any] = weakref.WeakKeyDictionary()


class ChatServer(Protocol):
    def start(self, database: str, folder: Path) -> Listening:
        """Serve on 127.0.0.1 with default settings, and give the port and the process id."""

    def run(self, connection: HTTPConnection, thread: str, prompt: str) -> list[str]:
        """Take a turn of the chat in one request, and return the streamed tokens."""

    def read(self, connection: HTTPConnection, thread: str) -> list[str]:
        """The text of each message in the thread's state."""


class Stepstream:
    def start(self, database: str, folder: Path) -> Listening:
        command = ["stepstream.cli", "serve", f"{__package__}.on_stepstream:chat", "--port", "0"]
        return listening(command, folder / "log", env=os.environ | {"STEPSTREAM_STORE": database})

    def run(self, connection: HTTPConnection, thread: str, prompt: str) -> list[str]:
        body = {"input": _saying(prompt), "thread": thread, "modes": "messages", "stream": True}
        events = events_in(request(connection, "/graphs/chat/runs", body))
        chunks = [json.loads(event)["data"] for event in events]
        return [chunk["text"] for chunk in chunks if chunk["text"]]

    def read(self, connection: HTTPConnection, thread: str) -> list[str]:
        return _texts(json.loads(request(connection, f"/threads/{thread}"))["state"])


class Bare(Stepstream):
    """Streams the model's tokens as stepstream does, and keeps nothing."""

    def __init__(self, module: str = "bare") -> None:
        self._module = module

    def start(self, database: str, folder: Path) -> Listening:
        return listening([f"{__package__}.{self._module}"], folder / "log")


def _config_in(folder: Path) -> Path:
    config, graph = folder / "langgraph.json", Path(__file__).with_name("on_langgraph.py")
    config.write_text(json.dumps({"graphs": {"chat": f"{graph}:chat"}}))
    return config


class Aegra:
    def start(self, database: str, folder: Path) -> Listening:
        # Nothing is inherited, so none of the user's variables can turn an exporter on.
        settings = {
            "PYTHONPATH": str(CHECKOUT),
            "AEGRA_CONFIG": str(_config_in(folder)),
            "DATABASE_URL": database,
            "OTEL_SDK_DISABLED": "true",
            "LANGSMITH_TRACING": "false",
        }
        command = ["uvicorn", "aegra_api.main:app", "--host", "127.0.0.1", "--port", "0"]
        python = CONTENDERS["aegra"].python
        return listening(command, folder / "log", python, env=settings, cwd=folder)

    def run(self, connection: HTTPConnection, thread: str, prompt: str) -> list[str]:
        body = {"assistant_id": "chat", "input": _saying(prompt), "stream_mode": "messages-tuple"}
        events = events_in(request(connection, f"/threads/{thread}/runs/stream", body))
        chunks = [event[0] for event in map(json.loads, events) if isinstance(event, list)]
        return [chunk["content"] for chunk in chunks if chunk["content"]]

    def read(self, connection: HTTPConnection, thread: str) -> list[str]:
        return _texts(json.loads(request(connection, f"/threads/{thread}/state"))["values"])


class ThroughTheSdk:
    """Calls either server with LangGraph's Python SDK, as the app's own clients do."""

    def _client(self, connection: HTTPConnection) -> Any:
        """One for each of the workload's connections, which here only names the server."""
        import httpx
        from langgraph_sdk.client import SyncLangGraphClient

        if connection not in _clients:
            url = f"http://{connection.host}:{connection.port}"
            http = httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False)
            _clients[connection] = SyncLangGraphClient(http)
            weakref.finalize(connection, http.close)
        return _clients[connection]

    def run(self, connection: HTTPConnection, thread: str, prompt: str) -> list[str]:
        events = self._client(connection).runs.stream(
            thread, "chat", input=_saying(prompt), stream_mode="messages-tuple",
            if_not_exists="create",
        )  # fmt: skip
        chunks = [event.data[0] for event in events if event.event == "messages"]
        return [chunk["content"] for chunk in chunks if chunk["content"]]

    def read(self, connection: HTTPConnection, thread: str) -> list[str]:
        return _texts(self._client(connection).threads.get_state(thread)["values"])


class AegraThroughTheSdk(ThroughTheSdk, Aegra):
    pass


class Hosting(ThroughTheSdk):
    """Serves the very file and program that Aegra is given."""

    def start(self, database: str, folder: Path) -> Listening:
        command = ["stepstream.cli", "serve", str(_config_in(folder)), "--port", "0"]
        settings = {"STEPSTREAM_STORE": database, "LANGSMITH_TRACING": "false"}
        return listening(command, folder / "log", env=os.environ | settings)


def _saying(prompt: str) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": prompt}]}


def _texts(state: dict[str, Any]) -> list[str]:
    return [message["content"] for message in state["messages"]]


SERVERS: dict[str, ChatServer] = {"stepstream": Stepstream(), "aegra": Aegra()}
UNCHANGED: dict[str, ChatServer] = {"stepstream": Hosting(), "aegra": AegraThroughTheSdk()}
"""Both run one LangGraph program."""
