"""What `stepstream workflow run` adds to the time that its commands take."""

import json
import subprocess
import sys
import time

from benchmarks.workload import Trial, Workload, expect

JOBS = 16


def _node(script: str, *onward: str) -> dict[str, object]:
    runner = {"type": "command", "command": ["sh", "-c", script]}
    return {"allowedTools": [], "next": onward, "runner": runner}


async def branches(trial: Trial) -> float:
    items = [str(number) for number in range(trial.size)]
    nodes = {
        "list": _node(f"echo '{json.dumps(items)}' > \"$STEPSTREAM_RESULT\""),
        "each": _node("exec sleep 1", "join"),
        "join": {"allowedTools": [], "next": []},
    }
    (folder := trial.folder / ".pi/workflows").mkdir(parents=True)
    (folder / "default.workflow.json").write_text(json.dumps({"entry": "list", "nodes": nodes}))
    command = [sys.executable, "-m", "stepstream.cli", "workflow", "run", "--jobs", str(JOBS)]
    command += ("--store", "runs.db")
    start = time.perf_counter()
    output = subprocess.check_output(command, cwd=trial.folder, text=True)
    seconds = time.perf_counter() - start
    result = json.loads(output.splitlines()[-1].removeprefix("result "))
    expect(result["completed"], ["list", *(f"each:{item}" for item in items), "join"])
    return seconds


WORKLOADS = [
    Workload(
        "workflow-run",
        f"time for a process that runs {{size}} one-second branches, {JOBS} at once",
        branches,
        size=64,
        per=64,
        contenders=("stepstream",),
        repeat=False,
    )
]
