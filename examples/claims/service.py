"""The claims service, on FastAPI.

    OPENAI_API_KEY=... REVIEWER_TOKEN=... uvicorn examples.claims.service:app

MODEL and API_BASE choose another model. Sessions live in the PostgreSQL at DATABASE_URL if that is
set, and otherwise in claims.db.
"""

import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal
from itertools import takewhile
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, StringConstraints

from stepstream import (
    CompiledGraph,
    NodeTimeoutError,
    Result,
    Resume,
    ResumeError,
    Retry,
    Store,
    ThreadConflictError,
    open_store,
)
from stepstream.llm import Model, ModelError

from .graph import Claim, Kind, Status, graph

log = logging.getLogger(__name__)
LABELS = {"service": "claims"}  # other graphs may share the database
Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=4000)]


class Execute(BaseModel, extra="forbid"):
    session_id: Text | None = None
    content: Text


class Review(BaseModel, extra="forbid"):
    content: Text


class Reply(BaseModel):
    session_id: str
    response: str
    status: Status


class Facts(BaseModel, from_attributes=True):
    status: Status
    reference: str
    kind: Kind | None
    description: str | None
    cost: Decimal | None


class Line(BaseModel, from_attributes=True):
    role: str
    content: str


class Session(BaseModel):
    session_id: str
    state: Facts
    chat: list[Line]


@dataclass(frozen=True)
class Desk:
    """What the requests of one process share."""

    store: Store
    claims: CompiledGraph[Claim]
    model: Model
    reviewer_token: str

    async def find(self, session_id: str) -> Result[Claim]:
        found = await self.claims.get_state(session_id)
        if found.status == "new":
            raise HTTPException(404, "There is no such session. Start one without a session_id.")
        return found


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Desk]]:
    name = os.environ.get("MODEL", "openai/gpt-4o-mini")
    model = Model(name, api_base=os.environ.get("API_BASE"), max_tokens=500)
    async with open_store(os.environ.get("DATABASE_URL") or "claims.db") as store:
        await store.threads(limit=1)  # so that a wrong URL stops the start, not the first claim
        claims = graph.compile(store=store, retry=Retry(), timeout=60)
        yield {"desk": Desk(store, claims, model, os.environ.get("REVIEWER_TOKEN", ""))}


async def get_desk(request: Request) -> Desk:
    desk: Desk = request.state.desk
    return desk


TheDesk = Annotated[Desk, Depends(get_desk)]
Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


async def require_reviewer(desk: TheDesk, bearer: Bearer) -> None:
    if not desk.reviewer_token:
        raise HTTPException(403, "Reviews are off. Start the service with REVIEWER_TOKEN set.")
    given = bearer.credentials if bearer else ""
    if not secrets.compare_digest(given.encode(), desk.reviewer_token.encode()):
        advice = "Send the header 'Authorization: Bearer <REVIEWER_TOKEN>'."
        raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})


app = FastAPI(title="Insurance claims", lifespan=lifespan)


@app.post("/execute")
async def execute(body: Execute, desk: TheDesk) -> Reply:
    """Take a claimant's message. Without a session_id it starts a session, and may be empty."""
    if body.session_id is not None:
        await desk.find(body.session_id)  # the id is the key to a claim, so callers choose none
        if not body.content:
            raise HTTPException(422, "content is empty. Write a message.")
    # A claimant's words are always new input, and never a `Resume`, so they cannot answer for the
    # reviewer. `abandon` drops an open review, which the graph then asks for again.
    result = await desk.claims.invoke(
        {"messages": [body.content] if body.content else []},
        thread=body.session_id,
        metadata=LABELS,
        context=desk.model,
        abandon=True,
    )
    said = takewhile(lambda message: message.role != "user", reversed(result.state.messages))
    return reply(result, "\n".join(message.content for message in reversed(list(said))))


@app.get("/session/{session_id}")
async def session(session_id: str, desk: TheDesk) -> Session:
    """The claim's state, and the chat so far."""
    claim = (await desk.find(session_id)).state
    chat = [Line.model_validate(message) for message in claim.messages]
    return Session(session_id=session_id, state=Facts.model_validate(claim), chat=chat)


@app.get("/reviews", dependencies=[Depends(require_reviewer)])
async def reviews(desk: TheDesk) -> list[str]:
    """The sessions that wait for a reviewer, newest first."""
    return [info.thread async for info in desk.store.threads(where={**LABELS, "status": "waiting"})]


@app.post("/session/{session_id}/review", dependencies=[Depends(require_reviewer)])
async def review(session_id: str, body: Review, desk: TheDesk) -> Reply:
    """Take a reviewer's "approve" or "reject"."""
    result = await desk.find(session_id)
    if result.state.status == "in_review" and not result.interrupts:
        result = await desk.claims.invoke(None, thread=session_id)  # it stopped before it asked
    if not result.interrupts:
        raise HTTPException(409, f"This claim is not in review. It is {result.state.status}.")
    [question] = result.interrupts
    result = await desk.claims.invoke(Resume({question.id: body.content}), thread=session_id)
    if result.interrupts:
        raise HTTPException(422, "That is unclear, so the claim waits. Say approve or reject.")
    return reply(result, result.state.messages[-1].content)


def reply(result: Result[Claim], text: str) -> Reply:
    assert result.thread is not None
    return Reply(session_id=result.thread, response=text, status=result.state.status)


@app.exception_handler(ThreadConflictError)
@app.exception_handler(ResumeError)
async def busy(request: Request, error: Exception) -> JSONResponse:
    """The store admits one run on a thread, and one answer to a question, across processes."""
    log.warning("Refused a request: %s", error)
    return JSONResponse({"detail": "Another request has this session. Send yours again."}, 409)


@app.exception_handler(ModelError)
@app.exception_handler(NodeTimeoutError)
async def model_failed(request: Request, error: Exception) -> JSONResponse:
    log.error("The model failed: %s", error)  # a provider's words are not for claimants
    return JSONResponse({"detail": "The model failed. Send your message again."}, 502)


@app.exception_handler(RequestValidationError)
async def bad_request(request: Request, error: RequestValidationError) -> JSONResponse:
    """FastAPI's own handler echoes the input, and fails on text that is not valid Unicode."""
    faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}." for e in error.errors()]
    return JSONResponse({"detail": " ".join(faults)}, 422)
