"""The ASGI app for a `langgraph.json`: the protocol, beside the app's own routes and middleware.

A request passes CORS, the mount prefix, and then the middleware of the app's `http.app`, if it has
one. Below that it goes to the app's own route if one fits, and otherwise to our server.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import asdict
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.routing import BaseRoute, Match
from starlette.types import ASGIApp, Receive, Scope, Send

from stepstream.langgraph.project.config import Cors, Http
from stepstream.langgraph.project.inspector import PREFIX
from stepstream.server import EXPOSED_HEADERS, WRITE_NOW, Access, App, response_to

_OPEN_TO_ALL = ("/ok", "/info")


class Guards(NamedTuple):
    """Who may call our routes, and who the app's own. None lets everybody."""

    ours: Access
    custom: Access | None


class Site:
    """The server for a LangGraph app. `Project.create_app` makes it.

    Attributes:
        runs: The server's `Runs`.
        prefix: The path below which all its routes are.
        inspector_path: Where the inspector's page is, if that is served.

    Args:
        server: Our server, with the protocol at its root.
        custom: The app's own Starlette or FastAPI app, if it has one.
        http: The file's `http`.
        guards: Who may call what.
        origins: More origins to allow than those of `http.cors`.
    """

    def __init__(
        self,
        server: App,
        custom: Starlette | None,
        http: Http,
        guards: Guards,
        origins: Sequence[str],
    ) -> None:
        self.runs, self.prefix = server.runs, http.mount_prefix.rstrip("/")
        self.inspector_path = f"{self.prefix}{PREFIX}/inspector/"
        self._server, self._custom, self._guards = server, custom, guards
        self._state: Mapping[str, Any] | None = None
        routes: list[Any] = [*server.routes, *server.langgraph.router.routes]
        routes = [route for route in routes if hasattr(route, "path")]
        self._first_names = {route.path.split("/")[1] for route in routes}
        self._open = [route for route in routes if route.path in _OPEN_TO_ALL]
        self._public = self._open + [route for route in routes if route.is_public]
        self._has_middleware = bool(custom and custom.user_middleware)
        self._below_prefix: ASGIApp = self._to_server
        if custom is not None:
            custom.user_middleware.append(Middleware(self._dispatcher))
            is_first = http.middleware_order == "auth_first"
            self._below_prefix = partial(self._if_admitted, custom) if is_first else custom
        self._app = _with_cors(self._enter, http.cors, origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._app(scope, receive, send)
        elif scope["type"] == "lifespan":
            await Starlette(lifespan=self.lifespan)(scope, receive, send)
        else:
            await send({"type": "websocket.close"})

    @asynccontextmanager
    async def lifespan(self, _: object = None) -> AsyncIterator[None]:
        """Enter the app's own lifespan, whose resources its runs may need, and inside it ours.

        Args:
            _: The outer app, which Starlette passes. It is not used.
        """
        async with AsyncExitStack() as stack:
            if self._custom is not None:
                own = self._custom.router.lifespan_context(self._custom)
                self._state = await stack.enter_async_context(own)
            await stack.enter_async_context(self._server.lifespan())
            yield

    async def stop(self) -> None:
        """As `App.stop`."""
        await self._server.stop()

    async def _enter(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.prefix:
            if not f"{_path_of(scope)}/".startswith(f"{self.prefix}/"):
                missing = HTTPException(404, f"The routes are below {self.prefix}.")
                return await response_to(missing, False)(scope, receive, send)
            scope["root_path"] = scope.get("root_path", "") + self.prefix
        if self._state:
            scope["state"] = {**scope.get("state", {}), **self._state}
        if self._has_middleware:  # which must see every byte of a stream
            scope.pop(WRITE_NOW, None)
        return await self._below_prefix(scope, receive, send)

    def _dispatcher(self, app: ASGIApp) -> ASGIApp:
        """The innermost middleware of the app's own, whose routes are `app`."""

        async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
            if self._is_ours(scope):
                await self._to_server(scope, receive, send)
            else:
                await self._if_admitted(app, scope, receive, send)

        return dispatch

    def _is_ours(self, scope: Scope) -> bool:
        if _path_of(scope).lstrip("/").partition("/")[0] not in self._first_names:
            return False
        return self._custom is None or not _fits(self._custom.routes, scope)

    async def _to_server(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].endswith(_OPEN_TO_ALL) and _fits(self._open, scope):
            await self._if_admitted(self._server.langgraph, scope, receive, send)
        else:
            await self._server(scope, receive, send)  # which admits requests for itself

    async def _if_admitted(self, app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
        is_ours = self._is_ours(scope)
        guard = self._guards.ours if is_ours else self._guards.custom
        try:
            if guard is not None:
                await guard.admit(Request(scope), is_ours and _fits(self._public, scope))
        except Exception as error:
            app = response_to(error, False)
        await app(scope, receive, send)


def _path_of(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def _fits(routes: Sequence[BaseRoute], scope: Scope) -> bool:
    return any(route.matches(scope)[0] is Match.FULL for route in routes)


def _with_cors(app: ASGIApp, cors: Cors | None, origins: Sequence[str]) -> ASGIApp:
    if cors is None and not origins:
        return app
    options = asdict(cors or Cors(allow_credentials="*" not in origins))
    options["allow_origins"] = [each.rstrip("/") for each in (*options["allow_origins"], *origins)]
    options["expose_headers"] = [*options["expose_headers"], *EXPOSED_HEADERS]
    return CORSMiddleware(app, **options)
