"""Each way to call a graph from Python, and each stream mode."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from benchmarks.provider import words
from benchmarks.wide.rows import (
    OWN_LOOP,
    Library,
    Table,
    cycle,
    increment,
    plain_increment,
    single,
)
from benchmarks.workload import Trial, expect, timed

MODES = ["values", "updates", "custom", "messages", "checkpoints", "tasks", "debug"]
Parts = list[tuple[str, Any]]


async def invoke(lib: Library, trial: Trial, node: Any = increment) -> float:
    app = lib.build(cycle(lib, trial.size, node), trial.store)
    seconds, state = await timed(lambda: lib.invoke(app, {"count": 0}, _thread(trial)))
    expect(state, {"count": trial.size})
    return seconds


async def tiny_runs(lib: Library, trial: Trial, node: Any = increment) -> float:
    async def one_after_another() -> list[Any]:
        return [await lib.invoke(app, {"count": n}, _thread(trial, n)) for n in range(trial.size)]

    app = lib.build(single(lib, node), trial.store)
    seconds, states = await timed(one_after_another)
    expect(states, _counts(trial.size))
    return seconds


async def stream(lib: Library, trial: Trial, mode: str, node: Any = increment) -> float:
    app = lib.build(cycle(lib, trial.size, node), trial.store)
    seconds, parts = await timed(lambda: lib.stream(app, {"count": 0}, [mode], _thread(trial)))
    _check_steps(parts, [mode], trial.size)
    return seconds


async def custom(lib: Library, trial: Trial, plain: bool = False) -> float:
    items = [{"done": number, "stage": "reading"} for number in range(trial.size)]
    app = lib.build(single(lib, (lib.plain_emitter if plain else lib.emitter)(items)))
    seconds, parts = await timed(lambda: lib.stream(app, {"count": 0}, ["custom"]))
    expect([data for _, data in parts], items)
    return seconds


async def messages(lib: Library, trial: Trial) -> float:
    app = lib.build(single(lib, lib.speaker(words(trial.size))))
    seconds, parts = await timed(lambda: lib.stream(app, {"count": 0}, ["messages"]))
    expect(_spoken(lib, parts), "".join(words(trial.size)).split())
    return seconds


async def all_modes(lib: Library, trial: Trial) -> float:
    emit, speak = lib.emitter(["working"]), lib.speaker(["one ", "two"])

    async def step(state):
        await emit(state)
        await speak(state)
        return await increment(state)

    app = lib.build(cycle(lib, trial.size, step), trial.store)
    seconds, parts = await timed(lambda: lib.stream(app, {"count": 0}, MODES, trial.thread))
    _check_steps(parts, MODES, trial.size)
    expect(_spoken(lib, parts), ["one", "two"] * trial.size)
    return seconds


async def blocking_invoke(lib: Library, trial: Trial) -> float:
    app = lib.build(cycle(lib, trial.size, plain_increment, blocking=True))
    seconds, state = timed_off_loop(lambda: lib.invoke_blocking(app, {"count": 0}))
    expect(state, {"count": trial.size})
    return seconds


async def blocking_stream(lib: Library, trial: Trial) -> float:
    app = lib.build(cycle(lib, trial.size, plain_increment, blocking=True))
    seconds, parts = timed_off_loop(lambda: lib.stream_blocking(app, {"count": 0}, ["updates"]))
    _check_steps(parts, ["updates"], trial.size)
    return seconds


async def blocking_custom(lib: Library, trial: Trial) -> float:
    app = lib.build(single(lib, lib.plain_emitter(range(trial.size))))
    seconds, parts = timed_off_loop(lambda: lib.stream_blocking(app, {"count": 0}, ["custom"]))
    expect([data for _, data in parts], list(range(trial.size)))
    return seconds


async def blocking_tiny_runs(lib: Library, trial: Trial) -> float:
    app = lib.build(single(lib, plain_increment))
    seconds, states = timed_off_loop(
        lambda: [lib.invoke_blocking(app, {"count": n}) for n in range(trial.size)]
    )
    expect(states, _counts(trial.size))
    return seconds


async def blocking_stored(lib: Library, trial: Trial) -> float:
    with lib.blocking_store(str(trial.folder / "store.db")) as store:
        lib.invoke_blocking(lib.build(single(lib, plain_increment), store), {"count": 0}, "set-up")
        app = lib.build(cycle(lib, trial.size, plain_increment, blocking=True), store)
        seconds, state = timed_off_loop(lambda: lib.invoke_blocking(app, {"count": 0}, "timed"))
    expect(state, {"count": trial.size})
    return seconds


def timed_off_loop(work: Callable[[], Any]) -> tuple[float, Any]:
    """Time blocking work as a script would do it, in a thread where no event loop is running."""

    def time_it() -> tuple[float, Any]:
        start = time.perf_counter()
        result = work()
        return time.perf_counter() - start, result

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(time_it).result()


def _thread(trial: Trial, number: int = 0) -> str | None:
    return None if trial.store is None else f"{trial.thread}-{number}"


def _counts(steps: int) -> list[dict[str, int]]:
    return [{"count": count} for count in range(1, steps + 1)]


def _spoken(lib: Library, parts: Parts) -> list[str]:
    texts = (lib.text_of(data).strip() for mode, data in parts if mode == "messages")
    return [text for text in texts if text]


def _check_steps(parts: Parts, modes: list[str], steps: int) -> None:
    """The libraries agree on `values` and `updates`. Any other mode must tell of every step."""
    by_mode = defaultdict(list)
    for mode, data in parts:
        by_mode[mode].append(data)
    expect({mode for mode, seen in by_mode.items() if len(seen) >= steps}, set(modes))
    if "values" in modes:
        expect(by_mode["values"], [{"count": 0}, *_counts(steps)])
    if "updates" in modes:
        expect(by_mode["updates"], [{"step": update} for update in _counts(steps)])


_plain = partial(partial, node=plain_increment)
_call, _mode = Table("Calls").row, Table("Stream modes").row
_sync = partial(_call, contenders=OWN_LOOP)

ROWS = [
    *_call("invoke", "a step of {size}, `invoke`", invoke, 150),
    *_call("invoke-def", "a step of {size}, `invoke`, plain `def`", _plain(invoke), 100),
    *_call("invoke-sqlite", "a step of {size}, `invoke`, SQLite", invoke, 30, store="sqlite"),
    *_call(
        "invoke-postgres", "a step of {size}, `invoke`, PostgreSQL", invoke, 20, store="postgres"
    ),
    *_call(
        "stream-def", "a step of {size}, `stream`, plain `def`", _plain(stream, mode="updates"), 100
    ),
    *_call("runs", "a one-node run of {size}", tiny_runs, 50),
    *_call("runs-def", "a one-node run of {size}, plain `def`", _plain(tiny_runs), 50),
    *_call("runs-sqlite", "a one-node run of {size}, SQLite", tiny_runs, 15, store="sqlite"),
    *_sync("sync-invoke", "a step of {size}, blocking `invoke`", blocking_invoke, 150),
    *_sync("sync-stream", "a step of {size}, blocking `stream`", blocking_stream, 150),
    *_sync("sync-custom", "a custom part of {size}, blocking `stream`", blocking_custom, 1_000),
    *_sync("sync-runs", "a one-node run of {size}, blocking `invoke`", blocking_tiny_runs, 50),
    *_sync("sync-sqlite", "a step of {size}, blocking `invoke`, SQLite", blocking_stored, 30),
    *(
        workload
        for mode in ("values", "updates", "tasks", "debug")
        for workload in _mode(
            f"mode-{mode}", f"a step of {{size}}, `{mode}`", partial(stream, mode=mode), 150
        )
    ),
    *_mode(
        "mode-checkpoints",
        "a step of {size}, `checkpoints`, SQLite",
        partial(stream, mode="checkpoints"),
        30,
        store="sqlite",
    ),
    *_mode("mode-custom", "a small dict of {size}, `custom`", custom, 2_000),
    *_mode(
        "mode-custom-def",
        "a small dict of {size}, `custom`, plain `def`",
        partial(custom, plain=True),
        1_000,
    ),
    *_mode("mode-messages", "a scripted model's token of {size}, `messages`", messages, 500),
    *_mode("mode-all", "a step of {size}, all seven, SQLite", all_modes, 20, store="sqlite"),
]
