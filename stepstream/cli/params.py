"""The kinds of value that options take."""

import json
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

import click

from stepstream.cli.display.text import clipped
from stepstream.errors import GraphError, did_you_mean
from stepstream.extend import parse_duration, parse_float
from stepstream.modes import MODES

loop_option = click.option(
    "--loop",
    type=click.Choice(["asyncio", "trio"]),
    default="asyncio",
    show_default=True,
    help="The event loop that runs the nodes.",
)


def parse_json(source: str | bytes) -> Any:
    """Strict JSON. Raises ValueError with the position. Bytes may be in UTF-8, -16 or -32."""
    try:
        return json.loads(
            source,
            parse_float=parse_float,
            parse_constant=_refuse_constant,
            object_pairs_hook=_object,
        )
    except json.JSONDecodeError as error:
        what = error.msg.removesuffix(" at")
        raise ValueError(f"{what} at line {error.lineno}, column {error.colno}") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8. Save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deep") from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r} appears twice in one object")
        found[key] = value
    return found


def read_json(given: str) -> Any:
    """The value of JSON text, of `@file`, or of `-` for standard input."""
    source: str | bytes
    if given == "-":
        name, source = "Standard input", sys.stdin.buffer.read()
    elif given.startswith("@"):
        name = given[1:]
        try:
            source = Path(name).expanduser().read_bytes()
        except OSError as error:
            raise click.BadParameter(f"{name} cannot be read: {error.strerror}.") from None
    else:
        name, source = repr(clipped(given, 40)), given
    try:
        return parse_json(source)
    except ValueError as error:
        is_path = source == given and given.endswith(".json")
        hint = f" To read a file, write @{given}." if is_path else ""
        raise click.BadParameter(f"{name} is not valid JSON: {error}.{hint}") from None


def json_object(_: click.Context, __: click.Parameter, given: str | None) -> Any:
    """The callback of an option that takes a JSON object."""
    if given is None:
        return None
    value = read_json(given)
    if not isinstance(value, dict):
        raise click.BadParameter('It must be a JSON object, such as {"field": "value"}.')
    return value


def answer_table(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any]:
    """The callback of a repeated option that takes ID=JSON."""
    answers: dict[str, Any] = {}
    for item in given:
        interrupt, has_value, value = item.partition("=")
        if not has_value:
            raise click.BadParameter(f"Write it as ID=JSON, such as {item}=true.")
        if interrupt in answers:
            raise click.BadParameter(f"{interrupt!r} is answered twice.")
        answers[interrupt] = read_json(value)
    return answers


def duration(_: click.Context, __: click.Parameter, given: str | None) -> timedelta | None:
    """The callback of an option that takes a length of time, such as 30d."""
    try:
        return None if given is None else parse_duration(given)
    except GraphError as error:
        raise click.BadParameter(str(error)) from None


def mode_list(_: click.Context, __: click.Parameter, given: str | None) -> tuple[str, ...]:
    """The callback of an option that takes modes with commas between them."""
    modes = () if given is None else tuple(mode.strip() for mode in given.split(","))
    for mode in modes:
        if mode not in MODES:
            raise click.BadParameter(f"{mode!r} is not a mode. {did_you_mean(mode, MODES)}")
    return modes
