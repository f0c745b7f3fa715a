"""The routes of the two UI protocols. Their runs are like any other, and outlive the request."""

from collections.abc import AsyncIterator

from starlette.requests import Request
from starlette.responses import Response

from stepstream.errors import ThreadConflictError
from stepstream.runs import Event, RunInfo
from stepstream.server.api import GRAPH, Api, read_body, user_of
from stepstream.server.routing import Route
from stepstream.server.ui.ag_ui_request import AgUiTurn, RunAgentInput
from stepstream.server.ui.ai_sdk import AiSdkTranslator
from stepstream.server.ui.ai_sdk_request import AiSdkTurn, ChatRequest
from stepstream.server.ui.translator import UI_MODES, Translator
from stepstream.server.ui.turn import Turn

_CUT = "The stream was cut, but its run may go on. Join it again."


def routes(api: Api) -> list[Route]:
    handlers = _Handlers(api)
    return [
        api.route("/graphs/{graph}/ag-ui", POST=handlers.ag_ui),
        api.route("/graphs/{graph}/ai-sdk", POST=handlers.ai_sdk),
        api.route("/graphs/{graph}/ai-sdk/{thread}/stream", GET=handlers.rejoin),
    ]


class _Handlers:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def ag_ui(self, request: Request) -> Response:
        return await self._take(request, AgUiTurn(await read_body(request, RunAgentInput)))

    async def ai_sdk(self, request: Request) -> Response:
        return await self._take(request, AiSdkTurn(await read_body(request, ChatRequest)))

    async def rejoin(self, request: Request) -> Response:
        if not (running := await self._running(request, request.path_params["thread"])):
            return Response(status_code=204)
        run = running[0].run
        translator = AiSdkTranslator(run, replay=True, shows_errors=self._api.inspect)
        return await self._respond(request, run, translator)

    async def _take(self, request: Request, turn: Turn) -> Response:
        running = await self._running(request, turn.thread)
        run = (
            running[0]
            if running and turn.is_watching
            else await self._start(request, turn, running)
        )
        return await self._respond(request, run.run, turn.translator(run.run, self._api.inspect))

    async def _running(self, request: Request, thread: str) -> list[RunInfo]:
        """The thread's unfinished runs in turn. Refuses one of another user or another graph."""
        api, name = self._api, request.path_params["graph"]
        api.runs.graph(name)
        if (info := await api.find_thread(request, thread)) is None:
            return []
        if (own := info.metadata.get(GRAPH, name)) != name:
            raise ThreadConflictError(f"Thread {thread!r} belongs to the graph {own!r}.")
        runs = await api.runs.on_thread(thread, user_of(request))
        return [run for run in reversed(runs) if run.ended is None]

    async def _start(self, request: Request, turn: Turn, running: list[RunInfo]) -> RunInfo:
        api, name, thread = self._api, request.path_params["graph"], turn.thread
        app = api.runs.graph(name)
        opening = turn.opening(app.plan, await app.get_state(thread))
        if running and opening.input is not None:
            # Stop only closes the client's connection, so the next message ends the last reply.
            for run in reversed(running):
                await api.runs.cancel(run.run, user_of(request))
            opening = turn.opening(app.plan, await app.get_state(thread))
        await opening.prepare(app, thread)
        return await api.start(
            request,
            name,
            opening.input,
            resume=opening.resume,
            thread=thread,
            modes=UI_MODES,
            abandon=opening.input is not None,
            key=None,  # a repeat is told by its messages' ids, and has another input by then
        )

    async def _respond(self, request: Request, run: str, translator: Translator) -> Response:
        chunks = _translated(translator, await self._api.follow(request, run))
        return self._api.stream(chunks, translator.headers, translator.cut(_CUT))


async def _translated(
    translator: Translator, batches: AsyncIterator[list[Event]]
) -> AsyncIterator[bytes]:
    yield translator.frames(translator.start())
    async for batch in batches:
        yield translator.frames(event for part in batch for event in translator.feed(part.json))
    yield translator.frames(translator.end()) + translator.last_frame
