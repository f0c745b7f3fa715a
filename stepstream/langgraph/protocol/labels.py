"""A thread's metadata, in both directions, and the making of empty threads.

The server keeps the name of a thread's graph under `graph`. Clients know it as `graph_id`, and its
assistant's id as `assistant_id`.
"""

import logging
from collections.abc import Mapping, Sequence
from contextvars import Context
from functools import partial
from typing import Any

import anyio
from msgspec import json
from starlette.requests import Request

from stepstream import Store
from stepstream.checkpoint import (
    Transaction,
    add_empty_thread,
    find_rows,
    merged_metadata,
    set_metadata,
)
from stepstream.concurrency import Background, current_loop
from stepstream.errors import GraphError, ThreadConflictError
from stepstream.extend import ThreadRow, find_row, plain_json
from stepstream.langgraph.protocol.access import Filter
from stepstream.langgraph.protocol.service import Service
from stepstream.langgraph.protocol.shapes import assistant_id
from stepstream.runs import GRAPH, TEMPORARY, InputError, no_thread, with_unfinished_runs

GRAPH_KEYS = ("graph_id", "assistant_id")

_POLL_SECONDS = 0.5


def shown_metadata(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A thread's metadata as clients know it."""
    shown = dict(stored)
    if isinstance(shown.get(GRAPH), str):
        graph = shown.pop(GRAPH)
        shown |= {"graph_id": graph, "assistant_id": assistant_id(graph)}
    return shown


async def allowed_metadata(
    service: Service, request: Request, action: str, metadata: Mapping[str, Any], **asked: Any
) -> tuple[Filter, dict[str, Any]]:
    """Ask the policy about a client's metadata. Gives its filter, and the metadata to store."""
    if GRAPH in metadata:
        raise InputError(f"`metadata` has {GRAPH!r}, which only the server sets.")
    value = {**asked, "metadata": dict(plain_json(metadata))}
    where = await service.policy.authorize(request, "threads", action, value)
    stored = dict(value["metadata"])
    graphs = filter(None, (service.find_graph(stored.get(key)) for key in GRAPH_KEYS))
    graph = next(graphs, None)
    return where, stored if graph is None else stored | {GRAPH: graph.name}


async def create_thread(store: Store, thread: str, metadata: Mapping[str, Any]) -> ThreadRow | None:
    """Make an empty thread. Gives its row, or None if the id is taken."""
    if thread.startswith(TEMPORARY):
        raise InputError(f"An id that begins with {TEMPORARY!r} is for a run with no thread.")
    return await store.write_batched(_create_together, (thread, _merged("{}", metadata)))


def _create_together(
    sql: Transaction, wanted: Sequence[tuple[str, str]]
) -> list[ThreadRow | Exception | None]:
    threads = {thread for thread, _ in wanted}
    # A run that was accepted for an id has made the thread its own, even before it begins.
    taken = find_rows(sql, threads).keys() | with_unfinished_runs(sql, threads)
    made: list[ThreadRow | Exception | None] = []
    for thread, metadata in wanted:
        made.append(None if thread in taken else add_empty_thread(sql, thread, metadata))
        taken.add(thread)
    return made


async def add_metadata(
    service: Service, store: Store, thread: str, metadata: Mapping[str, Any]
) -> None:
    """Merge `metadata` into a thread's, even while a run has it."""
    await store.settled(thread)
    if not await store.write(partial(_merge, store, thread, metadata, True)):
        _log_when_free(service, thread)


def _merge(
    store: Store, thread: str, metadata: Mapping[str, Any], must_exist: bool, sql: Transaction
) -> bool:
    """Returns False if a run holds the thread, so that its log has yet to get the change."""
    row = find_row(sql, thread)
    if row is None:
        if must_exist:
            raise no_thread(thread)
        return True
    graph = json.decode(row.metadata).get(GRAPH)
    if graph is not None and metadata.get(GRAPH, graph) != graph:
        raise ThreadConflictError(f"Thread {thread!r} belongs to another graph.")
    # A run that is between two processes has no claim, and ends if its thread has moved on.
    is_held = store.is_running(sql, row) or bool(with_unfinished_runs(sql, [thread], True))
    set_metadata(sql, row, _merged(row.metadata, metadata), is_held)
    return not is_held


def _merged(stored: str, metadata: Mapping[str, Any]) -> str:
    try:
        return merged_metadata(stored, metadata)
    except GraphError as error:
        raise InputError(str(error)) from None


def _log_when_free(service: Service, thread: str) -> None:
    """Have the thread's metadata written to its log, for forks and replicas, after its runs."""
    store = service.api.runs.store

    async def work() -> None:
        while not service.api.is_stopping:
            await anyio.sleep(_POLL_SECONDS)
            if await store.write(partial(_merge, store, thread, {}, False)):
                return

    def ended(error: BaseException | None) -> None:
        service.unlogged.discard(thread)
        if isinstance(error, Exception):
            log = logging.getLogger("stepstream.server")
            log.error("The metadata of thread %r is not in its log", thread, exc_info=error)

    if thread not in service.unlogged:
        service.unlogged.add(thread)
        Background(current_loop(), work, ended, Context())
