"""Lists, reads, edits, forks and deletes threads."""

from functools import partial
from typing import Any

from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from stepstream import control
from stepstream.checkpoint.sql.search import ThreadInfo
from stepstream.concurrency.offload import off_loop
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.api.result import Result
from stepstream.errors import GraphError
from stepstream.modes.json import to_json
from stepstream.runs import OWNER, InputError, NotFoundError
from stepstream.runs.errors import no_thread
from stepstream.runs.fairness import heavy_reads
from stepstream.runs.journal.follower import runs_within
from stepstream.runs.ownership import same_thread
from stepstream.runs.rows import GRAPH
from stepstream.server.http import limits
from stepstream.server.http.pages import Page
from stepstream.server.http.problems import Json
from stepstream.server.http.request_bodies import body_of, read_query
from stepstream.server.http.routing import Route
from stepstream.server.routes import models
from stepstream.server.routes.api import Api, check_writable, user_of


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
            threads = self._api.store(request).threads(where, query.limit + 1, query.after)
        except GraphError as error:
            raise InputError(str(error)) from None
        page = Page(query.limit)
        async with heavy_reads.slot(user_of(request)):
            async for info in threads:
                if not page.add(to_json(info)):
                    return page.response("threads", more=True)
        return page.response("threads", more=False)

    async def read(self, request: Request) -> Response:
        at = read_query(request, models.ThreadQuery).at
        return await self._thread(request, await self._named(request, at), at)

    async def edit(self, request: Request) -> Response:
        async with body_of(request, models.Edit) as edit:
            info = await self._named(request)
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
        page = Page(query.limit)

        def add(result: Result[Any]) -> bool:
            return page.add(to_json(self._checkpoint(graph, result)))

        async with heavy_reads.slot(user_of(request)):
            async for result in graph.history(info.thread, query.before, query.limit + 1):
                if page.is_full or not await off_loop(add, result):
                    return page.response("checkpoints", more=True)
            return page.response("checkpoints", more=False)

    async def runs(self, request: Request) -> Response:
        limit, info = read_query(request, models.RunsQuery).limit, await self._named(request)
        user = user_of(request)
        fitting = partial(runs_within, info.thread, user, limit, limits.PAGE_BYTES)
        async with heavy_reads.slot(user):
            count, more = await self._api.store(request).read(fitting)
            runs = await self._api.runs.on_thread(info.thread, user, count)
            return Json(models.RunList([self._api.shown(run) for run in runs], more))

    async def fork(self, request: Request) -> Response:
        async with body_of(request, models.Fork) as fork, heavy_reads.slot(user_of(request)):
            info = await self._named(request, fork.at)
            # Reading it first, since a copy that this server could not show should not be made.
            await self._api.graph_of(request, info).get_state(info.thread, fork.at)
            store = self._api.store(request, same_thread(info))
            copy = await store.fork(info.thread, fork.at, fork.to)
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
        about = {name: getattr(info, name) for name in ("thread", "metadata", "created", "updated")}
        async with heavy_reads.slot(user_of(request)):
            checkpoint = self._checkpoint(graph, await graph.get_state(info.thread, at))
            return await off_loop(Json, models.Thread(**asdict(checkpoint), **about))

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
