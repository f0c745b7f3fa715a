"""Work on stored threads, in SQLite and in PostgreSQL."""

import operator
from functools import partial
from typing import Annotated, Any, TypedDict

from benchmarks.wide.rows import Library, Table, cycle, single
from benchmarks.workload import Trial, expect, timed

REPEATS = 5  # of a call that is over at once, on a thread that took long to write


class Log(TypedDict):
    count: int
    lines: Annotated[list[str], operator.add]


def _line(number: int) -> str:
    return f"{number:0100}"


def _after(steps: int) -> Log:
    return {"count": steps, "lines": [_line(number) for number in range(steps)]}


def _logger(lib: Library, trial: Trial, store: Any) -> Any:
    async def write(state):
        return {"count": state["count"] + 1, "lines": [_line(state["count"])]}

    return lib.build(cycle(lib, trial.size, write, Log), store)


async def _written(lib: Library, trial: Trial, store: Any) -> Any:
    """The graph, once it has run the trial's thread for `size` steps."""
    app = _logger(lib, trial, store)
    await lib.invoke(app, {"count": 0}, trial.thread)
    return app


async def interrupts(lib: Library, trial: Trial) -> float:
    async def step(state):
        return {"count": state["count"] + await lib.ask("How many?")}

    async def ask_and_answer(number: int) -> tuple[str, Any]:
        thread = f"{trial.thread}-{number}"
        question = await lib.run_to_question(app, {"count": 1}, thread)
        return question.value, await lib.answer(app, question, number, thread)

    async def one_after_another() -> list[tuple[str, Any]]:
        return [await ask_and_answer(number) for number in range(trial.size)]

    app = lib.build(single(lib, step), trial.store)
    seconds, results = await timed(one_after_another)
    expect(results, [("How many?", {"count": 1 + number}) for number in range(trial.size)])
    return seconds


async def cold_state(lib: Library, trial: Trial) -> float:
    async def read_afresh() -> float:
        async with trial.graphs.open_store(trial.database) as store:
            app = _logger(lib, trial, store)
            await lib.get_state(app, "another")  # One library connects on first use, one before.
            seconds, state = await timed(lambda: lib.get_state(app, trial.thread))
        expect(state, _after(trial.size))
        return seconds

    await _written(lib, trial, trial.store)
    return min([await read_afresh() for _ in range(REPEATS)])


async def history(lib: Library, trial: Trial) -> float:
    app = await _written(lib, trial, trial.store)
    seconds, past = await timed(lambda: lib.history(app, trial.thread))
    states = [state for state, _ in past if "count" in state]  # LangGraph has one before the input.
    expect(states, [_after(steps) for steps in reversed(range(trial.size + 1))])
    return seconds


async def fork(lib: Library, trial: Trial) -> float:
    async def branch() -> list[Any]:
        return [await lib.fork(app, trial.thread, at) for _ in range(REPEATS)]

    app = await _written(lib, trial, trial.store)
    _, at = (await lib.history(app, trial.thread))[1]
    seconds, states = await timed(branch)
    expect(states, [_after(trial.size - 1)] * REPEATS)
    return seconds / REPEATS


async def replication(lib: Library, trial: Trial) -> float:
    async with trial.graphs.open_store(str(trial.folder / "source.db")) as source:
        await _written(lib, trial, source)
        seconds, _ = await timed(lambda: lib.replicate(source, trial.store))
    expect(await lib.get_state(_logger(lib, trial, trial.store), trial.thread), _after(trial.size))
    return seconds


def _rows(store: Any, where: str) -> list[Any]:
    def row(name: str, title: str, *details: Any, **options: Any) -> list[Any]:
        return table.row(f"{name}-{store}", title, *details, store=store, **options)

    table, whole = Table(f"Threads in {where}"), partial(row, whole=True)
    return [
        *row("resume", "an interrupt and its resume, of {size}", interrupts, 10),
        *whole("get-state", "a cold `get_state` after {size} steps", cold_state, 20),
        *row("history", "a checkpoint of {size}, `history`", history, 20),
        *whole("fork", "a fork after {size} steps", fork, 20),
        *row("replicate", "a step of {size}, replicated from SQLite", replication, 20),
    ]


ROWS = [*_rows("sqlite", "SQLite"), *_rows("postgres", "PostgreSQL")]
