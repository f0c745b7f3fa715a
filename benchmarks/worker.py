"""The process of one trial: it reads a request on standard input and prints the figure."""

import json
import sys
from contextlib import nullcontext
from pathlib import Path

from benchmarks.contenders import CONTENDERS
from benchmarks.workload import Trial
from benchmarks.workloads import discover

# Enough to get lazy imports, connections and table creation out of the way.
WARM_UP_SIZE = 10


def run_trial(workload: str, contender: str, folder: str, database: str | None) -> float:
    work = discover()[workload]
    graphs = CONTENDERS[contender].load_graphs()
    loop = CONTENDERS[contender].loop

    async def warm_up_and_measure() -> float:
        async with graphs.open_store(database) if database else nullcontext() as store:
            for stage, size in ("warm-up", min(WARM_UP_SIZE, work.size)), ("measured", work.size):
                scratch = Path(folder, stage)
                scratch.mkdir()
                cost = await work.measure(Trial(graphs, loop, size, store, scratch, thread=stage))
        return cost * work.per / work.size

    return loop.run(warm_up_and_measure)


if __name__ == "__main__":
    print(run_trial(**json.load(sys.stdin)))
