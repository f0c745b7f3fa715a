"""The engine's own cost: nodes that do next to nothing, and no store."""

from benchmarks.contenders import OURS
from benchmarks.workload import Trial, Workload, expect, timed


async def loop(trial: Trial) -> float:
    run = trial.graphs.loop(trial.size, trial.store)
    seconds, counts = await timed(lambda: run(trial.thread))
    expect(counts, list(range(1, trial.size + 1)))
    return seconds


async def fan_out(trial: Trial) -> float:
    run = trial.graphs.fan_out()
    items = list(range(trial.size))
    seconds, results = await timed(lambda: run(items))
    expect(sorted(results), [item * 2 for item in items])  # Not every peer promises an order.
    return seconds


async def events(trial: Trial) -> float:
    seconds, total = await timed(trial.graphs.events(trial.size))
    expect(total, sum(range(trial.size)))
    return seconds


async def tiny_run(trial: Trial) -> float:
    async def increment(value: int) -> int:
        return value + 1

    async def one_after_another() -> list[int]:
        return [await run(value) for value in range(trial.size)]

    run = trial.graphs.one_node(increment)
    seconds, results = await timed(one_after_another)
    expect(results, list(range(1, trial.size + 1)))
    return seconds


LOOP = Workload(
    "loop",
    "time per step, of {size} streamed steps",
    loop,
    size=3_000,
    contenders=(*OURS, "langgraph", "burr", "pydantic-graph"),
)
FAN_OUT = Workload(
    "fan-out",
    "time per task, of {size} that write to a list reducer",
    fan_out,
    size=5_000,
    contenders=(*OURS, "langgraph", "burr", "pydantic-graph", "agent-framework"),
)
EVENTS = Workload(
    "events",
    "time per part, of {size} custom parts",
    events,
    size=100_000,
    contenders=(*OURS, "langgraph", "burr"),
)
TINY_RUN = Workload(
    "tiny-run",
    "time per run, of {size} runs of one node",
    tiny_run,
    size=1_000,
    contenders=(*OURS, "langgraph", "burr", "pydantic-graph"),
)

WORKLOADS = [LOOP, FAN_OUT, EVENTS, TINY_RUN, LOOP.tenfold(), FAN_OUT.tenfold(), EVENTS.tenfold()]
