"""The OpenAPI description of the routes, made from the classes that they read and write."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, NamedTuple
from urllib.parse import quote

from msgspec import json

from stepstream.server.http.problems import Problem
from stepstream.server.routes import models
from stepstream.server.ui.ag_ui.request import RunAgentInput
from stepstream.server.ui.ai_sdk.request import ChatRequest

Object = dict[str, Any]

_REF = "#/components/schemas/"
_EVENTS = "text/event-stream"
_REFUSALS = {
    400: "The body is not JSON, or is nested too deep.",
    401: "The credentials are missing or wrong.",
    403: "The peer, Host or Origin is not allowed.",
    404: "There is no such thing, or it is another user's.",
    408: "The request was sent too slowly.",
    409: "The thread's condition does not allow this.",
    413: "The body is too large.",
    422: "A field or parameter is wrong.",
    429: "There are too many unfinished runs, unfinished bodies or unread replies.",
    503: "The server is stopping, or its store has failed.",
}


class Operation(NamedTuple):
    id: str
    route: str
    summary: str
    gives: type | str | None
    """The class of its JSON, a media type, or None for no content."""
    refusals: tuple[int, ...] = ()
    body: type | None = None
    query: type | None = None
    header: str | None = None


_ON_THREAD = (404, 409, 422)
_WITH_BODY = (400, 404, 408, 409, 413, 422, 429)
_KEY = "Idempotency-Key"

_START = Operation(
    "start", "POST /graphs/{graph}/runs", "Start a run", models.Started, _WITH_BODY,
    models.NewRun, header=_KEY,
)  # fmt: skip
_OPERATIONS = (
    Operation("streamRun", "GET /runs/{run}/stream", "A run's parts, from any point", _EVENTS,
              (404, 422, 429), query=models.StreamQuery, header="Last-Event-ID"),
    Operation("getRun", "GET /runs/{run}", "A run's status and result", models.Run, (404,)),
    Operation("cancelRun", "POST /runs/{run}/cancel", "Stop a run", models.Run, (404,)),
    Operation("listThreads", "GET /threads", "The threads", models.ThreadList, (422,),
              query=models.ThreadsQuery),
    Operation("getThread", "GET /threads/{thread}", "A thread's state", models.Thread, _ON_THREAD,
              query=models.ThreadQuery),
    Operation("editThread", "PATCH /threads/{thread}", "Write to a thread", models.Thread,
              _WITH_BODY, models.Edit),
    Operation("deleteThread", "DELETE /threads/{thread}", "Delete a thread", None, (404, 409)),
    Operation("getHistory", "GET /threads/{thread}/history", "A thread's checkpoints",
              models.History, _ON_THREAD, query=models.HistoryQuery),
    Operation("listRuns", "GET /threads/{thread}/runs", "A thread's latest runs", models.RunList,
              (404, 422), query=models.RunsQuery),
    Operation("forkThread", "POST /threads/{thread}/fork", "Copy a thread", models.Thread,
              _WITH_BODY, models.Fork),
    Operation("agUi", "POST /graphs/{graph}/ag-ui", "Run for an AG-UI client", _EVENTS, _WITH_BODY,
              RunAgentInput),
    Operation("aiSdk", "POST /graphs/{graph}/ai-sdk", "Run for an AI SDK client", _EVENTS,
              _WITH_BODY, ChatRequest),
    Operation("rejoinAiSdk", "GET /graphs/{graph}/ai-sdk/{thread}/stream",
              "Replay a running turn for an AI SDK client", _EVENTS, (404, 409)),
    Operation("listGraphs", "GET /graphs", "The graphs, with their schemas", models.GraphList),
    Operation("health", "GET /health", "Whether the server is up", models.Health),
)  # fmt: skip


def document(graphs: Iterable[models.Graph], root: str, has_token: bool) -> Object:
    """The description of a server that is mounted at `root`."""
    classes = [Problem, *(cls for op in (_START, *_OPERATIONS) for cls in (op.body, op.gives))]
    _, schemas = json.schema_components(
        [cls for cls in classes if isinstance(cls, type)], ref_template=_REF + "{name}"
    )
    paths: Object = {}
    names = []
    for graph in graphs:
        names.append(graph.name)
        paths[f"/graphs/{quote(graph.name, safe='')}/runs"] = {"post": _start(graph, schemas)}
    for operation in _OPERATIONS:
        method, path = operation.route.split()
        paths.setdefault(path, {})[method.lower()] = _operation(operation, names)
    described: Object = {
        "openapi": "3.1.0",
        "info": {"title": "stepstream", "version": version("stepstream")},
        "servers": [{"url": quote(root) or "/"}],
        "paths": paths,
        "components": {"schemas": schemas},
    }
    if has_token:
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"], paths["/health"]["get"]["security"] = [{"token": []}], []
    return described


def _start(graph: models.Graph, schemas: Object) -> Object:
    """The operation that starts a run of `graph`. Adds the graph's own types to `schemas`."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda found: f"-{ord(found[0]):x}-", graph.name)
    moved = json.encode(graph.input).replace(b'"#/$defs/', f'"{_REF}{name}.'.encode())
    fields = json.decode(moved)
    schemas |= {f"{name}.{title}": body for title, body in fields.pop("$defs", {}).items()}
    own = {"input": {"anyOf": [fields, {"type": "null"}]}}
    body = schemas["NewRun"] | {"properties": schemas["NewRun"]["properties"] | own}
    operation = _START._replace(id=f"start_{name}", route="", summary=f"Start {graph.name}")
    described = _operation(operation, []) | {"requestBody": {"required": True, **_content(body)}}
    described["responses"]["200"]["content"][_EVENTS] = {}
    return described


def _operation(operation: Operation, graphs: list[str]) -> Object:
    responses = _successes(operation) | {
        str(status): {"description": _REFUSALS[status], **_content(_ref(Problem))}
        for status in sorted((401, 403, 503, *operation.refusals))
    }
    described = {
        "operationId": operation.id,
        "summary": operation.summary,
        "parameters": _parameters(operation, graphs),
        "responses": responses,
    }
    if operation.body is not None:
        described["requestBody"] = _content(_ref(operation.body))
    return described


def _successes(operation: Operation) -> Object:
    if operation.gives is None:
        return {"204": {"description": "Done."}}
    if isinstance(operation.gives, type):
        return {"200": {"description": operation.summary, **_content(_ref(operation.gives))}}
    events = {"200": {"description": operation.summary, "content": {operation.gives: {}}}}
    if operation.body is None:
        events["204"] = {"description": "There is nothing more to read."}
    return events


def _parameters(operation: Operation, graphs: list[str]) -> list[Object]:
    text: Object = {"type": "string", "minLength": 1}
    schemas = {"graph": {"enum": graphs}, "Last-Event-ID": json.schema(models.Seq)}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.get(name, text)}
        for name in re.findall(r"{(\w+)}", operation.route)
    ]
    if name := operation.header:
        parameters.append({"name": name, "in": "header", "schema": schemas.get(name, {})})
    if operation.query is not None:
        fields = json.schema(operation.query)["$defs"][operation.query.__name__]["properties"]
        parameters += [
            # A parameter that is None is left out, and not sent as null.
            {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
            for name, schema in fields.items()
        ]
    return parameters


def _ref(cls: type) -> Object:
    return {"$ref": _REF + cls.__name__}


def _content(schema: Object) -> Object:
    return {"content": {"application/json": {"schema": schema}}}
