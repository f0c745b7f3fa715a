"""Calls an app's `langgraph_sdk.Auth`. Whatever goes wrong in one of its functions is a refusal.

`Auth` has no public way to read its handlers, so three of its private attributes are read, once, at
the start. If a release has renamed them, the server does not start.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import MemberDescriptorType
from typing import Any
from uuid import UUID

from anyio import to_thread
from langgraph_sdk import Auth
from starlette.authentication import AuthCredentials
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import BaseRoute, Match

from stepstream.errors import GraphError
from stepstream.langgraph.hosted import User
from stepstream.langgraph.protocol.access import AUTH_USER, Filter, Resource
from stepstream.langgraph.to_json import as_json
from stepstream.runs import GRAPH

_ANY = "*"
_RESOURCES = ("threads", "assistants", "crons", "store", _ANY)
_IDS = ("thread_id", "run_id", "assistant_id", "cron_id")
_ARGUMENTS: Mapping[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "query_params": lambda request: dict(request.query_params),
    "headers": lambda request: dict(request.headers.raw),
    "authorization": lambda request: request.headers.get("authorization"),
}
_PATH_PARAMS = "path_params"


class AppAuth:
    """An app's `Auth`, as the server's `auth=` function and as the protocol's `Policy`.

    Raises `GraphError` if `auth` has something that could not be honoured.
    """

    def __init__(self, auth: object) -> None:
        if not isinstance(auth, Auth):
            raise GraphError(f"This must be a langgraph_sdk.Auth, not a {type(auth).__name__}.")
        if auth._authenticate_handler is None:
            raise GraphError("It has no @auth.authenticate function, so nobody could be let in.")
        self._authenticate: Callable[..., Any] = auth._authenticate_handler
        self._wanted = _arguments_of(self._authenticate)
        listed = {(_ANY, _ANY): auth._global_handlers, **auth._handlers}
        self._handlers = {key: handlers[-1] for key, handlers in listed.items() if handlers}
        for resource, _ in self._handlers:
            if resource not in _RESOURCES:
                raise GraphError(
                    f"Its handler for {resource!r} would never be called. The resources are "
                    "threads, which covers their runs, assistants, crons and store."
                )
        self.routes: Sequence[BaseRoute] = ()
        """The routes in which to find a request's `path_params`."""

    async def identify(self, request: Request) -> str:
        """Authenticate a request, unless that has been done, and give its user's identity."""
        scope = request.scope
        if AUTH_USER not in scope:
            user = _user_from(await self._call_authenticate(request))
            if not user.is_authenticated:
                raise HTTPException(401, "The request has no valid credentials.")
            scope[AUTH_USER] = scope["user"] = user
            scope["auth"] = AuthCredentials(user.permissions)
        identity: str = scope[AUTH_USER].identity
        return identity

    async def _call_authenticate(self, request: Request) -> Any:
        given = {
            name: self._path_params(request) if name == _PATH_PARAMS else _ARGUMENTS[name](request)
            for name in self._wanted
        }

        def call() -> list[Any]:
            return [self._authenticate(**given)]  # in a list, as trio refuses a bare coroutine

        is_async = inspect.iscoroutinefunction(self._authenticate)
        with _as_refusals(401):
            [found] = call() if is_async else await to_thread.run_sync(call)
            return await found if inspect.isawaitable(found) else found

    def _path_params(self, request: Request) -> dict[str, str]:
        """Under LangGraph's names. The request has yet to be routed."""
        for route in self.routes:
            match, found = route.matches(request.scope)
            if match is Match.FULL:
                named = found.get(_PATH_PARAMS, {}).items()
                return {f"{n}_id" if f"{n}_id" in _IDS else n: value for n, value in named}
        return {}

    async def authorize(
        self, request: Request, resource: Resource, action: str, value: dict[str, Any]
    ) -> Filter:
        """Ask the most specific handler, as `Policy.authorize` describes. With none, allow."""
        keys = ((resource, action), (resource, _ANY), (_ANY, action), (_ANY, _ANY))
        handler = next((self._handlers[key] for key in keys if key in self._handlers), None)
        if handler is None:
            return {}
        user, asked = request.scope[AUTH_USER], dict(value)
        ids = {name: _as_uuid(value[name]) for name in _IDS if value.get(name)}
        value |= ids
        context: Any = Auth.types.AuthContext
        with _as_refusals(403):
            answer = await handler(
                ctx=context(user.permissions, user, resource, action), value=value
            )
        for name in ids:
            if str(value.get(name)) != str(ids[name]):
                raise GraphError(f"The handler {handler.__name__} may not change `{name}`.")
            value[name] = asked[name]
        if "metadata" in value:
            value["metadata"] = as_json(value["metadata"] or {})
        return _filter_from(answer, resource)


def _arguments_of(authenticate: Callable[..., Any]) -> list[str]:
    known, wanted = [*_ARGUMENTS, _PATH_PARAMS], []
    for name, parameter in inspect.signature(authenticate).parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            return known
        if name in known:
            wanted.append(name)
        elif parameter.default is parameter.empty:
            raise GraphError(
                f"Its authenticate function takes `{name}`, but can be given only these: "
                f"{', '.join(known)}."
            )
    return wanted


@contextmanager
def _as_refusals(status: int) -> Iterator[None]:
    """LangGraph's own exception keeps its status, and a failed `assert` gets this one."""
    try:
        yield
    except Auth.exceptions.HTTPException as error:
        raise HTTPException(error.status_code, error.detail, error.headers) from None
    except AssertionError as error:
        raise HTTPException(status, str(error) or None) from None


def _user_from(found: Any) -> User:
    """The user that `authenticate` has given as an identity, a mapping or an object."""
    if not found:
        raise HTTPException(401, "The request has no valid credentials.")
    if isinstance(found, str):
        return User({"identity": found})
    fields = dict(found) if isinstance(found, Mapping) else _attributes_of(found)
    identity = fields.get("identity")
    if isinstance(identity, bool) or not isinstance(identity, str | int | UUID) or identity == "":
        raise TypeError("authenticate must give an identity as text, or a user who has one.")
    permissions = fields.get("permissions") or ()
    permissions = [permissions] if isinstance(permissions, str) else list(permissions)
    return User(fields | {"identity": str(identity), "permissions": permissions})


def _attributes_of(user: object) -> dict[str, Any]:
    fields = {}
    for name in dir(user):
        declared = inspect.getattr_static(user, name, None)
        is_data = isinstance(declared, property | MemberDescriptorType) or not (
            callable(declared) or hasattr(declared, "__get__")
        )
        if is_data and not name.startswith(("_", "model_")):  # the last are pydantic's own
            with suppress(AttributeError, NotImplementedError):
                fields[name] = getattr(user, name)
    return fields


def _as_uuid(id: str) -> UUID | str:
    """Handlers expect a UUID. Another spelling of one names another thread here, and stays text."""
    with suppress(ValueError):
        if str(UUID(id)) == id:
            return UUID(id)
    return id


def _filter_from(answer: Any, resource: Resource) -> Filter:
    if answer is None or answer is True:
        return {}
    if answer is False:
        raise HTTPException(403, "This is not allowed.")
    if not isinstance(answer, Mapping):
        raise TypeError(f"A handler must give None, a bool or a dict, not {type(answer).__name__}.")
    if answer and resource == "store":
        raise HTTPException(
            403,
            "The app's handler gave a filter on metadata, which the store's items lack. It needs "
            "an @auth.on.store handler that checks or sets the namespace.",
        )
    where: dict[str, Any] = as_json(dict(answer))
    if resource == "threads" and "graph_id" in where and GRAPH not in where:
        where[GRAPH] = where.pop("graph_id")
    return where
