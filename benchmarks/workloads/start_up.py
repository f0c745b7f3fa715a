"""What a script or a cold serverless function pays before it can build a graph."""

import subprocess
import sys
import time

from benchmarks.workload import Trial, Workload


async def start_up(trial: Trial) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", trial.graphs.IMPORT], check=True)
    return time.perf_counter() - start


WORKLOADS = [
    Workload(
        "start-up",
        "time for a process that imports the graph builder and exits",
        start_up,
        size=1,
        contenders=("stepstream", "langgraph", "burr", "pydantic-graph"),
    )
]
