"""The routes of the two UI protocols. Their runs are like any other, and outlive the request."""

from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stepstream import CompiledGraph
from stepstream.concurrency import off_loop, off_loop_if
from stepstream.engine import describe
from stepstream.errors import ThreadConflictError
from stepstream.runs import GRAPH, Event, RunInfo, heavy_reads, same_thread
from stepstream.server.http.request_bodies import has_large_body
from stepstream.server.routes.api import Api, user_of
from stepstream.server.routes.table import EVENT_STREAM, Operation, RouteTable
from stepstream.server.ui.ag_ui.request import AgUiTurn, RunAgentInput
from stepstream.server.ui.ai_sdk.events import AiSdkTranslator
from stepstream.server.ui.ai_sdk.request import AiSdkTurn, ChatRequest
from stepstream.server.ui.translator import UI_MODES, Translator
from stepstream.server.ui.turn import RunStart, Turn

_HEAVY_BYTES = 256 * 1024
_CUT = "The stream was cut, but its run may go on. Join it again."

routes = RouteTable()


@routes.add(
    "POST /graphs/{graph}/ag-ui",
    Operation("agUi", "Run for an AG-UI client", EVENT_STREAM, (404, 409)),
)
async def run_for_ag_ui(api: Api, request: Request, body: RunAgentInput) -> Response:
    turn = await off_loop_if(has_large_body(request), AgUiTurn, body, api.clients)
    return await _answer_turn(api, request, turn)


@routes.add(
    "POST /graphs/{graph}/ai-sdk",
    Operation("aiSdk", "Run for an AI SDK client", EVENT_STREAM, (404, 409)),
)
async def run_for_ai_sdk(api: Api, request: Request, body: ChatRequest) -> Response:
    turn = await off_loop_if(has_large_body(request), AiSdkTurn, body, api.clients)
    return await _answer_turn(api, request, turn)


@routes.add(
    "GET /graphs/{graph}/ai-sdk/{thread}/stream",
    Operation(
        "rejoinAiSdk", "Replay a running turn for an AI SDK client", EVENT_STREAM, (404, 409)
    ),
)
async def rejoin_ai_sdk(api: Api, request: Request) -> Response:
    thread = request.path_params["thread"]
    app = await _graph_on(api, request, thread)
    running = [] if app is None else await _running(api, request, thread)
    if not running:
        return Response(status_code=204)
    run = running[0].run
    translator = AiSdkTranslator(run, replay=True, shows_errors=api.inspect)
    return await _respond(api, request, run, translator)


async def _answer_turn(api: Api, request: Request, turn: Turn) -> Response:
    run = (await _run_for(api, request, turn)).run
    translator = await off_loop_if(has_large_body(request), turn.translator, run, api.inspect)
    return await _respond(api, request, run, translator)


async def _run_for(api: Api, request: Request, turn: Turn) -> RunInfo:
    """Start the run that `turn` asks for, or find the one that it wants to watch."""
    app = await _graph_on(api, request, turn.thread)
    if app is None:
        graph = describe(api.runs.graph(request.path_params["graph"]))
        return await _start(api, request, turn, await turn.run_start(graph, None))
    running = await _running(api, request, turn.thread)
    if running and turn.is_watching:
        return running[0]
    start = await _run_start(request, turn, app)
    if running and start.input is not None:
        # Stop only closes the client's connection, so its next message ends the last reply.
        for earlier in reversed(running):
            await api.runs.cancel(earlier.run, user_of(request))
        start = await _run_start(request, turn, app)
    await start.prepare(app, turn.thread)
    return await _start(api, request, turn, start)


async def _graph_on(api: Api, request: Request, thread: str) -> CompiledGraph[Any] | None:
    """The graph through which to read and edit `thread`, or None if that is yet to be made.

    Refuses a thread of another user or another graph.
    """
    name = request.path_params["graph"]
    api.runs.graph(name)
    info = await api.store(request).info(thread)
    if info is None:
        return None
    own = info.metadata.get(GRAPH, name)
    if own != name:
        raise ThreadConflictError(f"Thread {thread!r} belongs to the graph {own!r}.")
    return api.graph(request, name, same_thread(info))


async def _running(api: Api, request: Request, thread: str) -> list[RunInfo]:
    """The thread's unfinished runs, in the order of their turns."""
    runs = await api.runs.on_thread(thread, user_of(request))
    return [run for run in reversed(runs) if run.ended is None]


async def _start(api: Api, request: Request, turn: Turn, start: RunStart) -> RunInfo:
    return await api.start(
        request,
        request.path_params["graph"],
        start.input,
        resume=start.resume,
        thread=turn.thread,
        client=turn.client,
        modes=UI_MODES,
        abandon=start.input is not None,
        key=None,  # a repeat is told by its messages' ids, and has another input by then
    )


async def _respond(api: Api, request: Request, run: str, translator: Translator) -> Response:
    batches = await api.follow(request, run, is_translated=True)
    chunks = _translated(translator, batches, user_of(request))
    return api.stream(request, chunks, translator.headers, translator.cut(_CUT))


async def _run_start(request: Request, turn: Turn, app: CompiledGraph[Any]) -> RunStart:
    async with heavy_reads.slot(user_of(request)):
        return await turn.run_start(describe(app), await app.get_state(turn.thread))


async def _translated(
    translator: Translator, batches: AsyncIterator[list[Event]], user: str | None
) -> AsyncIterator[bytes]:
    def translate(batch: list[Event]) -> bytes:
        return translator.frames(event for part in batch for event in translator.feed(part.json))

    yield translator.frames(translator.start())
    async for batch in batches:
        if sum([len(part.json) for part in batch]) <= _HEAVY_BYTES:
            yield translate(batch)
        else:
            yield await _in_slot(user, partial(translate, batch))
        del batch  # it may be large, and the next one long in coming
    yield translator.frames(translator.end()) + translator.last_frame


async def _in_slot(user: str | None, work: Callable[[], bytes]) -> bytes:
    async with heavy_reads.slot(user):
        return await off_loop(work)
