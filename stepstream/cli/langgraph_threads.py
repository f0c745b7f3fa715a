"""Shows the threads that LangGraph has written through our saver as results like our own."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any

from stepstream import Interrupt, Result, Store
from stepstream.checkpoint.langgraph_log import (
    INTERRUPT,
    CheckpointEntry,
    ThreadLog,
    leaf,
    opened_log,
    plain,
)
from stepstream.extend import Transaction, find_row

_TRIGGER = "branch:to:"
_OWN_CHANNELS = (_TRIGGER, "join:", "__")
"""How the channels begin that LangGraph keeps for itself."""


async def latest_in_langgraph(
    store: Store, thread: str, at: int | None, namespace: Sequence[str]
) -> Result[Any] | None:
    """The last of LangGraph's checkpoints up to the position `at`, if there is one."""
    before = None if at is None else at + 1
    found = [each async for each in history_in_langgraph(store, thread, before, 1, namespace)]
    return found[0] if found else None


async def history_in_langgraph(
    store: Store, thread: str, before: int | None, limit: int | None, namespace: Sequence[str]
) -> AsyncIterator[Result[Any]]:
    """LangGraph's checkpoints, newest first. Each goes by the position of its record."""
    name = "|".join(namespace)

    def list_ids(sql: Transaction) -> list[str]:
        with opened_log(sql, store.queue, thread, find_row(sql, thread)) as log:
            ids = sorted(log.checkpoints.get(name, ()), reverse=True)
            return [id for id in ids if before is None or log.positions[name, id] < before][:limit]

    def read(id: str, sql: Transaction) -> Result[Any] | None:
        with opened_log(sql, store.queue, thread, find_row(sql, thread)) as log:
            entry = log.find(name, id)
            return None if entry is None else _result_of(sql, log, entry)

    for id in await store.read(list_ids):
        if result := await store.read(partial(read, id)):
            yield result


def _result_of(sql: Transaction, log: ThreadLog, entry: CheckpointEntry) -> Result[Any]:
    def value_of(id: bytes) -> Any:
        return plain(*log.values(sql, [id]))

    values = entry.values.items()
    state = {name: value_of(id) for name, id in values if not name.startswith(_OWN_CHANNELS)}
    nodes = [name.removeprefix(_TRIGGER) for name in entry.values if name.startswith(_TRIGGER)]
    is_latest = entry is log.find(entry.namespace)  # an earlier one's questions have been answered
    writes = log.writes_after(entry) if is_latest else ()
    asked = [value_of(id) for _, channel, id in writes if channel == INTERRUPT]
    questions = [each for group in asked if isinstance(group, list) for each in group]
    interrupts = tuple(
        Interrupt(str(each.get("id")), "interrupt", each.get("value"), "")
        for each in questions
        if isinstance(each, dict)
    )
    metadata = plain(leaf(*entry.metadata))
    return Result(
        lambda: state,
        "waiting" if asked else "paused" if entry.has_next else "completed",
        metadata.get("step", 0) if isinstance(metadata, dict) else 0,
        log.row.thread,
        log.positions[entry.namespace, entry.id],
        tuple(nodes),
        interrupts,
        parent_id=log.positions.get((entry.namespace, entry.parent or "")),
    )
