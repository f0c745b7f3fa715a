"""Lists, reads, edits, forks and deletes threads."""

from typing import Any

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from stepstream.base import control
from stepstream.checkpoint.threads import ThreadInfo
from stepstream.engine.app import CompiledGraph
from stepstream.engine.result import Result
from stepstream.errors import GraphError
from stepstream.runs import OWNER, InputError, NotFoundError
from stepstream.runs.errors import no_thread
from stepstream.runs.ownership import same_thread
from stepstream.runs.rows import GRAPH
from stepstream.server import models
from stepstream.server.api import Api, check_writable, user_of
from stepstream.server.bodies import read_body, read_query
from stepstream.server.failures import Json
from stepstream.server.routing import Route


class ThreadRoutes:
    def __init__(self, api: Api) -> None:
        self._api = api

    def routes(self) -> list[Route]:
        route = self._api.route
        return [
            route("/threads", GET=self.search),
            route("/threads/{thread}", GET=self.read, PATCH=self.edit, DELETE=self.delete),
            route("/threads/{thread}/history", GET=self.history),
            route("/threads/{thread}/runs", GET=self.runs),
            route("/threads/{thread}/fork", POST=self.fork),
        ]

    async def search(self, request: Request) -> Response:
        query = read_query(request, models.ThreadsQuery)
        wanted = {OWNER: user_of(request), GRAPH: query.graph, "status": query.status}
        where = {key: value for key, value in wanted.items() if value is not None}
        try:
            threads = self._api.store(request).threads(where, query.limit, query.after)
        except GraphError as error:
            raise InputError(str(error)) from None
        return Json(models.ThreadList(await threads))

    async def read(self, request: Request) -> Response:
        at = read_query(request, models.ThreadQuery).at
        return await self._thread(request, await self._named(request, at), at)

    async def edit(self, request: Request) -> Response:
        edit, info = await read_body(request, models.Edit), await self._named(request)
        graph = self._api.graph_of(request, info)
        check_writable(graph.plan, edit.update, "update")
        if edit.goto is not None and not self._api.inspect:  # it could skip an approval
            raise InputError("`goto` is taken only under --inspect.")
        try:
            await graph.update_state(info.thread, control.Json(edit.update), edit.goto)
        except GraphError as error:
            raise InputError(f"`goto` is wrong: {error}") from None
        return await self._thread(request, await self._named(request))

    async def delete(self, request: Request) -> Response:
        thread = request.path_params["thread"]
        if not await self._api.store(request).delete(thread):
            raise no_thread(thread)
        return Response(status_code=204)

    async def history(self, request: Request) -> Response:
        query = read_query(request, models.HistoryQuery)
        info = await self._named(request, query.before)
        graph = self._api.graph_of(request, info)
        results = await graph.history(info.thread, query.before, query.limit)
        return Json(models.History([self._checkpoint(graph, result) for result in results]))

    async def runs(self, request: Request) -> Response:
        limit, info = read_query(request, models.RunsQuery).limit, await self._named(request)
        runs = await self._api.runs.on_thread(info.thread, user_of(request), limit)
        return Json(models.RunList([self._api.shown(run) for run in runs]))

    async def fork(self, request: Request) -> Response:
        fork = await read_body(request, models.Fork)
        info = await self._named(request, fork.at)
        # Reading it first, since a copy that this server could not show should not be made.
        await self._api.graph_of(request, info).get_state(info.thread, fork.at)
        copy = await self._api.store(request, same_thread(info)).fork(info.thread, fork.at, fork.to)
        return await self._thread(request, await self._api.thread(request, copy))

    async def _named(self, request: Request, at: int | None = None) -> ThreadInfo:
        info = await self._api.thread(request, request.path_params["thread"])
        if at is not None and at > info.checkpoint_id:
            raise NotFoundError(
                f"Thread {info.thread!r} has no checkpoint {at}. Its last is {info.checkpoint_id}."
            )
        return info

    async def _thread(self, request: Request, info: ThreadInfo, at: int | None = None) -> Response:
        graph = self._api.graph_of(request, info)
        checkpoint = self._checkpoint(graph, await graph.get_state(info.thread, at))
        about = {name: getattr(info, name) for name in ("thread", "metadata", "created", "updated")}
        return Json(models.Thread(**asdict(checkpoint), **about))

    def _checkpoint(self, graph: CompiledGraph[Any], result: Result[Any]) -> models.Checkpoint:
        return models.Checkpoint(
            checkpoint_id=result.checkpoint_id,
            step=result.step,
            status=result.status,
            reason=result.reason,
            next=result.next,
            interrupts=result.interrupts,
            state=self._api.state(graph, result.state),
        )
