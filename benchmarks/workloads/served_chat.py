"""What a served LangChain chat costs in CPU time, of the server and PostgreSQL together."""

import atexit
import sys
import uuid
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from http.client import HTTPConnection
from typing import TypeVar

import psutil

from benchmarks.provider import words
from benchmarks.served.chat.servers import SERVERS, UNCHANGED, Bare, ChatServer
from benchmarks.served.cpu import cpu_seconds, postgres_process
from benchmarks.workload import Trial, Workload, expect

T = TypeVar("T")
Servers = Mapping[str, ChatServer]

TURNS = 10  # of two messages each
ONE_TOKEN = "1 0"


class Served:
    """A contender's server, which runs until this process ends."""

    def __init__(self, trial: Trial, servers: Servers) -> None:
        self.api = servers[trial.graphs.__name__.rpartition(".")[2]]
        stack, database = ExitStack(), str(trial.database)
        atexit.register(stack.close)
        self._port, pid = stack.enter_context(self.api.start(database, trial.folder))
        self._processes = psutil.Process(pid), postgres_process(database)

    def connect(self) -> closing[HTTPConnection]:
        return closing(HTTPConnection("127.0.0.1", self._port, timeout=60))

    def cost_of(self, work: Callable[[], T]) -> tuple[float, T]:
        """The CPU seconds that the server and PostgreSQL used during `work`, and its result."""
        before = sum(map(cpu_seconds, self._processes))
        result = work()
        return sum(map(cpu_seconds, self._processes)) - before, result


_running: dict[str | None, Served] = {}


def _served(trial: Trial, servers: Servers) -> Served:
    """The warm-up starts the server, and the measured trial finds it running."""
    if trial.database not in _running:
        _running[trial.database] = Served(trial, servers)
    return _running[trial.database]


def _new_thread() -> str:
    return str(uuid.uuid4())


async def runs(trial: Trial, servers: Servers = SERVERS) -> float:
    served = _served(trial, servers)
    with served.connect() as connection:
        run = partial(served.api.run, connection, prompt=ONE_TOKEN)
        cost, replies = served.cost_of(lambda: [run(_new_thread()) for _ in range(trial.size)])
    expect(replies, [words(1)] * trial.size)
    return cost


async def reads(trial: Trial, servers: Servers = SERVERS) -> float:
    served, thread, prompt = _served(trial, servers), _new_thread(), "20 0"
    with served.connect() as connection:
        for _ in range(TURNS):
            served.api.run(connection, thread, prompt)
        read = partial(served.api.read, connection, thread)
        cost, states = served.cost_of(lambda: [read() for _ in range(trial.size)])
    expect(states, [[prompt, "".join(words(20))] * TURNS] * trial.size)
    return cost


async def tokens(streams: int, gap: float, trial: Trial, servers: Servers = SERVERS) -> float:
    """The cost of `size` tokens in each stream, by stream, less that of the runs around them."""
    served = _served(trial, servers)

    def run(count: int) -> list[str]:
        with served.connect() as connection:
            return served.api.run(connection, _new_thread(), f"{count} {gap}")

    def cost_of_streams(count: int) -> float:
        with ThreadPoolExecutor(streams) as pool:
            cost, replies = served.cost_of(lambda: list(pool.map(run, [count] * streams)))
        expect(replies, [words(count)] * streams)
        return cost

    return (cost_of_streams(1 + trial.size) - cost_of_streams(1)) / streams


def _row(
    name: str, title: str, measure: Callable[[Trial], Awaitable[float]], size: int
) -> Workload:
    shared = {"contenders": tuple(SERVERS), "store": "postgres", "repeat": False}
    return Workload(f"served-{name}", f"CPU for {title}", measure, size, **shared)


def _floor(row: Workload, work: str = "the model", module: str = "bare") -> Workload:
    title = f"`{row.name}` with only {work} and the socket"
    measure = partial(row.measure, servers={"stepstream": Bare(module)})
    return replace(
        row, name=f"floor-{row.name}", title=title, measure=measure, contenders=("stepstream",)
    )


def _hosted(row: Workload) -> Workload:
    name = row.name.replace("served", "hosted")
    title = f"{row.title}, with one LangGraph program on both servers, through the SDK"
    return replace(row, name=name, title=title, measure=partial(row.measure, servers=UNCHANGED))


WORKLOADS = [
    _row("run", "a streamed run of one node, of {size}", runs, 60),
    _row("state", f"a read of a state of {2 * TURNS} messages, of {{size}}", reads, 300),
    _row("token", "a token of one stream, of {size} 10 ms apart", partial(tokens, 1, 0.01), 300),
    _row(
        "tokens",
        "a token of 20 streams, each of {size} 20 ms apart",
        partial(tokens, 20, 0.02),
        150,
    ),
]
WORKLOADS += [_hosted(row) for row in WORKLOADS]
WORKLOADS += [_floor(row) for row in WORKLOADS if row.name.startswith("served-token")]
WORKLOADS.append(_floor(_hosted(WORKLOADS[0]), "LangGraph, saving to memory,", "bare_langgraph"))
if not psutil.LINUX:
    WORKLOADS = []
    print(
        "Skipping the served-* and hosted-* workloads: they read Linux's CPU clocks.",
        file=sys.stderr,
    )
