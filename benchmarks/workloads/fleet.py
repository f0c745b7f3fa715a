"""Runs through a server: on SQLite, on PostgreSQL, and on PostgreSQL with Temporal's workers."""

import json
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from typing import Any

from benchmarks import fleet, units
from benchmarks.workload import Trial, Workload, expect

CLIENTS = 32
TRIES = 3


def _port(trial: Trial, workers: int, concurrency: int = 100) -> int:
    """The warm-up starts the processes, and the measured trial finds them running."""
    return fleet.server(trial.folder.parent, str(trial.database), workers, concurrency)


def _run(port: int, graph: str, **given: float) -> tuple[float, dict[str, Any]]:
    """The seconds from the POST to the first part, and the last update."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        start = time.perf_counter()
        connection.request("POST", f"/graphs/{graph}/runs", json.dumps({"input": given}).encode())
        run = json.load(connection.getresponse())["run"]
        connection.request("GET", f"/runs/{run}/stream")
        lines = (line for line in connection.getresponse() if line.startswith(b"data: "))
        first = next(lines)
        seconds = time.perf_counter() - start
        *_, last = first, *lines
    [update] = json.loads(last.removeprefix(b"data: "))["data"].values()
    return seconds, update


async def steps(workers: int, trial: Trial) -> float:
    port = _port(trial, workers)
    updates = [_run(port, "counter", steps=trial.size)[1] for _ in range(TRIES)]
    expect([update["count"] for update in updates], [trial.size] * TRIES)
    return min(update["took"] for update in updates) * trial.size / (trial.size - 1)


async def plain_steps(trial: Trial) -> float:
    from benchmarks.fleet.plain import count_to

    seconds, count = await count_to(fleet.temporal(trial.folder.parent), trial.size, trial.thread)
    expect(count, trial.size)
    return seconds


async def first_part(workers: int, trial: Trial) -> float:
    port = _port(trial, workers)
    runs = [_run(port, "counter") for _ in range(trial.size)]
    expect([update["count"] for _, update in runs], [1] * trial.size)
    return statistics.median(seconds for seconds, _ in runs) * trial.size


def _at_once(port: int, runs: int, graph: str, **given: float) -> tuple[float, list[Any]]:
    with ThreadPoolExecutor(CLIENTS) as pool:
        start = time.perf_counter()
        updates = list(pool.map(lambda _: _run(port, graph, **given)[1], range(runs)))
        return time.perf_counter() - start, updates


async def many_runs(workers: int, trial: Trial) -> float:
    seconds, updates = _at_once(_port(trial, workers), trial.size, "counter", steps=10)
    expect([update["count"] for update in updates], [10] * trial.size)
    return seconds


async def busy_runs(workers: int, trial: Trial) -> float:
    work = 0 if trial.thread == "warm-up" else 1
    seconds, updates = _at_once(_port(trial, workers, 1), trial.size, "burner", seconds=work)
    expect(updates, [{"is_done": True}] * trial.size)
    return seconds


async def fan_out(workers: int, trial: Trial) -> float:
    port, work = _port(trial, workers, 1), 0 if trial.thread == "warm-up" else 1
    seconds, updates = _at_once(port, 1, "wide", tasks=trial.size, seconds=work)
    expect(updates, [{"tasks": trial.size}])
    return seconds


def _row(name: str, title: str, measure: Any, size: int, **options: Any) -> Workload:
    shared = {"contenders": ("stepstream",), "repeat": False, "store": "postgres"}
    return Workload(f"fleet-{name}", title, measure, size, **shared | options)


def _pair(name: str, title: str, measure: Any, size: int, **options: Any) -> list[Workload]:
    """On the local back end, and on a worker with the same store."""
    local = _row(f"{name}-local", f"{title}, on PostgreSQL", partial(measure, 0), size, **options)
    options["baseline"] = local
    title += ", on a Temporal worker"
    return [local, _row(f"{name}-temporal", title, partial(measure, 1), size, **options)]


def _workloads() -> list[Workload]:
    rate = {"show": units.rate}
    stepping = _pair("steps", "steps a second, of {size} in one served run", steps, 500, **rate)
    plain = "steps a second, of {size} in a plain Temporal workflow with an activity for each"
    runs = f"runs of 10 steps a second, of {{size}} from {CLIENTS} clients"
    busy = "time per run, of {size} that take a CPU-second each, on "
    one = _row("one-worker", f"{busy}one worker", partial(busy_runs, 1), 6)
    wide = "time per task, of {size} that take a CPU-second each in one fan-out, on "
    narrow = _row("fan-out-one-worker", f"{wide}one worker", partial(fan_out, 1), 12)
    return [
        *stepping,
        _row("steps-plain", plain, plain_steps, 20, store=None, baseline=stepping[1], **rate),
        *_pair("first-part", "median time from a POST to its first part", first_part, 15),
        _row(
            "runs-sqlite", f"{runs}, on SQLite", partial(many_runs, 0), 128, store="sqlite", **rate
        ),
        *_pair("runs", runs, many_runs, 128, **rate),
        one,
        _row("two-workers", f"{busy}two workers", partial(busy_runs, 2), 6, baseline=one),
        narrow,
        _row("fan-out-two-workers", f"{wide}two workers", partial(fan_out, 2), 12, baseline=narrow),
    ]


WORKLOADS = _workloads() if fleet.find_temporal() else []
if not WORKLOADS:
    print("Skipping the fleet-* workloads: install the Temporal CLI.", file=sys.stderr)
