"""Temporal's development server, `stepstream serve` and workers, each in a process of its own."""

import atexit
import os
import re
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from benchmarks.processes import CHECKOUT

GRAPHS = [f"benchmarks.fleet.graphs:{name}" for name in ("counter", "burner", "wide")]


def find_temporal() -> str | None:
    tools = os.environ.get("STEPSTREAM_TEST_TOOLS") or "~/.cache/stepstream-tools/bin"
    return shutil.which("temporal", path=Path(tools).expanduser()) or shutil.which("temporal")


def _start(command: list[str], log: Path, ready: str) -> re.Match[str]:
    """Run `command` until this process ends. Returns once it has printed `ready`."""
    ours = {name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")}
    ours["TEMPORAL_CONFIG_FILE"] = str(log.with_name("none.toml"))
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=CHECKOUT, env=ours, stdout=output, stderr=output)
    atexit.register(process.wait)
    atexit.register(process.kill)
    while not (found := re.search(ready, log.read_text())):
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.02)
            raise RuntimeError(f"{log.stem} did not start:\n{log.read_text()}")
    return found


@cache
def temporal(folder: Path) -> str:
    """The address of a server that keeps its workflows in memory."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"server start-dev --headless --ip 127.0.0.1 --port {port}".split()
    _start([str(find_temporal()), *options], folder / "temporal.log", "Metrics:")
    return f"127.0.0.1:{port}"


@cache
def server(folder: Path, store: str, workers: int, concurrency: int = 100) -> int:
    """The port of a server. With no `workers` it runs the graphs itself."""
    stepstream, shared = [sys.executable, "-m", "stepstream.cli"], [*GRAPHS, "--store", store]
    if workers:
        shared += ("--temporal", temporal(folder))
    for number in range(workers):
        command = [
            *stepstream,
            "worker",
            *shared,
            "--queue",
            "cpu",
            "--concurrency",
            str(concurrency),
        ]
        _start(command, folder / f"worker-{number}.log", "Working on")
    command = [*stepstream, "serve", *shared, "--port", "0"]
    return int(_start(command, folder / "server.log", r"Serving .*:(\d+)\n")[1])
