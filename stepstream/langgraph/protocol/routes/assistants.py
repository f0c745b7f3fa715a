"""Shows each graph as one fixed assistant, with its schemas and its drawing."""

import math
import time
from importlib.metadata import version
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from stepstream.langgraph.protocol import requests
from stepstream.langgraph.protocol.graphs import ServedGraph
from stepstream.langgraph.protocol.service import Service
from stepstream.langgraph.protocol.shapes import assistant_id, contains, moment, selected
from stepstream.runs import InputError, NotFoundError, matches
from stepstream.server import JsonResponse, RouteTable

routes = RouteTable()

_LOADED = moment(time.time())
_METADATA = {"created_by": "system"}


@routes.add("GET /ok")
async def ok(service: Service, request: Request) -> Response:
    return JsonResponse({"ok": True})


@routes.add("GET /info")
async def info(service: Service, request: Request) -> Response:
    return JsonResponse({"version": version("stepstream"), "flags": {"assistants": False}})


@routes.add("POST /assistants/search")
async def search(service: Service, request: Request, body: requests.AssistantSearch) -> Response:
    found = await matching(service, request, body)
    found.sort(key=lambda each: each[body.sort_by or "name"], reverse=body.sort_order == "desc")
    start = body.offset or 0
    end = start + (10 if body.limit is None else body.limit)
    headers = {"X-Pagination-Next": str(end)} if end < len(found) else None
    return JsonResponse([selected(each, body.select) for each in found[start:end]], 200, headers)


@routes.add("POST /assistants/count")
async def count(service: Service, request: Request, body: requests.AssistantFilter) -> Response:
    return JsonResponse(len(await matching(service, request, body)))


@routes.add("GET /assistants/{assistant}")
async def read(service: Service, request: Request) -> Response:
    return JsonResponse(_assistant_of(await _graph_in_path(service, request)))


@routes.add("GET /assistants/{assistant}/schemas")
async def schemas(service: Service, request: Request) -> Response:
    graph = await _graph_in_path(service, request)
    return JsonResponse({"graph_id": graph.name, **await graph.schemas()})


@routes.add("GET /assistants/{assistant}/graph")
async def drawing(service: Service, request: Request, query: requests.DrawingQuery) -> Response:
    graph, xray = await _graph_in_path(service, request), query.xray.lower()
    if xray not in ("true", "false") and not xray.isdecimal():
        raise InputError(f"`xray` must be true, false or a depth, not {query.xray!r}.")
    depth = float(xray) if xray.isdecimal() else math.inf if xray == "true" else 0
    return JsonResponse(await graph.drawing(depth))


@routes.add("GET /assistants/{assistant}/subgraphs")
@routes.add("GET /assistants/{assistant}/subgraphs/{namespace}")
async def subgraphs(service: Service, request: Request, query: requests.SubgraphsQuery) -> Response:
    graph, wanted = await _graph_in_path(service, request), request.path_params.get("namespace")
    found = await graph.subgraph_schemas(query.recurse)
    return JsonResponse(
        {
            path: {"graph_id": graph.name, **schemas}
            for path, schemas in found.items()
            if wanted is None or f"{path}|".startswith(f"{wanted}|")
        }
    )


def _assistant_of(graph: ServedGraph) -> dict[str, Any]:
    return {
        "assistant_id": assistant_id(graph.name),
        "graph_id": graph.name,
        "name": graph.name,
        "description": graph.description,
        "config": {},
        "context": {},
        "metadata": _METADATA,
        "version": 1,
        "created_at": _LOADED,
        "updated_at": _LOADED,
    }


async def matching(
    service: Service, request: Request, wanted: requests.AssistantFilter
) -> list[dict[str, Any]]:
    value = {"graph_id": wanted.graph_id, "metadata": dict(wanted.metadata or {})}
    where = await service.policy.authorize(request, "assistants", "search", value)
    if not matches(where, _METADATA) or not contains(_METADATA, value["metadata"]):
        return []
    return [
        _assistant_of(graph)
        for name, graph in service.graphs.items()
        if value["graph_id"] in (None, name) and (wanted.name or "").lower() in name.lower()
    ]


async def _graph_in_path(service: Service, request: Request) -> ServedGraph:
    given = request.path_params["assistant"]
    graph = service.graph(request, given)
    value = {"assistant_id": assistant_id(graph.name), "metadata": {}}
    if not matches(await service.policy.authorize(request, "assistants", "read", value), _METADATA):
        raise NotFoundError(f"There is no assistant {given!r}.")
    return graph
