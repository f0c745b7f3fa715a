"""Builds the OpenAPI document from the endpoints, and the classes that they read and write."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

from msgspec import json

from stepstream.server.http.problems import Problem
from stepstream.server.routes import models
from stepstream.server.routes.table import EVENT_STREAM, HttpEndpoint, Operation

JsonObject = dict[str, Any]

_REF = "#/components/schemas/"
_REFUSALS = {
    400: "The body is not JSON, or is nested too deep.",
    401: "The credentials are missing or wrong.",
    403: "The peer, Host or Origin is not allowed.",
    404: "There is no such thing, or it is another user's.",
    408: "The request was sent too slowly.",
    409: "The thread's condition does not allow this.",
    413: "The body is too large.",
    422: "A field or parameter is wrong.",
    429: "There are too many unfinished runs, schedules, unfinished bodies or unread replies.",
    503: "The server is stopping, or its store has failed.",
}
_REFUSALS_OF_ANY_REQUEST = (401, 403, 503)
_REFUSALS_OF_A_QUERY = (422,)
_REFUSALS_OF_A_BODY = (400, 408, 413, 422, 429)


def document(
    endpoints: Iterable[HttpEndpoint], graphs: list[models.Graph], root: str, has_token: bool
) -> JsonObject:
    """The OpenAPI document of a server that has these endpoints, and is mounted at `root`."""
    described = [(each, each.operation) for each in endpoints if each.operation is not None]
    classes = [cls for endpoint, operation in described for cls in (endpoint.body, operation.gives)]
    _, schemas = json.schema_components(
        [Problem, *(cls for cls in classes if isinstance(cls, type))], ref_template=_REF + "{name}"
    )
    paths: JsonObject = {}
    for endpoint, operation in described:
        general = _operation(endpoint, operation, [graph.name for graph in graphs])
        if has_token and endpoint.is_public:
            general["security"] = []
        by_path = {endpoint.path: general}
        if endpoint.body is models.NewRun:  # its `input` has another schema for each graph
            by_path = dict(_for_graph(graph, endpoint.path, general, schemas) for graph in graphs)
        for path, on_path in by_path.items():
            paths.setdefault(path, {})[endpoint.method.lower()] = on_path
    whole: JsonObject = {
        "openapi": "3.1.0",
        "info": {"title": "stepstream", "version": version("stepstream")},
        "servers": [{"url": quote(root) or "/"}],
        "paths": paths,
        "components": {"schemas": schemas},
    }
    if has_token:
        whole["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        whole["security"] = [{"token": []}]
    return whole


def _for_graph(
    graph: models.Graph, path: str, general: JsonObject, schemas: JsonObject
) -> tuple[str, JsonObject]:
    """The path and the operation that start a run of `graph`, made from those for any graph.

    This adds the graph's own types to `schemas`, under names that start with the graph's.
    """
    name = re.sub(r"[^A-Za-z0-9_]", lambda found: f"-{ord(found[0]):x}-", graph.name)
    moved = json.encode(graph.input).replace(b'"#/$defs/', f'"{_REF}{name}.'.encode())
    fields = json.decode(moved)
    schemas |= {f"{name}.{title}": body for title, body in fields.pop("$defs", {}).items()}
    own = {"input": {"anyOf": [fields, {"type": "null"}]}}
    body = schemas["NewRun"] | {"properties": schemas["NewRun"]["properties"] | own}
    summary = f"Start {graph.name}"
    content = general["responses"]["200"]["content"] | {EVENT_STREAM: {}}
    return path.format(graph=quote(graph.name, safe="")), general | {
        "operationId": f"{general['operationId']}_{name}",
        "summary": summary,
        "parameters": [each for each in general["parameters"] if each["name"] != "graph"],
        "requestBody": {"required": True, **_content(body)},
        "responses": general["responses"] | {"200": {"description": summary, "content": content}},
    }


def _operation(endpoint: HttpEndpoint, operation: Operation, graphs: list[str]) -> JsonObject:
    described = {
        "operationId": operation.id,
        "summary": operation.summary,
        "parameters": _parameters(endpoint, operation, graphs),
        "responses": _successes(endpoint, operation) | _refusals(endpoint, operation),
    }
    if endpoint.body is not None:
        described["requestBody"] = _content(_ref(endpoint.body))
    return described


def _successes(endpoint: HttpEndpoint, operation: Operation) -> JsonObject:
    if operation.gives is None:
        return {"204": {"description": "Done."}}
    if isinstance(operation.gives, type):
        return {"200": {"description": operation.summary, **_content(_ref(operation.gives))}}
    events = {"200": {"description": operation.summary, "content": {operation.gives: {}}}}
    if endpoint.body is None:
        events["204"] = {"description": "There is nothing more to read."}
    return events


def _refusals(endpoint: HttpEndpoint, operation: Operation) -> JsonObject:
    statuses = {*_REFUSALS_OF_ANY_REQUEST, *operation.refusals}
    if endpoint.query is not None:
        statuses.update(_REFUSALS_OF_A_QUERY)
    if endpoint.body is not None:
        statuses.update(_REFUSALS_OF_A_BODY)
    return {
        str(status): {"description": _REFUSALS[status], **_content(_ref(Problem))}
        for status in sorted(statuses)
    }


def _parameters(
    endpoint: HttpEndpoint, operation: Operation, graphs: list[str]
) -> list[JsonObject]:
    text: JsonObject = {"type": "string", "minLength": 1}
    schemas = {"graph": {"enum": graphs}, "Last-Event-ID": json.schema(models.Seq)}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": schemas.get(name, text)}
        for name in re.findall(r"{(\w+)}", endpoint.path)
    ]
    if operation.header is not None:
        schema = schemas.get(operation.header, {})
        parameters.append({"name": operation.header, "in": "header", "schema": schema})
    if endpoint.query is not None:
        fields = json.schema(endpoint.query)["$defs"][endpoint.query.__name__]["properties"]
        parameters += [
            # A parameter that is None is left out, and not sent as null.
            {"name": name, "in": "query", "schema": schema.get("anyOf", [schema])[0]}
            for name, schema in fields.items()
        ]
    return parameters


def _ref(cls: type) -> JsonObject:
    return {"$ref": _REF + cls.__name__}


def _content(schema: JsonObject) -> JsonObject:
    return {"content": {"application/json": {"schema": schema}}}
