"""Run the trials, each in a fresh process, and gather their figures."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import postgres
from benchmarks.contenders import Contender
from benchmarks.workload import Workload

CHECKOUT = Path(__file__).parent.parent
TRIAL_TIMEOUT = 300

Key = tuple[Workload, Contender]


class TrialError(Exception):
    """A trial crashed, hung or gave the wrong output."""


@dataclass
class Results:
    samples: dict[Key, list[float]] = field(default_factory=dict)
    failures: dict[Key, str] = field(default_factory=dict)

    def best(self, workload: Workload, contender: Contender) -> float | None:
        """The lowest cost, since noise only ever adds. One failure voids all of a pair's rounds."""
        key = workload, contender
        return None if key in self.failures else min(self.samples.get(key, ()), default=None)


def measure_all(workloads: list[Workload], contenders: list[Contender], rounds: int) -> Results:
    results = Results()
    with postgres.Server() as server:
        for key in _schedule(workloads, contenders, rounds):
            if key in results.failures:
                continue
            workload, contender = key
            try:
                figure = _run_trial(workload, contender, server)
            except (TrialError, postgres.ServerError) as error:
                results.failures[key] = str(error)
                outcome = f"failed\n{error}"
            else:
                results.samples.setdefault(key, []).append(figure)
                outcome = workload.show(figure)
            print(f"{workload.name:<20}{contender.name:<18}{outcome}", file=sys.stderr)
    return results


def _schedule(workloads: list[Workload], contenders: list[Contender], rounds: int) -> Iterator[Key]:
    """Interleave the rounds, so that a busy spell on the machine spoils one sample of each pair."""
    needed = dict.fromkeys(each for w in workloads for each in (w.baseline, w) if each)
    for round_ in range(rounds):
        for workload in needed:
            if round_ == 0 or workload.repeat:
                yield from ((workload, c) for c in contenders if c.name in workload.contenders)


def _run_trial(workload: Workload, contender: Contender, server: postgres.Server) -> float:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stepstream-bench-"))
        database = None
        if workload.store == "sqlite":
            database = os.path.join(folder, "store.db")
        elif workload.store == "postgres":
            database = stack.enter_context(server.scratch_database())
        return _ask_worker(
            workload=workload.name, contender=contender.name, folder=folder, database=database
        )


def _ask_worker(**request: str | None) -> float:
    try:
        worker = subprocess.run(
            [sys.executable, "-m", "benchmarks.worker"],
            input=json.dumps(request),  # Not in argv, where a database password would show.
            capture_output=True,
            text=True,
            cwd=CHECKOUT,
            env=_environment(),
            timeout=TRIAL_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise TrialError(f"no result within {TRIAL_TIMEOUT} s") from None
    if worker.returncode:
        raise TrialError(worker.stderr.strip() or f"exit status {worker.returncode}")
    return float(worker.stdout.splitlines()[-1])


def _environment() -> dict[str, str]:
    """Leave out the settings that would slow a contender: tracing, and no bytecode cache."""
    unwanted = ("LANGCHAIN_", "LANGSMITH_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}
