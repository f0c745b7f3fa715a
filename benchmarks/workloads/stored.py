"""Runs that commit every step before the next one starts."""

import random
import string
from dataclasses import replace
from typing import Any

from benchmarks import units
from benchmarks.contenders import OURS
from benchmarks.workload import Trial, Workload, expect, timed
from benchmarks.workloads.engine import loop

MESSAGE_BYTES = 500
STEPS_PER_RUN = 10
STEP_SECONDS = 0.01

Message = dict[str, str]


async def chat(trial: Trial) -> float:
    return await _converse(trial, trial.store)


async def chat_on_disk(trial: Trial) -> float:
    # Closing the store folds its write-ahead log into the database file.
    async with trial.graphs.open_store(str(trial.folder / "chat.db")) as store:
        await _converse(trial, store)
    return sum(path.stat().st_size for path in trial.folder.rglob("*") if path.is_file())


async def chat_encrypted(trial: Trial) -> float:
    from stepstream import open_store
    from stepstream.checkpoint import new_key

    async with open_store(trial.folder / f"{trial.thread}.db", key=new_key()) as store:
        await store.write(lambda sql: None)  # as for `chat`, the tables are made before the clock
        return await _converse(trial, store)


async def many_runs(trial: Trial) -> float:
    run = trial.graphs.slow_loop(STEPS_PER_RUN, lambda: trial.loop.sleep(STEP_SECONDS), trial.store)
    threads = [f"{trial.thread}-{number}" for number in range(trial.size)]
    seconds, counts = await timed(lambda: trial.loop.map(run, threads))
    expect(counts, [STEPS_PER_RUN] * trial.size)
    return seconds


async def _converse(trial: Trial, store: Any) -> float:
    """Time a run for each turn. Only the store carries the conversation from one to the next."""
    run = trial.graphs.chat(_reply, store)
    questions = questions_of(trial.size)

    async def take_turns() -> list[Message]:
        for question in questions:
            messages = await run(trial.thread, question)
        return messages

    seconds, messages = await timed(take_turns)
    expect(messages, [each for question in questions for each in (question, _reply(question))])
    return seconds


def questions_of(count: int) -> list[Message]:
    """Random letters, so that a store gains little by compression and nothing by sharing."""
    letters = random.Random(0)
    return [
        {"role": "user", "content": "".join(letters.choices(string.ascii_letters, k=MESSAGE_BYTES))}
        for _ in range(count)
    ]


def _reply(question: Message) -> Message:
    return {"role": "assistant", "content": question["content"][::-1]}


def _on_postgres(workload: Workload) -> Workload:
    return replace(
        workload,
        name=f"{workload.name}-postgres",
        title=f"{workload.name}, on PostgreSQL over loopback",
        contenders=(*OURS, "langgraph"),
        store="postgres",
    )


WITH_SQLITE = (*OURS, "langgraph", "burr")

STORED_LOOP = Workload(
    "stored-loop",
    "time per step, of {size} streamed steps on SQLite",
    loop,
    size=1_000,
    contenders=WITH_SQLITE,
    store="sqlite",
)
CHAT = Workload(
    "chat",
    f"time per run, of {{size}} on a SQLite thread, each adding two {MESSAGE_BYTES}-byte messages",
    chat,
    size=300,
    contenders=WITH_SQLITE,
    store="sqlite",
)
CHAT_ENCRYPTED = Workload(
    "chat-encrypted",
    "chat, in a store with a key",
    chat_encrypted,
    size=CHAT.size,
    contenders=OURS,
)
CHAT_ON_DISK = Workload(
    "chat-on-disk",
    "size of the SQLite files after {size} turns of chat",
    chat_on_disk,
    size=1_000,
    per=1_000,
    show=units.size,
    contenders=WITH_SQLITE,
    repeat=False,
)
MANY_RUNS = Workload(
    "many-runs",
    f"time per 250 runs, of {{size}} at once on SQLite, each of {STEPS_PER_RUN} steps that wait "
    + units.duration(STEP_SECONDS),
    many_runs,
    size=250,
    per=250,
    contenders=WITH_SQLITE,
    store="sqlite",
)

WORKLOADS = [
    STORED_LOOP,
    CHAT,
    CHAT_ENCRYPTED,
    CHAT_ON_DISK,
    MANY_RUNS,
    _on_postgres(CHAT),
    _on_postgres(MANY_RUNS),
    STORED_LOOP.tenfold(),
    CHAT.tenfold(),
    MANY_RUNS.tenfold(),
]
