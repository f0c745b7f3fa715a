"""Serves the page's files, and the one thing that it needs beyond the public routes."""

from importlib.resources import files
from typing import Any

from msgspec import Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from stepstream.engine.graph.plan import Plan
from stepstream.server.http.problems import Json
from stepstream.server.http.routing import Route
from stepstream.server.inspector.outline import Outline, outline_of
from stepstream.server.routes.api import Api
from stepstream.server.routes.schemas import describe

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


class Inspected(Struct, frozen=True):
    name: str
    outline: Outline
    input: dict[str, Any]
    """The JSON Schema of what a client may write, with each field's default."""


def routes(api: Api) -> list[Route]:
    """A browser sends no token when it loads a page, so the files, which hold no data, are open."""
    folder = files(__package__) / "static"
    contents = {file.name: file.read_bytes() for file in folder.iterdir()}

    async def file(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        media_type = _MEDIA_TYPES.get(name.rpartition(".")[2])
        if name not in contents or media_type is None:
            raise HTTPException(404, f"The inspector has no file {name!r}.")
        return Response(contents[name], headers=_HEADERS, media_type=media_type)

    async def without_slash(_: Request) -> Response:
        return RedirectResponse("../inspector")  # relative, as a proxy may have cut a prefix off

    async def graphs(_: Request) -> Response:
        served = api.runs.graphs.items()
        return Json({"graphs": [_inspected(name, graph.plan) for name, graph in served]})

    return [
        api.route("/inspector", GET=file, public=True),
        api.route("/inspector/", GET=without_slash, public=True),
        api.route("/inspector/static/{name}", GET=file, public=True),
        api.route("/inspector/graphs", GET=graphs),
    ]


def _inspected(name: str, plan: Plan) -> Inspected:
    schema = describe(name, plan, inspect=True).input
    defaults = plan.schema.with_defaults({})
    fields = {
        field: rules | ({"default": defaults[field]} if field in defaults else {})
        for field, rules in schema["properties"].items()
    }
    required = [field for field in fields if field not in defaults]
    return Inspected(name, outline_of(plan), schema | {"properties": fields, "required": required})
