"""One wide fan-out of one-second tasks, on one worker and on two, each at --concurrency 1.

python -m benchmarks.queues [--tasks N] [--sleep]
"""

import argparse
import asyncio
import operator
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated

import msgspec

from stepstream import START, Send, StateGraph, open_store
from stepstream.runs import Runs
from stepstream.runs.temporal import Temporal, TemporalBackend


class Wide(msgspec.Struct):
    tasks: int = 0
    sleep: bool = False
    workers: Annotated[list[int], operator.add] = []


def work(sleep: bool) -> dict[str, list[int]]:
    if sleep:
        time.sleep(1)
    else:
        end = time.thread_time() + 1
        while time.thread_time() < end:
            sum(range(1000))
    return {"workers": [os.getpid()]}


builder = StateGraph(Wide).add_node(work, queue="cpu")
builder.add_conditional_edges(START, lambda state: [Send("work", state.sleep)] * state.tasks)
wide = builder.compile()


@contextmanager
def _process(command: list[str], log: Path, ready: str) -> Iterator[None]:
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        while ready not in log.read_text():
            if process.poll() is not None:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield
    finally:
        process.kill()
        process.wait()


@contextmanager
def _temporal_server(folder: Path) -> Iterator[str]:
    tools = os.environ.get("STEPSTREAM_TEST_TOOLS") or "~/.cache/stepstream-tools/bin"
    program = shutil.which("temporal", path=Path(tools).expanduser()) or shutil.which("temporal")
    if program is None:
        sys.exit("This needs the temporal command. Install conda-forge's temporalio-cli.")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"server start-dev --headless --ip 127.0.0.1 --port {port}".split()
    with _process([program, *options], folder / "temporal.log", "Metrics:"):
        yield f"127.0.0.1:{port}"


def measure(address: str, folder: Path, workers: int, tasks: int, sleep: bool) -> float:
    """The seconds from the start of the run to its end."""
    store, queue = folder / f"{workers}.db", f"wide-{workers}"
    command = [sys.executable, "-m", "stepstream.cli", "worker", f"{__file__}:wide"]
    command += ("--store", str(store), "--temporal", address, "--task-queue", queue)
    command += ("--queue", "cpu", "--concurrency", "1")
    with ExitStack() as stack:
        for number in range(workers):
            stack.enter_context(_process(command, folder / f"{queue}-{number}.log", "Working on"))
        temporal = Temporal(address, task_queue=queue, timeout=30)
        seconds, pids = asyncio.run(_timed_run(store, temporal, tasks, sleep))
    if len(pids) != tasks or len(set(pids)) != workers:
        raise AssertionError(f"expected {tasks} tasks on {workers} workers, got {Counter(pids)}")
    return seconds


async def _timed_run(
    path: Path, temporal: Temporal, tasks: int, sleep: bool
) -> tuple[float, list[int]]:
    backend = TemporalBackend(temporal)
    async with open_store(path) as store, Runs({"wide": wide}, store, backend=backend) as runs:
        await runs.wait((await runs.start("wide", {})).run)  # connects, and warms a worker up
        start = time.perf_counter()
        run = await runs.start("wide", {"tasks": tasks, "sleep": sleep})
        await runs.wait(run.run)
        seconds = time.perf_counter() - start
        return seconds, (await runs.graph("wide").get_state(run.thread)).state.workers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=16, metavar="N")
    parser.add_argument("--sleep", action="store_true", help="for a machine with no free cores")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, _temporal_server(Path(name)) as address:
        one, two = (measure(address, Path(name), n, options.tasks, options.sleep) for n in (1, 2))
    kind = "sleep for a second" if options.sleep else "take one CPU-second"
    print(f"{options.tasks} tasks that {kind} each, on {os.cpu_count()} cores:")
    print(f"one worker {one:.1f} s, two workers {two:.1f} s, {one / two:.2f} times as fast")


if __name__ == "__main__":
    main()
