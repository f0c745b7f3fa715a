"""Memory, as the growth of the process's resident set."""

import gc

import psutil

from benchmarks import units
from benchmarks.contenders import OURS
from benchmarks.workload import Trial, Workload, expect

PARTS_BETWEEN_NAPS = 2_000
NAP_SECONDS = 0.001


async def parked(trial: Trial) -> float:
    released = trial.loop.event()
    arrived = grown = 0

    async def park(value: int) -> int:
        nonlocal arrived, grown
        arrived += 1
        if arrived == trial.size:  # Every other run is asleep in its node by now.
            gc.collect()
            grown = _resident() - before
            released.set()
        await released.wait()
        return value + 1

    run = trial.graphs.one_node(park)
    gc.collect()
    before = _resident()
    expect(await trial.loop.map(run, range(trial.size)), list(range(1, trial.size + 1)))
    return grown


async def slow_reader(trial: Trial) -> float:
    app = trial.graphs.emitter(trial.size)
    gc.collect()
    before = peak = _resident()
    count = 0
    async for part in app.stream({}, modes="custom"):
        expect(part.data, count)
        if count % PARTS_BETWEEN_NAPS == 0:
            await trial.loop.sleep(NAP_SECONDS)  # A writer with no bound would race ahead here.
            peak = max(peak, _resident())
        count += 1
    expect(count, trial.size)
    return peak - before


def _resident() -> int:
    return psutil.Process().memory_info().rss


WORKLOADS = [
    Workload(
        "parked",
        "memory per run, of {size} asleep in a node",
        parked,
        size=2_000,
        show=units.size,
        contenders=(*OURS, "langgraph", "burr", "pydantic-graph"),
        repeat=False,
    ),
    Workload(
        "slow-reader",
        "most memory added while {size} parts go to a reader that keeps falling asleep",
        slow_reader,
        size=1_000_000,
        per=1_000_000,
        show=units.size,
        repeat=False,
    ),
]
