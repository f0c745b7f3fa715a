"""Graphs whose states are costly to convert, hold and send, and a server with capped resources."""

import json
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from msgspec import Struct

from stepstream import END, START, Runtime, StateGraph
from stepstream.llm import AgentState, Remove
from tests.server.graphs import opened
from tests.server.support import Process, client_of


class Add(Struct):
    terms: "list[Add | Multiply]"
    op: Literal["add"]


class Multiply(Struct):
    terms: "list[Add | Multiply]"
    op: Literal["multiply"]


class Point(Struct, frozen=True):
    x: int = 0


class Sum(pydantic.BaseModel):
    terms: "list[Sum | Product]" = []
    tagged: "list[Annotated[Sum | Product, pydantic.Field(discriminator='op')]]" = []
    op: Literal["add"]


class Product(Sum):
    op: Literal["multiply"]


Sum.model_rebuild()
Product.model_rebuild()


class Report(pydantic.BaseModel):
    scores: dict[str, list[int]] = {}
    formula: Sum | Product | None = None


class Data(Struct):
    text: str = ""
    steps: int = 1
    gate: str = ""
    scores: dict[str, list[int]] = {}
    points: list[Point] = []
    mixed: list[Annotated[int, "a count"] | Point] = []
    ids: set[int] = set()
    formula: Add | Multiply | None = None
    report: Report | None = None
    anything: Any = None


async def step(state: Data):
    await opened(state.gate)
    return {"steps": state.steps - 1}


async def grow(state: Data):
    """Each state has a text of its own, so checkpoints share no memory."""
    return {"steps": state.steps - 1, "text": state.text + "."}


async def question(state: Data, rt: Runtime):
    await rt.interrupt("points", state.text, answer=set[Point] | None)


async def forget(state: AgentState):
    return {"messages": [Remove(message.id) for message in state.messages[:-1]]}


def looping(node):
    graph = StateGraph(Data).add_node("node", node).add_edge(START, "node")
    return graph.add_conditional_edges("node", lambda s: "node" if s.steps > 0 else END).compile()


data, growing = looping(step), looping(grow)
asking = StateGraph(Data).add_node(question).add_edge(START, "question").compile()
chat = StateGraph(AgentState).add_node(forget).add_edge(START, "forget").compile()
ALL = {"data": data, "growing": growing, "asking": asking, "chat": chat}


async def user(request):
    return request.headers.get("x-user", "ada")


def formula(depth, op="multiply", key="terms"):
    """Only the last key tells the members of the union apart."""
    return {key: [formula(depth - 1, op, key)] if depth else [], "op": op}


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def connect(port, sent=b""):
    """A connection that has sent these bytes, and takes in next to nothing until it is read."""
    raw = socket.socket()
    raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    raw.settimeout(60)
    raw.connect(("127.0.0.1", port))
    raw.sendall(sent)
    return raw


def head(method, url, *headers):
    return "\r\n".join([f"{method} {url} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


_CAPPED = """
import os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**30, 3 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
os.environ["MALLOC_ARENA_MAX"] = "2"
os.execv(sys.executable, [sys.executable, "-m", "stepstream.cli", "serve", *sys.argv[1:]])
"""


class Capped(Process):
    """`stepstream serve` on these graphs, which dies at 3 GB or two minutes of processor time."""

    command = (sys.executable, "-c", _CAPPED)

    def __init__(self, folder):
        targets = [f"tests.server.heavy:{name}" for name in ALL]
        super().__init__(*targets, "--auth", "tests.server.heavy:user", "--store", folder / "db")

    def megabytes(self, kind="VmHWM"):
        """By default the most that it has ever had in memory."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{kind}:")[2].split()[0]) // 1024

    def processor_seconds(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def health_checks(self):
        """Gives a list that gets the seconds which each `/health` takes meanwhile."""
        waits, done = [], threading.Event()

        def check():
            with client_of(self.url) as client:
                while not done.wait(0.02):
                    began = time.monotonic()
                    client.get("/health")
                    waits.append(time.monotonic() - began)

        checker = threading.Thread(target=check)
        checker.start()
        try:
            yield waits
        finally:
            time.sleep(0.05)
            done.set()
            checker.join()
