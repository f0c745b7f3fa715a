"""Puts a waiting run's questions to the person at the terminal."""

import sys
from collections.abc import Sequence
from select import select
from typing import Any

import anyio
import click

from stepstream.cli.display.output import json_text
from stepstream.cli.display.text import clipped, one_line, visible
from stepstream.cli.params import parse_json
from stepstream.control import Interrupt

_POLL_SECONDS = 0.05
_YES_OR_NO = {"y": True, "yes": True, "n": False, "no": False}
_HINTS = {
    "boolean": "y/n",
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
}


def question(interrupt: Interrupt) -> str:
    """Who asks what. It is whole, because the reader may be about to approve it."""
    asker = one_line("/".join((*interrupt.namespace, interrupt.node)))
    heading = f"{asker} asks {interrupt.key!r}"
    if interrupt.reason is not None:
        heading = f"{interrupt.reason}\n{heading}"
    value = interrupt.value
    if value is None:
        return heading
    return f"{heading}: {visible(value) if isinstance(value, str) else json_text(value)}"


async def ask(interrupt: Interrupt) -> Any:
    """The answer that was typed, as JSON data. Raises EOFError at Ctrl-D."""
    click.secho(question(interrupt), bold=True, err=True)
    schema, typed = interrupt.schema or {}, ""
    while not typed.strip():  # a stray Enter is no answer
        click.secho(f"Answer ({_hint(schema)}): ", fg="cyan", nl=False, err=True)
        typed = await _read_line()
    return _meaning(typed, schema)


async def _read_line() -> str:
    # Polling, because a Ctrl-C that lands just before a blocking read would not end that read.
    while sys.platform != "win32" and not select([sys.stdin], [], [], 0)[0]:
        await anyio.sleep(_POLL_SECONDS)
    line = sys.stdin.readline()
    if not line:
        raise EOFError
    return line.removesuffix("\n")


def _takes_yes_or_no(schema: dict[str, Any]) -> bool:
    types = [member.get("type") for member in schema.get("anyOf", [schema])]
    return "boolean" in types and "string" not in types


def _hint(schema: dict[str, Any]) -> str:
    if choices := schema.get("enum"):
        return "one of " + ", ".join(map(json_text, choices))
    if _takes_yes_or_no(schema) and "anyOf" in schema:
        return "y/n, or JSON"
    if not schema:
        return "JSON or text"
    return _HINTS.get(str(schema.get("type")), f"JSON that fits {clipped(json_text(schema), 400)}")


def _meaning(typed: str, schema: dict[str, Any]) -> Any:
    choices: Sequence[Any] = schema.get("enum", ())
    if schema.get("type") == "string" or typed in choices:
        return typed
    if _takes_yes_or_no(schema) and typed.strip().lower() in _YES_OR_NO:
        return _YES_OR_NO[typed.strip().lower()]
    try:
        return parse_json(typed)
    except ValueError:
        return typed
