"""Decides who may make a request, and who is making it."""

import re
from collections.abc import Awaitable, Callable
from functools import lru_cache
from hashlib import sha256
from hmac import compare_digest
from inspect import isawaitable, iscoroutinefunction
from ipaddress import ip_address
from urllib.parse import urlsplit

from anyio import to_thread
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stepstream.errors import GraphError

Auth = Callable[[Request], str | Awaitable[str | None] | None]

_FROM_PROXIES = frozenset({"forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"})
_CANCEL_IN_LANGGRAPH = re.compile(r"/threads/[^/]+/runs/[0-9a-f]{24,32}/cancel$")
_REMEMBERED_NAMES = 16  # parsing addresses would be a tenth of a small request's cost


class Access:
    """A server's rules: a token, a function that names the user, both, or this machine alone."""

    def __init__(self, auth: Auth | None, token: str | None) -> None:
        if auth is not None and not callable(auth):
            raise GraphError("auth must be a function of the request. A fixed secret is token=.")
        if token is not None and not (isinstance(token, str) and token.strip()):
            raise GraphError("token must be text that is not blank. For no token, pass None.")
        self._auth = auth
        self._digest = None if token is None else sha256(token.strip().encode()).digest()
        self.has_token = token is not None

    async def admit(self, request: Request, is_public: bool) -> str | None:
        """The request's user, or None if there is no `auth`. Raises a 401 or a 403."""
        if self._auth is None and not self.has_token:
            _check_local(request)
        if is_public:
            return None
        if self._digest is not None:
            # Digests, so that the time taken tells nothing of the token's length either.
            given = sha256(_bearer(request.headers).encode("latin-1")).digest()
            if not compare_digest(given, self._digest):
                raise HTTPException(401, "Send the server's token as `Authorization: Bearer ...`.")
        if _could_be_forged(request):
            raise HTTPException(403, "From another origin, send `Content-Type: application/json`.")
        return None if self._auth is None else await _user_of(request, self._auth)


async def _user_of(request: Request, auth: Auth) -> str:
    def call() -> list[object]:
        return [auth(request)]  # in a list, as trio refuses a thread's result that is a coroutine

    [user] = call() if iscoroutinefunction(auth) else await to_thread.run_sync(call)
    if isawaitable(user):
        user = await user
    if user is None or user == "":
        raise HTTPException(401, "The request has no valid credentials.")
    if not isinstance(user, str):
        raise TypeError(f"auth must give a user id as text, or None, not {type(user).__name__}.")
    return user


def _bearer(headers: Headers) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    # LangGraph's clients send their key in a header of its own.
    return token.strip(" ") if scheme.lower() == "bearer" else headers.get("x-api-key", "")


def _could_be_forged(request: Request) -> bool:
    """Whether another site's page could have sent this, cookies and all, with no CORS preflight."""
    headers = request.headers
    if request.method != "POST" or "origin" not in headers or _bearer(headers):
        return False
    if _CANCEL_IN_LANGGRAPH.search(request.scope["path"]):
        return False  # `useStream` sends this with no type, and no other site knows the run's id
    is_json = headers.get("content-type", "").partition(";")[0].strip() == "application/json"
    return not is_json and headers["origin"].partition("://")[2] != headers.get("host")


def _check_local(request: Request) -> None:
    headers = request.headers
    if request.client is None or not is_loopback(request.client.host):
        fault = "comes from elsewhere"
    elif not _FROM_PROXIES.isdisjoint(headers.keys()):
        fault = "came through a proxy"
    elif not _names_loopback("//" + headers.get("host", "")):  # as after DNS rebinding
        fault = "has a foreign Host"
    elif not all(map(_names_loopback, headers.getlist("origin"))):
        fault = "has a foreign Origin"
    else:
        return
    raise HTTPException(
        403, f"This request {fault}. Without a token or auth, only this machine is served."
    )


@lru_cache(_REMEMBERED_NAMES)
def _names_loopback(url: str) -> bool:
    try:
        return "@" not in url and is_loopback(urlsplit(url).hostname or "")
    except ValueError:
        return False


@lru_cache(_REMEMBERED_NAMES)
def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. No name is looked up."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
