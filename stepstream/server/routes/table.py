"""Declares a route once, for both the router and the OpenAPI document.

    routes = RouteTable()

    @routes.add("GET /threads/{thread}", Operation("getThread", "A thread's state", Thread))
    async def read_thread(api: Api, request: Request, query: ThreadQuery) -> Response: ...

A handler that has a parameter named `query` or `body` is given that part of the request, as the
class with which the parameter is annotated. The OpenAPI document describes the same class, so the
two cannot drift apart.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from stepstream.server.http.request_bodies import body_of, read_query
from stepstream.server.http.routing import Route

EVENT_STREAM = "text/event-stream"

HandlerT = TypeVar("HandlerT", bound=Callable[..., Awaitable[Response]])


@dataclass(frozen=True)
class Operation:
    """What the OpenAPI document says of a route, beyond what its path and its handler show.

    Attributes:
        id: The operation's id, from which client generators name a method.
        summary: What the route does, in a few words.
        gives: The class of the JSON that it replies with, a media type, or None for no content.
        refusals: The error statuses that its handler can cause. Those that come from checking
            credentials, or from reading a query or a body, need not be listed.
        header: The name of a request header that it reads.
    """

    id: str
    summary: str
    gives: type | str | None
    refusals: tuple[int, ...] = ()
    header: str | None = None


@dataclass(frozen=True)
class HttpEndpoint:
    """One method on one path, with its handler and its description.

    Attributes:
        method: The HTTP method.
        path: The path, with parameters in braces. A parameter can be any text, escaped.
        handler: An async function of the `Api` and the request.
        operation: Its description, or None to leave it out of the OpenAPI document.
        is_public: Whether it is served without credentials.
        query: The class that the request's query is read into, if the handler takes one.
        body: The class that the request's JSON is read into, if the handler takes it.
    """

    method: str
    path: str
    handler: Callable[..., Awaitable[Response]]
    operation: Operation | None
    is_public: bool
    query: type[Any] | None
    body: type[Any] | None

    async def respond(self, api: object, request: Request) -> Response:
        """Read what the handler takes from `request`, and call it."""
        arguments = {} if self.query is None else {"query": read_query(request, self.query)}
        if self.body is None:
            return await self.handler(api, request, **arguments)
        async with body_of(request, self.body) as body:
            return await self.handler(api, request, body=body, **arguments)


class RouteTable:
    """The endpoints that one module declares, in the order in which they are matched."""

    def __init__(self) -> None:
        self._endpoints: list[HttpEndpoint] = []

    def __iter__(self) -> Iterator[HttpEndpoint]:
        return iter(self._endpoints)

    def add(
        self, route: str, operation: Operation | None = None, *, public: bool = False
    ) -> Callable[[HandlerT], HandlerT]:
        """A decorator that makes a function the handler of `route`, such as "GET /health"."""
        method, path = route.split()

        def register(handler: HandlerT) -> HandlerT:
            query, body = handler.__annotations__.get("query"), handler.__annotations__.get("body")
            self._endpoints.append(
                HttpEndpoint(method, path, handler, operation, public, query, body)
            )
            return handler

        return register


def bind(
    endpoints: Iterable[HttpEndpoint], api: object, inspect: bool, prefix: str = ""
) -> list[Route]:
    """The Starlette routes that serve `endpoints` below `prefix`, one for each path.

    Each handler is given `api`. `inspect` shows the text of exceptions.
    A path is public only if all of its endpoints are.
    """
    by_path: defaultdict[str, list[HttpEndpoint]] = defaultdict(list)
    for endpoint in endpoints:
        by_path[endpoint.path].append(endpoint)
    routes = []
    for path, on_path in by_path.items():
        handlers = {endpoint.method: partial(endpoint.respond, api) for endpoint in on_path}
        is_public = all(endpoint.is_public for endpoint in on_path)
        routes.append(Route(prefix + path, handlers, is_public, inspect))
    return routes
