"""What the guard adds to each of an agent's tool calls. The aim is 100 ms over a bare start."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.workload import Trial, Workload, expect

EXAMPLE = Path(__file__).parents[2] / "examples/workflows/bugfix.workflow.json"
WORKFLOW = [sys.executable, "-c", "from stepstream.cli import main; main()", "workflow"]


def _run(command: list[str], folder: Path, *, status: int = 0) -> float:
    start = time.perf_counter()
    done = subprocess.run([*command, "--project", str(folder)], capture_output=True)
    seconds = time.perf_counter() - start
    expect(done.returncode, status)
    return seconds


async def bare_start(trial: Trial) -> float:
    return min(_run([sys.executable, "-c", "pass"], trial.folder) for _ in range(5))


async def check(trial: Trial) -> float:
    """A command is the dearest call to check, since it loads the shell parser."""
    shutil.copytree(EXAMPLE.parent, trial.folder / ".pi/workflows", dirs_exist_ok=True)
    _run([*WORKFLOW, "start", "bugfix"], trial.folder)

    def checking(line: str) -> list[str]:
        return [*WORKFLOW, "check", "bash", json.dumps({"command": line})]

    _run(checking("git status; touch x"), trial.folder, status=2)
    return min(_run(checking("git log --oneline | head -5"), trial.folder) for _ in range(5))


BARE = Workload(
    "python-start", "time for a bare Python to start", bare_start, 1, contenders=("stepstream",)
)

WORKLOADS = [
    BARE,
    Workload(
        "workflow-check",
        "time for `stepstream workflow check` to allow a pipeline",
        check,
        size=1,
        contenders=("stepstream",),
        baseline=BARE,
    ),
]
