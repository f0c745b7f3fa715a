"""What a client is told of an error. An exception's own text stays in the log."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from msgspec import Struct, json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import Response

from stepstream import to_json
from stepstream.errors import (
    ResumeError,
    StepstreamError,
    StoreError,
    ThreadConflictError,
    UpdateError,
    message_of,
)
from stepstream.runs import Event, NotFoundError, TooManyRunsError

log = logging.getLogger("stepstream.server")

HIDDEN = "The error's text is in the server's log, or its worker's."

_MESSAGE_LENGTH = 4000
_STATUSES: Mapping[type[Exception], int] = {
    NotFoundError: 404,
    ThreadConflictError: 409,
    ResumeError: 409,
    UpdateError: 422,
    TooManyRunsError: 429,
}
_HEADERS = {
    401: {"www-authenticate": "Bearer"},
    429: {"retry-after": "1"},
    503: {"retry-after": "1"},
}


class Problem(Struct, frozen=True):
    """Why a request was refused."""

    status: int
    message: str


class JsonResponse(Response):
    """Any value as JSON, written as parts are."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(content)


def response_to(error: Exception, inspect: bool) -> Response:
    """The answer to a request that raised `error`. One that is not the client's fault is logged."""
    problem = _problem(error, inspect)
    if len(problem.message) > _MESSAGE_LENGTH:  # it quotes a huge key, say
        half = _MESSAGE_LENGTH // 2
        problem = Problem(problem.status, f"{problem.message[:half]}...{problem.message[-half:]}")
    headers = error.headers if isinstance(error, HTTPException) else None
    return JsonResponse(problem, problem.status, headers or _HEADERS.get(problem.status))


def _problem(error: Exception, inspect: bool) -> Problem:
    if isinstance(error, HTTPException):
        return Problem(error.status_code, str(error.detail))
    if isinstance(error, ClientDisconnect):
        return Problem(400, "The body was cut short.")
    for kind, status in _STATUSES.items():
        if isinstance(error, kind):
            return Problem(status, str(error) if inspect else _own_words(error))
    log.error("A request failed", exc_info=error)
    status = 503 if isinstance(error, StoreError) else 500
    detail = f"{type(error).__name__}: {message_of(error)}" if inspect else HIDDEN
    return Problem(status, f"{HTTPStatus(status).phrase}. {detail}")


def _own_words(error: Exception) -> str:
    """One of our messages, without what it quotes from a reducer's or a codec's exception."""
    text = str(error)
    seen: set[int] = set()
    current: BaseException = error
    while True:
        earlier = current.__cause__ or current.__context__
        if earlier is None or id(earlier) in seen:
            return text
        if earlier is current.__cause__ and not isinstance(earlier, StepstreamError):
            kind = type(earlier).__name__
            text = text.replace(repr(earlier), kind).replace(message_of(earlier) or kind, kind)
        seen.add(id(earlier))
        current = earlier


def redacted(event: Event) -> Event:
    """`event` without the text of the exception that an `error` or `tasks` part tells of."""
    if event.type not in ("error", "tasks"):
        return event
    part = json.decode(event.json)
    failure = part["data"] if event.type == "error" else part["data"]["error"]
    if failure is None:
        return event
    failure["message"] = HIDDEN
    return Event(event.seq, event.type, json.encode(part))
