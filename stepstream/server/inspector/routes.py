"""Serves the page's files, and the one thing that it needs beyond the public routes."""

from importlib.resources import files
from typing import Any

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepstream.engine import GraphDescription, describe
from stepstream.server.http.problems import JsonResponse
from stepstream.server.inspector.outline import Outline, outline_of
from stepstream.server.routes.api import Api
from stepstream.server.routes.table import RouteTable

# Not `mimetypes`, which on some systems calls a script plain text, and a browser then refuses it.
_MEDIA_TYPES = {
    "css": "text/css",
    "html": "text/html",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{directive} 'none'" for directive in ("base-uri", "form-action", "frame-ancestors")),
    # With these two, the browser refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}
_FILES = {file.name: file.read_bytes() for file in (files(__package__) / "static").iterdir()}

routes = RouteTable()


class InspectedGraph(Struct, frozen=True):
    """What the page needs in order to draw a graph and to offer a form for its input."""

    name: str
    outline: Outline
    input: dict[str, Any]
    """The JSON Schema of what a client may write, with each field's default."""


# A browser sends no token when it loads a page, so the files, which hold no data, are public.
@routes.add("GET /inspector", None, public=True)
@routes.add("GET /inspector/static/{name}", None, public=True)
async def read_file(api: Api, request: Request) -> Response:
    name = request.path_params.get("name", "index.html")
    media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
    if name not in _FILES or media_type is None:
        raise HTTPException(404, f"The inspector has no file {name!r}.")
    return Response(_FILES[name], headers=_HEADERS, media_type=media_type)


@routes.add("GET /inspector/", None, public=True)
async def drop_slash(api: Api, request: Request) -> Response:
    return RedirectResponse("../inspector")  # relative, as a proxy may have cut a prefix off


@routes.add("GET /inspector/graphs", None)
async def list_graphs(api: Api, request: Request) -> Response:
    served = api.runs.graphs.items()
    return JsonResponse({"graphs": [_inspected(name, describe(graph)) for name, graph in served]})


def _inspected(name: str, graph: GraphDescription) -> InspectedGraph:
    schema, keys = graph.input_schema(), graph.json_keys
    defaults = {keys[name]: value for name, value in graph.defaults().items()}
    fields = {
        field: rules | ({"default": defaults[field]} if field in defaults else {})
        for field, rules in schema["properties"].items()
    }
    required = [field for field in fields if field not in defaults]
    form = schema | {"properties": fields, "required": required}
    return InspectedGraph(name, outline_of(graph), form)
