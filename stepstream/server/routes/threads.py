"""Lists, reads, edits, forks, rewinds and deletes threads."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from stepstream import Result, control, to_json
from stepstream.checkpoint import Guard, ThreadInfo, Transaction
from stepstream.concurrency import off_loop, off_loop_if
from stepstream.engine import StoredThread, describe, load_thread, stored_history
from stepstream.errors import GraphError
from stepstream.extend import ThreadRow
from stepstream.runs import (
    GRAPH,
    OWNER,
    InputError,
    NotFoundError,
    heavy_reads,
    no_thread,
    page_of_runs,
    same_thread,
)
from stepstream.server.http import limits
from stepstream.server.http.pages import Page
from stepstream.server.http.problems import JsonResponse
from stepstream.server.http.request_bodies import has_dense_body
from stepstream.server.routes import models
from stepstream.server.routes.api import Api, check_writable, check_writable_inside, user_of
from stepstream.server.routes.table import Operation, RouteTable

routes = RouteTable()


@routes.add("GET /threads", Operation("listThreads", "The threads", models.ThreadList))
async def list_threads(api: Api, request: Request, query: models.ThreadsQuery) -> Response:
    wanted = {OWNER: user_of(request), GRAPH: query.graph, "status": query.status}
    where = {key: value for key, value in wanted.items() if value is not None}
    try:
        threads = api.store(request).threads(where, query.limit + 1, query.after)
    except GraphError as error:
        raise InputError(str(error)) from None
    page = Page(query.limit)
    async with heavy_reads.slot(user_of(request)):
        async for info in threads:
            if not page.add(to_json(info)):
                return page.response("threads", more=True)
    return page.response("threads", more=False)


@routes.add(
    "GET /threads/{thread}", Operation("getThread", "A thread's state", models.Thread, (404, 409))
)
async def read_thread(api: Api, request: Request, query: models.ThreadQuery) -> Response:
    thread = request.path_params["thread"]
    return await _thread_response(api, request, thread, query.at, query.namespace)


@routes.add(
    "PATCH /threads/{thread}",
    Operation("editThread", "Write to a thread", models.Thread, (404, 409)),
)
async def edit_thread(api: Api, request: Request, body: models.Edit) -> Response:
    info = await _thread_in_path(api, request)
    graph = api.graph_of(request, info)
    if body.namespace:
        async with heavy_reads.slot(user_of(request)):
            stored = await _load(api, request, info.thread)
        check_writable_inside(graph, stored, body.namespace, body.update, api.inspect)
    else:
        check_writable(describe(graph), body.update, "update")
    if body.goto is not None and not api.inspect:  # it could skip an approval
        raise InputError("`goto` is taken only under --inspect.")
    try:
        await graph.update_state(info.thread, control.Json(body.update), body.goto, body.namespace)
    except GraphError as error:
        raise InputError(f"`goto` is wrong: {error}") from None
    if has_dense_body(request):  # the cache would keep far more memory than it counts
        api.runs.store.uncache(info.thread)
    return await _thread_response(api, request, info.thread, namespace=body.namespace)


@routes.add(
    "DELETE /threads/{thread}", Operation("deleteThread", "Delete a thread", None, (404, 409))
)
async def delete_thread(api: Api, request: Request) -> Response:
    thread = request.path_params["thread"]
    if not await api.store(request).delete(thread):
        raise no_thread(thread)
    return Response(status_code=204)


@routes.add(
    "GET /threads/{thread}/history",
    Operation("getHistory", "A thread's checkpoints", models.History, (404, 409)),
)
async def read_history(api: Api, request: Request, query: models.HistoryQuery) -> Response:
    info = await _thread_in_path(api, request, query.before)
    graph = api.graph_of(request, info)
    page = Page(query.limit)

    def add(result: Result[Any]) -> bool:
        return page.add(to_json(_checkpoint(result)))

    store = api.store(request, same_thread(info))
    wanted = (info.thread, query.before, query.limit + 1, query.namespace)
    async with heavy_reads.slot(user_of(request)):
        with _blaming_namespace():
            async for result in stored_history(store, *wanted, graph=graph, private=api.inspect):
                if page.is_full or not await off_loop(add, result):
                    return page.response("checkpoints", more=True)
        return page.response("checkpoints", more=False)


@routes.add(
    "GET /threads/{thread}/runs",
    Operation("listRuns", "A thread's latest runs", models.RunList, (404,)),
)
async def list_runs(api: Api, request: Request, query: models.RunsQuery) -> Response:
    info = await _thread_in_path(api, request)
    user = user_of(request)
    async with heavy_reads.slot(user):
        runs, cursor = await page_of_runs(
            api.runs.store,
            info.thread,
            user,
            after=query.after,
            limit=query.limit,
            max_bytes=limits.PAGE_BYTES,
        )
        shown = [api.shown(run) for run in runs]
        return JsonResponse(models.RunList(shown, more=cursor is not None, cursor=cursor))


@routes.add(
    "POST /threads/{thread}/fork",
    Operation("forkThread", "Copy a thread", models.Thread, (404, 409)),
)
async def fork_thread(api: Api, request: Request, body: models.Fork) -> Response:
    async with heavy_reads.slot(user_of(request)):
        info = await _thread_in_path(api, request, body.at)
        # Read it first, since a copy that this server could not show should not be made.
        await api.graph_of(request, info).get_state(info.thread, body.at)
        store = api.store(request, same_thread(info))
        copy = await store.fork(info.thread, body.at, body.to)
    return await _thread_response(api, request, copy)


@routes.add(
    "POST /threads/{thread}/rewind",
    Operation("rewindThread", "Take a thread back to a checkpoint", models.Thread, (404, 409)),
)
async def rewind_thread(api: Api, request: Request, body: models.Rewind) -> Response:
    async with heavy_reads.slot(user_of(request)):
        info = await _thread_in_path(api, request, body.to)
        await api.graph_of(request, info).rewind(info.thread, body.to)
    return await _thread_response(api, request, info.thread)


def _reaching(at: int | None) -> Guard:
    """Makes a 404 of a thread that ends before `at`."""

    def guard(_: Transaction, thread: str, row: ThreadRow | None) -> None:
        if row is not None and at is not None and at > row.position:
            raise NotFoundError(
                f"Thread {thread!r} has no checkpoint {at}. Its last is {row.position}."
            )

    return guard


async def _thread_in_path(api: Api, request: Request, at: int | None = None) -> ThreadInfo:
    """The thread that the URL names. It is a 404 if it is missing, or ends before `at`."""
    return await api.thread(request, request.path_params["thread"], _reaching(at))


async def _load(api: Api, request: Request, thread: str, at: int | None = None) -> StoredThread:
    stored = await load_thread(api.store(request, _reaching(at)), thread, at)
    if stored is None:
        raise no_thread(thread)
    return stored


async def _thread_response(
    api: Api, request: Request, thread: str, at: int | None = None, namespace: Sequence[str] = ()
) -> Response:
    """The thread's owner, labels and state all come from one transaction."""
    async with heavy_reads.slot(user_of(request)):
        stored = await _load(api, request, thread, at)
        info = stored.info
        with _blaming_namespace():
            result = await stored.result(api.graph_of(request, info), namespace, api.inspect)
        about = {name: getattr(info, name) for name in ("thread", "metadata", "created", "updated")}
        reply = models.Thread(**asdict(_checkpoint(result)), **about)
        return await off_loop_if(stored.may_be_large, JsonResponse, reply)


@contextmanager
def _blaming_namespace() -> Iterator[None]:
    try:
        yield
    except GraphError as error:
        raise InputError(f"`namespace` cannot be read: {error}") from None


def _checkpoint(result: Result[Any]) -> models.Checkpoint:
    names = models.Checkpoint.__struct_fields__
    return models.Checkpoint(**{name: getattr(result, name) for name in names})
