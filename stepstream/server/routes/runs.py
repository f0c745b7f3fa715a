"""Starts, streams, reads and cancels runs."""

from collections.abc import AsyncIterator
from contextlib import suppress
from urllib.parse import quote

import msgspec
from msgspec.structs import asdict
from starlette.requests import Request
from starlette.responses import Response

from stepstream.concurrency.offload import off_loop
from stepstream.errors import ResumeError
from stepstream.runs import Event, InputError, RunInfo
from stepstream.runs.fairness import heavy_reads
from stepstream.runs.ownership import run_exists
from stepstream.server.http.event_stream import frames_of
from stepstream.server.http.problems import Json
from stepstream.server.http.request_bodies import body_of, read_query
from stepstream.server.http.routing import Route
from stepstream.server.routes.api import Api, user_of
from stepstream.server.routes.models import NewRun, Run, Seq, Started, StreamQuery

# Comments, so that every event is a part. EventSource sees neither, and needs neither: it comes
# back after any end, and stops at the 204 that it gets once it has had the whole run.
END = b": end\n\n"
REJOIN = b": rejoin\n\n"

ID_HEADERS = ("Stepstream-Run", "Stepstream-Thread")


class RunRoutes:
    def __init__(self, api: Api) -> None:
        self._api = api

    def routes(self) -> list[Route]:
        route = self._api.route
        return [
            route("/graphs/{graph}/runs", POST=self.start),
            route("/runs/{run}/stream", GET=self.stream),
            route("/runs/{run}", GET=self.read),
            route("/runs/{run}/cancel", POST=self.cancel),
        ]

    async def start(self, request: Request) -> Response:
        async with body_of(request, NewRun) as body:
            body.modes = [body.modes] if isinstance(body.modes, str) else body.modes
            options = asdict(body)
            del options["stream"]
            try:
                run = await self._api.start(request, request.path_params["graph"], **options)
            except ResumeError as error:
                raise await self._explained(request, error, body) from None
        if not body.stream:
            return Json(Started(run.run, run.thread))
        batches = await self._api.follow(request, run.run)
        ids = dict(zip(ID_HEADERS, (run.run, quote(run.thread, safe="")), strict=True))
        return self._api.stream(request, _chunks(b"", batches), ids, if_cut=REJOIN)

    async def _explained(self, request: Request, error: ResumeError, body: NewRun) -> Exception:
        """A refusal by a waiting thread, in a client's terms. A wrong answer is a wrong body."""
        if body.thread is None:
            return error
        graph = self._api.graph(request, request.path_params["graph"])
        result = await graph.get_state(body.thread)
        asked = {interrupt.id for interrupt in result.interrupts}
        if body.resume is not None and body.resume.keys() <= asked:
            return InputError(f"`resume` is wrong: {error}")
        if body.input is not None and asked and not body.abandon:
            return ResumeError(
                f"Thread {body.thread!r} is waiting for an answer. Send `resume`, "
                "or add `abandon: true` to drop the question."
            )
        return error

    async def stream(self, request: Request) -> Response:
        api, run, after = self._api, request.path_params["run"], _last_seen(request)
        batches = await api.follow(request, run, after)
        has_ended = not api.runs.is_here(run) and (await api.run(request, run)).ended is not None
        first = frames_of(await anext(batches, [])) if has_ended else b""
        if has_ended and not first:
            return Response(status_code=204)
        return api.stream(request, _chunks(first, batches), if_cut=REJOIN)

    async def read(self, request: Request) -> Response:
        run = await self._api.run(request, request.path_params["run"])
        return await self._with_state(request, run)

    async def cancel(self, request: Request) -> Response:
        run = await self._api.runs.cancel(request.path_params["run"], user_of(request))
        return await self._with_state(request, self._api.shown(run))

    async def _with_state(self, request: Request, run: RunInfo) -> Response:
        if run.graph not in self._api.runs.graphs or run.ended is None or not run.checkpoint_id:
            return Json(Run(**asdict(run)))
        graph, state = self._api.graph(request, run.graph, run_exists(run.run, run.created)), None
        async with heavy_reads.slot(user_of(request)):
            with suppress(ResumeError):  # pruned since, or not a state of today's code
                result = await graph.get_state(run.thread, at=run.checkpoint_id)
                state = self._api.state(graph, result.state)
            return await off_loop(Json, Run(**asdict(run), state=state))


def _last_seen(request: Request) -> int:
    """The header wins, since EventSource comes back to the same URL with a newer id."""
    after = read_query(request, StreamQuery).after
    given = request.headers.get("last-event-id")
    try:
        return int(msgspec.convert(given, Seq, strict=False)) if given else after
    except msgspec.ValidationError:
        raise InputError("`Last-Event-ID` must be the id of an event, such as 12.") from None


async def _chunks(first: bytes, rest: AsyncIterator[list[Event]]) -> AsyncIterator[bytes]:
    """No name here holds a batch or its frames, which would double what a slow client keeps."""
    yield first
    del first
    with suppress(StopAsyncIteration):
        while True:
            yield frames_of(await anext(rest))
    yield END
