"""The process of some trials: it reads a request on standard input, and reports on each in turn."""

import json
import sys
import time
import traceback
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.suites import every_workload
from benchmarks.workload import Trial, Workload

# Enough to get lazy imports, connections and table creation out of the way.
WARM_UP_SIZE = 10
# In a group, a trial that is over sooner than this is run again, since one sample would be noise.
SHORTEST_SECONDS = 0.15
# Marks our lines among whatever a contender prints.
PREFIX = "trial: "


@dataclass(frozen=True)
class Request:
    workloads: list[str]
    contender: str
    folder: str
    postgres: str | None
    check_only: bool


async def run_trial(request: Request, work: Workload) -> float:
    contender = CONTENDERS[request.contender]
    graphs = contender.load_graphs()
    folder = Path(request.folder, work.name)
    folder.mkdir()
    databases = {"sqlite": str(folder / "store.db"), "postgres": request.postgres, None: None}
    database = databases[work.store]

    async def measure(stage: str, size: int) -> float:
        (scratch := folder / stage).mkdir()
        thread = f"{work.name}-{stage}" if work.group else stage
        cost = await work.measure(
            Trial(graphs, contender.loop, size, store, scratch, thread, database)
        )
        return cost * work.per / work.size

    async with graphs.open_store(database) if database else nullcontext() as store:
        if not (work.baseline and work.baseline.name in request.workloads):
            await measure("warm-up", min(WARM_UP_SIZE, work.size))
        if request.check_only:
            return 0.0
        enough = time.perf_counter() + SHORTEST_SECONDS
        costs = [await measure("measured", work.size)]
        while work.group and time.perf_counter() < enough:
            costs.append(await measure(f"measured-{len(costs)}", work.size))
    return min(costs)


def main(request: Request) -> None:
    workloads, loop = every_workload(), CONTENDERS[request.contender].loop
    for name in request.workloads:
        outcome: float | str
        try:
            outcome = loop.run(partial(run_trial, request, workloads[name]))
        except Exception:
            outcome = traceback.format_exc().strip()
        print(f"\n{PREFIX}{json.dumps([name, outcome])}", flush=True)


if __name__ == "__main__":
    main(Request(**json.load(sys.stdin)))
