"""Puts a waiting run's questions to the person at the terminal."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from stepstream.base.control import Interrupt
from stepstream.cli.output import json_text
from stepstream.cli.params import parse_json
from stepstream.cli.text import clipped, one_line, visible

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
    if (value := interrupt.value) is None:
        return heading
    return f"{heading}: {visible(value) if isinstance(value, str) else json_text(value)}"


def ask(interrupt: Interrupt) -> Any:
    """The answer that was typed, as JSON data. Raises EOFError at Ctrl-D."""
    schema, typed = interrupt.schema or {}, ""
    with _plain_ctrl_c():
        click.secho(question(interrupt), bold=True, err=True)
        while not typed.strip():  # a stray Enter is no answer
            click.secho(f"Answer ({_hint(schema)}): ", fg="cyan", nl=False, err=True)
            typed = input()
    return _meaning(typed, schema)


def _hint(schema: dict[str, Any]) -> str:
    if choices := schema.get("enum"):
        return "one of " + ", ".join(map(json_text, choices))
    if not schema:
        return "JSON or text"
    return _HINTS.get(str(schema.get("type")), f"JSON that fits {clipped(json_text(schema), 400)}")


def _meaning(typed: str, schema: dict[str, Any]) -> Any:
    choices: Sequence[Any] = schema.get("enum", ())
    if schema.get("type") == "string" or typed in choices:
        return typed
    if schema.get("type") == "boolean" and typed.strip().lower() in _YES_OR_NO:
        return _YES_OR_NO[typed.strip().lower()]
    try:
        return parse_json(typed)
    except ValueError:
        return typed


@contextmanager
def _plain_ctrl_c() -> Iterator[None]:
    """The event loop's handler would only note a Ctrl-C, and leave `input` waiting."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
