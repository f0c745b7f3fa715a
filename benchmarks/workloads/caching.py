"""A node whose every task is answered from its cache."""

from dataclasses import replace

from benchmarks.contenders import OURS
from benchmarks.workload import Trial, Workload, expect, timed


async def hits(trial: Trial) -> float:
    """One run fills the cache, and a second, on another thread, is timed."""
    cache_file = trial.folder / "cache.db"
    run, misses = trial.graphs.cached_loop(trial.size, trial.store, cache_file)
    await run(f"{trial.thread}-misses")
    missed = len(misses)
    seconds, count = await timed(lambda: run(f"{trial.thread}-hits"))
    expect((count, len(misses)), (trial.size, missed))
    return seconds


CACHED = Workload(
    "cached-node",
    "time per step, of {size} whose node's result is in a cache in memory",
    hits,
    size=500,
    contenders=(*OURS, "langgraph"),
)
STORED = replace(
    CACHED,
    name="stored-cached-node",
    title="time per step, of {size} stored in SQLite, whose node's result is cached in SQLite",
    size=200,
    store="sqlite",
)

WORKLOADS = [CACHED, STORED]
