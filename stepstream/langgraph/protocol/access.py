"""The one seam through which the protocol decides who may do what.

It has the form of LangGraph's `on` handlers, with their names for resources and actions and their
keys in a request's value. By the time that it is asked, the server has authenticated the request.
"""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Protocol

from starlette.requests import Request

from stepstream.langgraph.hosted import User
from stepstream.runs import OWNER, InputError
from stepstream.server import user_of

Resource = Literal["threads", "assistants", "crons", "store"]
Filter = Mapping[str, Any]
"""Tests on a resource's metadata, as `stepstream.runs.matches` takes them. `{}` lets all pass."""

AUTH_USER = "stepstream.langgraph_user"
"""The key, in an ASGI scope, under which authentication may leave a `User` for hosted apps."""


class Caller(NamedTuple):
    """Who is asking: the user whose limits and memory apply, and what a hosted app is told."""

    user: str | None
    auth: User | None

    @classmethod
    def of(cls, request: Request) -> "Caller":
        return cls(user_of(request), request.scope.get(AUTH_USER))


class Policy(Protocol):
    """Is asked before every read and write."""

    async def authorize(
        self, request: Request, resource: Resource, action: str, value: dict[str, Any]
    ) -> Filter:
        """Allow an action, or refuse it by raising, as with `HTTPException(403)`.

        Args:
            request: The authenticated request.
            resource: The kind of thing that it acts on.
            action: `"create"`, `"read"`, `"update"`, `"delete"` or `"search"`, and for threads also
                `"create_run"`. Reading a run is `"read"` on its thread, and cancelling one is
                `"update"`.
            value: What is asked, such as `thread_id` and `metadata`. What is stored is the
                `metadata` that this has afterwards, so a policy can add to it.

        Returns:
            What the resource's metadata must pass. A thread that does not is treated as missing.
            That is checked in each transaction that uses the thread.
        """


class Owners:
    """The server's own rule: with `auth=`, each user reaches only the threads that they own."""

    async def authorize(
        self, request: Request, resource: Resource, action: str, value: dict[str, Any]
    ) -> Filter:
        """As `Policy.authorize`.

        Args:
            request: The authenticated request.
            resource: The kind of thing that it acts on. Everyone reaches the assistants.
            action: What it does.
            value: What is asked. A new thread's `metadata` is given its owner.
        """
        if resource == "assistants":
            return {}
        user = user_of(request)
        owned = {} if user is None else {OWNER: user}
        if action in ("create", "update") and "metadata" in value:
            if OWNER in value["metadata"] and (user is None or value["metadata"][OWNER] != user):
                raise InputError(f"`metadata` has {OWNER!r}, which only the server sets.")
            value["metadata"] |= owned
        return owned
