"""Answers the inspector's page for an app's graphs, in the shapes of the server's own API.

These take the place of that API's routes. They work through the protocol's service, so the page
sees and does only what the app's handlers allow its user.
"""

import math
from collections.abc import AsyncIterator, Sequence
from typing import Any
from uuid import uuid4

from msgspec import Raw, Struct, json
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute

from stepstream.checkpoint import Transaction
from stepstream.extend import find_row
from stepstream.langgraph.hosted import hosted_app
from stepstream.langgraph.project.inspected import checkpoint_of, form_of, outline_of, part_of
from stepstream.langgraph.protocol import Service, requests
from stepstream.langgraph.protocol.routes import assistants, runs, states, threads
from stepstream.langgraph.protocol.searching import find_threads
from stepstream.langgraph.protocol.shapes import RUN_STATUSES
from stepstream.langgraph.protocol.starting import start_run
from stepstream.runs import Event, RunRow, runs_on
from stepstream.server import JsonResponse, RouteTable, bind

PREFIX = "/stepstream"

routes = RouteTable()

_LATEST_RUNS = 20


class Page(Struct):
    limit: requests.Count = 20
    graph: str | None = None
    before: str | None = None
    after: int = -1


class Action(Struct):
    """The body of a run, an update or a fork."""

    input: dict[str, Any] | None = None
    resume: dict[str, Any] | None = None
    thread: str | None = None
    update: dict[str, Any] | None = None
    at: str | None = None


def bound_to(service: Service) -> Sequence[BaseRoute]:
    """The routes, below `PREFIX`."""
    return bind(routes, service, True, PREFIX)


@routes.add("GET /inspector/graphs")
async def list_graphs(service: Service, request: Request) -> Response:
    shown = []
    for assistant in await assistants.matching(service, request, requests.AssistantFilter()):
        graph = service.graph(request, assistant["graph_id"])
        outline = outline_of(await graph.drawing(math.inf))
        form = form_of((await graph.schemas())["input_schema"])
        shown.append({"name": graph.name, "outline": outline, "input": form})
    if not shown:
        raise HTTPException(403, "The app's handlers let you find none of its assistants.")
    return JsonResponse({"graphs": shown})


@routes.add("GET /threads")
async def list_threads(service: Service, request: Request, query: Page) -> Response:
    metadata = {} if query.graph is None else {"graph_id": query.graph}
    search = requests.ThreadSearch(metadata=metadata, limit=query.limit)
    where, shown = await threads.allowed_search(service, request, search), list[Any]()
    async for found in find_threads(service, request, where, search):
        if len(shown) >= query.limit:
            break
        about = {name: getattr(found.row, name) for name in ("thread", "status", "updated")}
        shown.append(about | {"running": found.is_busy})
    return JsonResponse({"threads": shown})


@routes.add("GET /threads/{thread}/history")
async def history(service: Service, request: Request, query: Page) -> Response:
    thread, shown, more = await service.thread(request, "read"), list[dict[str, Any]](), False
    if thread.stored.info.status != "new":
        graph = service.needed_graph_of(request, thread)
        async for state in graph.history(thread, "", query.before, query.limit):
            if state.metadata.get("source") == "input" and list(state.next) == ["__start__"]:
                if shown:  # the page knows an input by its having the number of the step before
                    shown[-1]["step"] = max(state.metadata["step"] - 1, 0)
            elif more := len(shown) >= query.limit:
                break
            else:
                shown.append(checkpoint_of(state))
    return JsonResponse({"checkpoints": shown, "more": more})


@routes.add("GET /threads/{thread}/runs")
async def list_runs(service: Service, request: Request) -> Response:
    thread = await service.thread(request, "read")

    def read(sql: Transaction) -> list[RunRow]:
        find_row(sql, thread.id)  # which the store refuses if the id is another thread's by now
        return runs_on(sql, thread.id, list(RUN_STATUSES), _LATEST_RUNS, 0)

    return JsonResponse({"runs": [row.info() for row in await thread.store.read(read)]})


@routes.add("POST /graphs/{graph}/runs")
async def start(service: Service, request: Request, body: Action) -> Response:
    thread = body.thread or str(uuid4())
    run = requests.NewRun(
        assistant_id=request.path_params["graph"],
        input=body.input,
        command=None if body.resume is None else requests.Command(resume=body.resume),
        stream_mode=["messages-tuple", "custom", "debug"],
        stream_subgraphs=True,
        multitask_strategy="reject",
        if_not_exists="create" if body.thread is None else "reject",
    )
    started = await start_run(service, request, run, thread=thread)
    return JsonResponse({"run": started.run, "thread": thread})


@routes.add("GET /runs/{run}/stream")
async def stream(service: Service, request: Request, query: Page) -> Response:
    _, row = await runs.run_in_path(service, request, "read")
    follower = await service.api.runs.follow(row.id, query.after)
    service.api.meter(request, row.id, follower, is_translated=False)
    is_hosted = hosted_app(service.api.runs, row.graph) is not None

    def frame_of(event: Event) -> bytes:
        part = part_of(event) if is_hosted else Raw(event.json)
        return b"" if part is None else b"data: %b\n\n" % json.encode(part)

    async def frames() -> AsyncIterator[bytes]:
        async for batch in follower:
            yield b"".join(map(frame_of, batch))

    return service.api.stream(request, frames(), if_cut=b": rejoin\n\n", if_whole=b": end\n\n")


@routes.add("POST /runs/{run}/cancel")
async def cancel(service: Service, request: Request) -> Response:
    await runs.cancel(service, request, requests.CancelQuery())
    return JsonResponse({})


@routes.add("PATCH /threads/{thread}")
async def update(service: Service, request: Request, body: Action) -> Response:
    return await states.update(service, request, requests.StateUpdate(values=body.update))


@routes.add("POST /threads/{thread}/fork")
async def fork(service: Service, request: Request, body: Action) -> Response:
    """Copy the thread, and branch the copy off at the step that is shown."""
    id = json.decode((await threads.copy(service, request)).body)["thread_id"]
    thread = await service.open(await service.allowed(request, "update", thread_id=id), id)
    graph = service.needed_graph_of(request, thread)
    if (await graph.state(thread, requests.LATEST)).checkpoint.checkpoint_id != body.at:
        as_node = "__copy__" if hosted_app(service.api.runs, graph.name) else None
        await graph.update(thread, requests.Place(checkpoint_id=body.at), None, as_node)
    return JsonResponse({"thread": id})
