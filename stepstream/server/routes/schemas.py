"""The JSON Schemas of a graph's input and state."""

from collections.abc import Iterable
from typing import Any

from stepstream.channels.types.from_json import json_schema
from stepstream.engine.graph.plan import Plan
from stepstream.server.routes.api import writable
from stepstream.server.routes.models import Graph


def describe(name: str, plan: Plan, inspect: bool) -> Graph:
    fields = plan.schema.fields
    shown = [field for field in fields if inspect or not fields[field].private]
    closed = {"additionalProperties": False}
    return Graph(name, _object(plan, writable(plan)) | closed, _object(plan, shown))


def _object(plan: Plan, names: Iterable[str]) -> dict[str, Any]:
    """Field by field, so that one without a schema does not cost the others theirs."""
    properties: dict[str, Any] = {}
    definitions: dict[str, Any] = {}
    for name in names:
        schema = json_schema(plan.schema.fields[name].hint) or {}
        own = schema.pop("$defs", {})
        if any(definitions.get(title, body) != body for title, body in own.items()):
            schema, own = {}, {}  # two classes of one name: say nothing rather than mislead
        properties[name] = schema
        definitions |= own
    return {"type": "object", "properties": properties} | (
        {"$defs": definitions} if definitions else {}
    )
