"""Checks the tools and the context that a client offers, before a run is given them."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from msgspec import Struct
from starlette.exceptions import HTTPException

from stepstream import to_json
from stepstream.errors import GraphError
from stepstream.llm import Client, ContextItem, ToolOffer, client_tool
from stepstream.server.http import limits


class ClientPolicy(Struct, frozen=True):
    """Which of a client's offers are taken. The others are ignored."""

    tools: bool = True
    context: bool = True

    def admit(self, tools: Sequence[ToolOffer], context: Sequence[ContextItem]) -> Client | None:
        """What the run is to be given, if anything. Raises a 422 for what is past a limit."""
        client = Client(tools if self.tools else (), context if self.context else ())
        _check_tools(client.tools)
        if len(to_json(client.context)) > limits.CLIENT_CONTEXT_BYTES:
            raise _refused(f"`context` is larger than {limits.CLIENT_CONTEXT_BYTES:,} bytes.")
        return client if client.tools or client.context else None


def _refused(reason: str) -> HTTPException:
    return HTTPException(422, reason)


def _check_tools(tools: Sequence[ToolOffer]) -> None:
    if len(tools) > limits.CLIENT_TOOLS:
        raise _refused(f"`tools` has more than {limits.CLIENT_TOOLS} tools.")
    names: set[str] = set()
    size = _ToolsSize()
    for offer in tools:
        try:
            tool = client_tool(offer)
        except GraphError:
            rule = "1 to 64 of A-Z, a-z, 0-9, _ and -"
            raise _refused(f"`tools` has the name {offer.name[:100]!r}. Use {rule}.") from None
        if tool.name in names:
            raise _refused(f"`tools` has the name {tool.name!r} twice.")
        if tool.parameters["type"] != "object":
            raise _refused(f"In `tools`, the parameters of {tool.name!r} must be an object.")
        names.add(tool.name)
        size.add([tool.name, tool.description, tool.parameters], tool.parameters)


class _ToolsSize:
    """Measures tools with each `$ref` written out, as they are for some providers.

    A few lines of references can stand for gigabytes, so this stops as soon as it passes the limit.
    """

    def __init__(self) -> None:
        self._left = limits.CLIENT_TOOLS_BYTES

    def add(self, value: Any, schema: Any, within: tuple[str, ...] = (), depth: int = 0) -> None:
        """Count `value`, a part of `schema` that was reached through the references `within`."""
        is_container = isinstance(value, dict | list)
        self._left -= 1 + (1 if is_container else len(to_json(value)))
        if self._left < 0 or depth > limits.BODY_DEPTH:
            raise _refused(
                f"`tools` is larger than {limits.CLIENT_TOOLS_BYTES:,} bytes or deeper than "
                f"{limits.BODY_DEPTH} levels, with each $ref written out."
            )
        if isinstance(value, dict):
            reference = value.get("$ref")
            if isinstance(reference, str) and reference not in within:
                self.add(_target(reference, schema), schema, (*within, reference), depth + 1)
            value = [*value, *value.values()]
        for item in value if is_container else ():
            self.add(item, schema, within, depth + 1)


def _target(reference: str, schema: Any) -> Any:
    """What a JSON Pointer within `schema` names. Any other reference is refused."""
    start, *keys = unquote(reference).split("/")
    target = {"#": schema}
    try:
        for key in (start, *keys):
            name = key.replace("~1", "/").replace("~0", "~")
            target = target[int(name)] if isinstance(target, list) else target[name]
    except (LookupError, TypeError, ValueError):
        raise _refused(f"In `tools`, the $ref {reference[:100]!r} is not in its schema.") from None
    return target
