"""Finds threads, and shows each as the protocol has it."""

from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, Literal

from msgspec import Struct, json
from starlette.requests import Request

from stepstream import Store
from stepstream.checkpoint import Transaction, find_rows, sorted_rows
from stepstream.errors import ResumeError
from stepstream.extend import ThreadRow, plain_json
from stepstream.langgraph.protocol.access import Filter
from stepstream.langgraph.protocol.graphs import OpenThread
from stepstream.langgraph.protocol.labels import GRAPH_KEYS, shown_metadata
from stepstream.langgraph.protocol.requests import LATEST, ThreadSearch, ThreadStatus, not_served
from stepstream.langgraph.protocol.service import Service
from stepstream.langgraph.protocol.shapes import check_filter, contains, failure_of, moment
from stepstream.runs import GRAPH, TEMPORARY, NotFoundError, matches, with_unfinished_runs

_PAGE = 128
_COLUMNS: dict[str, Literal["created", "updated", "thread"]] = {
    "created_at": "created",
    "updated_at": "updated",
    "state_updated_at": "updated",
    "thread_id": "thread",
}


class Found(Struct, frozen=True):
    """A thread's row, and whether it has a run that is under way or waits for its turn."""

    row: ThreadRow
    is_busy: bool

    @property
    def status(self) -> ThreadStatus:
        if self.is_busy:
            return "busy"
        if self.row.reason == "error":
            return "error"
        return "interrupted" if self.row.status in ("waiting", "paused") else "idle"

    def shown(self) -> dict[str, Any]:
        """The thread without what only its state can tell."""
        row = self.row
        return {
            "thread_id": row.thread,
            "created_at": moment(row.created),
            "updated_at": moment(row.updated),
            "state_updated_at": moment(row.updated),
            "metadata": shown_metadata(json.decode(row.metadata)),
            "status": self.status,
            "config": {},
            "context": {},
            "values": None,
            "interrupts": {},
            "error": None,
        }


async def whole_thread(
    service: Service, request: Request, thread: OpenThread, is_busy: bool | None = None
) -> dict[str, Any]:
    """A thread with its values, its open interrupts by task, and its last failure."""
    stored, graph = thread.stored, service.graph_of(request, thread)
    if is_busy is None:
        has_runs = partial(with_unfinished_runs, threads=[thread.id])
        is_busy = stored.info.running or bool(await thread.store.read(has_runs))
    shown = Found(stored.row, is_busy).shown()
    if stored.failure is not None:
        shown["error"] = failure_of(stored.failure, service.api.inspect)
        shown["status"] = "busy" if is_busy else "error"  # a copy's row does not say so
    if graph is not None and stored.info.status != "new":
        with suppress(ResumeError):  # a state that no longer fits must not spoil a whole list
            state = await graph.state(thread, LATEST)
            shown["values"] = state.values
            shown["interrupts"] = {t.id: t.interrupts for t in state.tasks if t.interrupts}
    return shown


async def find_threads(
    service: Service, request: Request, where: Filter, search: ThreadSearch
) -> AsyncIterator[Found]:
    """Every thread that passes the policy's filter and the search's tests, in its order."""
    if search.sort_by == "status":
        raise not_served("sorting threads by `status`")
    check_filter("metadata", search.metadata)
    check_filter("values", search.values)
    store, metadata = service.api.runs.store, plain_json(search.metadata or {})
    for key in GRAPH_KEYS:
        graph = service.find_graph(metadata.get(key))
        if graph is not None:
            del metadata[key]
            metadata[GRAPH] = graph.name
    # The database narrows the search by the texts that a thread's metadata must have.
    texts = {key: value for key, value in {**metadata, **where}.items() if isinstance(value, str)}
    after: ThreadRow | None = None
    while page := await store.read(partial(_read_page, store, search, texts, after)):
        for found in _passing(page, where, metadata, search.status):
            if not search.values or await _has_values(
                service, request, where, found, search.values
            ):
                yield found
        if search.ids or len(page) < _PAGE:
            return
        after = page[-1].row


def _read_page(
    store: Store,
    search: ThreadSearch,
    texts: dict[str, str],
    after: ThreadRow | None,
    sql: Transaction,
) -> list[Found]:
    column, is_descending = _COLUMNS[search.sort_by or "created_at"], search.sort_order != "asc"
    if search.ids:
        rows = list(find_rows(sql, set(search.ids)).values())
        rows.sort(key=lambda row: getattr(row, column), reverse=is_descending)
    else:
        rows = sorted_rows(sql, texts, column, is_descending, after, _PAGE)
    busy = with_unfinished_runs(sql, [row.thread for row in rows])
    return [Found(row, row.thread in busy or store.is_running(sql, row)) for row in rows]


def _passing(
    page: list[Found], where: Filter, wanted: dict[str, Any], status: ThreadStatus | None
) -> Iterator[Found]:
    for found in page:
        if status in (None, found.status) and not found.row.thread.startswith(TEMPORARY):
            metadata = json.decode(found.row.metadata)
            if matches(where, metadata) and contains(metadata, wanted):
                yield found


async def _has_values(
    service: Service, request: Request, where: Filter, found: Found, wanted: Any
) -> bool:
    try:
        thread = await service.open(where, found.row.thread)
    except NotFoundError:  # deleted since it was listed
        return False
    values = (await whole_thread(service, request, thread, found.is_busy))["values"]
    return contains(json.decode(json.encode(values)), plain_json(wanted))
