"""Run the trials in fresh processes, and gather their figures."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from itertools import groupby

from benchmarks import postgres, worker
from benchmarks.contenders import Contender
from benchmarks.processes import CHECKOUT
from benchmarks.workload import Workload

PROCESS_TIMEOUT = 300

Key = tuple[Workload, Contender]
Outcome = float | str  # A figure, or how the trial crashed, hung or gave the wrong output.


@dataclass
class Results:
    samples: dict[Key, list[float]] = field(default_factory=dict)
    failures: dict[Key, str] = field(default_factory=dict)

    def best(self, workload: Workload, contender: Contender) -> float | None:
        """The lowest cost, since noise only ever adds. One failure voids all of a pair's rounds."""
        key = workload, contender
        return None if key in self.failures else min(self.samples.get(key, ()), default=None)


def measure_all(
    workloads: list[Workload], contenders: list[Contender], rounds: int, check_only: bool = False
) -> Results:
    results = Results()
    with postgres.Server() as server:
        for batch, contender in _schedule(workloads, contenders, rounds):
            wanted = [w for w in batch if (w, contender) not in results.failures]
            outcomes = _run_batch(wanted, contender, server, check_only) if wanted else []
            for workload, outcome in zip(wanted, outcomes, strict=True):
                if isinstance(outcome, str):
                    results.failures[workload, contender] = outcome
                    shown = f"failed\n{outcome}"
                else:
                    results.samples.setdefault((workload, contender), []).append(outcome)
                    shown = "ok" if check_only else workload.show(outcome)
                print(f"{workload.name:<32}{contender.name:<18}{shown}", file=sys.stderr)
    return results


def _schedule(
    workloads: list[Workload], contenders: list[Contender], rounds: int
) -> Iterator[tuple[list[Workload], Contender]]:
    """Interleave the rounds, so that a busy spell on the machine spoils one sample of each pair."""
    needed = dict.fromkeys(each for w in workloads for each in (w.baseline, w) if each)
    for round_ in range(rounds):
        due = [workload for workload in needed if round_ == 0 or workload.repeat]
        for _, members in groupby(due, key=lambda w: w.group or w):
            batch = list(members)
            yield from (([w for w in batch if c.name in w.contenders], c) for c in contenders)


def _run_batch(
    batch: list[Workload], contender: Contender, server: postgres.Server, check_only: bool
) -> list[Outcome]:
    names = [workload.name for workload in batch]
    try:
        with ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stepstream-bench-"))
            needs_server = any(workload.store == "postgres" for workload in batch)
            url = stack.enter_context(server.scratch_database()) if needs_server else None
            return _ask_worker(worker.Request(names, contender.name, folder, url, check_only))
    except postgres.ServerError as error:
        return [str(error)] * len(batch)


def _ask_worker(request: worker.Request) -> list[Outcome]:
    try:
        done = subprocess.run(
            [sys.executable, "-m", worker.__name__],
            input=json.dumps(asdict(request)).encode(),  # In argv, a password would show.
            capture_output=True,
            cwd=CHECKOUT,
            env=_environment(),
            timeout=PROCESS_TIMEOUT,
        )
        output = done.stdout
        ending = f"{done.stderr.decode(errors='replace')}exit status {done.returncode}"
    except subprocess.TimeoutExpired as timeout:
        output, ending = timeout.stdout or b"", f"no result within {PROCESS_TIMEOUT} s"
    lines = output.decode(errors="replace").splitlines()
    reports = (line.removeprefix(worker.PREFIX) for line in lines if line.startswith(worker.PREFIX))
    outcomes = dict(map(json.loads, reports))
    return [outcomes.get(name, ending) for name in request.workloads]


def _environment() -> dict[str, str]:
    """Leave out the settings that would slow a contender: tracing, a store, no bytecode cache."""
    unwanted = ("LANGCHAIN_", "LANGSMITH_", "STEPSTREAM_STORE", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
