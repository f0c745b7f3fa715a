"""A route whose parameters can be any text, and whose errors become statuses."""

from collections.abc import Awaitable, Callable, Mapping
from urllib.parse import quote, unquote

from starlette import routing
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Scope

from stepstream.server.http.problems import response_to

RequestHandler = Callable[[Request], Awaitable[Response]]


class Route(routing.Route):
    """One path, with a handler for each method. A `public` one asks for no credentials."""

    def __init__(
        self, path: str, handlers: Mapping[str, RequestHandler], public: bool, inspect: bool
    ) -> None:
        async def endpoint(request: Request) -> Response:
            try:
                return await handlers[request.method.replace("HEAD", "GET")](request)
            except Exception as error:
                return response_to(error, inspect)

        super().__init__(path, endpoint, methods=list(handlers), name=path)
        self.is_public = public

    def matches(self, scope: Scope) -> tuple[routing.Match, Scope]:
        # Starlette matches the decoded path, where a thread id's "%2F" would pass for a slash.
        if b"%" not in (scope.get("raw_path") or b""):
            return super().matches(scope)
        match, found = super().matches({**scope, "path": _escaped(scope), "root_path": ""})
        for name in self.param_convertors if found else ():
            found["path_params"][name] = unquote(found["path_params"][name])
        return match, found


def _escaped(scope: Scope) -> str:
    """The path below the app's root, split where the client split it, with segments escaped."""
    left = len(scope["path"].removeprefix(scope.get("root_path", "")))
    escaped = []
    for raw in reversed(scope["raw_path"].partition(b"?")[0].split(b"/")):
        if left > 0:
            segment = unquote(raw)
            escaped.append("/" + quote(segment, safe=""))
            left -= len(segment) + 1
    return "".join(reversed(escaped))
