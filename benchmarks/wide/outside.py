"""The command line and HTTP, beside the least that does the same with LangGraph."""

import atexit
import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from http.client import HTTPConnection

from benchmarks.loops import Trio
from benchmarks.processes import listening
from benchmarks.served.client import events_in, request
from benchmarks.wide.rows import Library, Table
from benchmarks.workload import Trial, expect

_ports: dict[Library, int] = {}


async def command(lib: Library, trial: Trial, stored: bool = False) -> float:
    update = json.dumps({"count": 0, "steps": trial.size})
    store = str(trial.folder / "store.db") if stored else None
    arguments = [sys.executable, "-m", *lib.run_command(update, store, _loop_of(trial))]
    start = time.perf_counter()
    output = subprocess.run(arguments, stdout=subprocess.PIPE, check=True).stdout
    seconds = time.perf_counter() - start
    _check_updates(output.splitlines(), trial.size)
    return seconds


async def http_steps(lib: Library, trial: Trial) -> float:
    with _connect(lib, trial) as connection:
        return _time_steps(connection, trial)


def _time_steps(connection: HTTPConnection, trial: Trial) -> float:
    start = time.perf_counter()
    events = _run(connection, trial.thread, trial.size)
    seconds = time.perf_counter() - start
    _check_updates(events, trial.size)
    return seconds


async def http_runs(lib: Library, trial: Trial) -> float:
    with _connect(lib, trial) as connection:
        return _time_runs(connection, trial)


def _time_runs(connection: HTTPConnection, trial: Trial) -> float:
    start = time.perf_counter()
    runs = [_run(connection, f"{trial.thread}-{number}", 1) for number in range(trial.size)]
    seconds = time.perf_counter() - start
    for events in runs:
        _check_updates(events, 1)
    return seconds


async def http_state(lib: Library, trial: Trial) -> float:
    with _connect(lib, trial) as connection:
        _run(connection, trial.thread, 3)
        start = time.perf_counter()
        replies = [request(connection, f"/threads/{trial.thread}") for _ in range(trial.size)]
        seconds = time.perf_counter() - start
    expect([json.loads(each)["state"] for each in replies], [{"count": 3, "steps": 3}] * trial.size)
    return seconds


async def http_health(lib: Library, trial: Trial) -> float:
    with _connect(lib, trial) as connection:
        start = time.perf_counter()
        replies = {request(connection, "/health") for _ in range(trial.size)}
        seconds = time.perf_counter() - start
    expect(replies, {b'{"status":"ok"}'})
    return seconds


@contextmanager
def _connect_to_floor(trial: Trial) -> Iterator[HTTPConnection]:
    arguments = ["benchmarks.wide.programs.floor_server", str(trial.folder / f"{trial.thread}.db")]
    with (
        listening(arguments, trial.folder / "log") as (port, _),
        closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection,
    ):
        request(connection, "/threads/one")
        yield connection


async def bare_state(trial: Trial) -> float:
    with _connect_to_floor(trial) as connection:
        start = time.perf_counter()
        replies = {request(connection, "/threads/one") for _ in range(trial.size)}
        seconds = time.perf_counter() - start
    expect(replies, {b'{"count":3}'})
    return seconds


async def bare_runs(trial: Trial) -> float:
    with _connect_to_floor(trial) as connection:
        return _time_runs(connection, trial)


async def bare_steps(trial: Trial) -> float:
    with _connect_to_floor(trial) as connection:
        return _time_steps(connection, trial)


def _loop_of(trial: Trial) -> str:
    return "trio" if isinstance(trial.loop, Trio) else "asyncio"


def _connect(lib: Library, trial: Trial) -> closing[HTTPConnection]:
    """All of this process's trials share one server, which takes longer to start than they run."""
    if lib not in _ports:
        stack = ExitStack()
        atexit.register(stack.close)
        arguments = lib.serve_command(str(trial.folder / "store.db"), _loop_of(trial))
        _ports[lib], _ = stack.enter_context(listening(arguments, trial.folder / "log"))
    return closing(HTTPConnection("127.0.0.1", _ports[lib], timeout=60))


def _run(connection: HTTPConnection, thread: str, steps: int) -> list[bytes]:
    body = {"input": {"count": 0, "steps": steps}, "thread": thread, "stream": True}
    return events_in(request(connection, "/graphs/graph/runs", body))


def _check_updates(parts: Iterable[bytes], steps: int) -> None:
    updates = [json.loads(part)["data"] for part in parts]
    expect(updates, [{"step": {"count": count}} for count in range(1, steps + 1)])


_row = Table("The command line and HTTP").row
_process = partial(_row, whole=True)

ROWS = [
    *_process("cli", "a process that prints {size} steps as JSON", command, 300),
    *_process(
        "cli-sqlite",
        "a process that prints {size} steps, SQLite",
        partial(command, stored=True),
        50,
    ),
    *_row("http-steps", "a step of {size}, stored and sent as SSE", http_steps, 50),
    *_row("http-runs", "a one-node run of {size}, stored and sent as SSE", http_runs, 15),
    *_row("http-state", "a read of a thread's state, of {size}", http_state, 30),
]
