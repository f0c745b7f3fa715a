"""Parses JSON without losing the digits of a number that may be meant for a `Decimal`.

A parser does not know which type a number is for. So one that a float would spell differently
becomes an `ExactFloat`, which conversion turns into a `Decimal` or a plain number. Code that uses
parsed JSON without converting it calls `plain_json` first.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import msgspec


class ExactFloat(float):
    """A float that remembers the `text` from which it was parsed."""

    __slots__ = ("text",)
    text: str


def parse_float(text: str) -> float:
    """Read one JSON number. Pass this to a JSON parser as its hook for floats.

    Args:
        text: The number as it was written, with a fraction or an exponent.

    Returns:
        A float. If it would print other digits than `text`, it also remembers those.

    Raises:
        ValueError: The number is too large for a float.
    """
    number = float(text)
    if repr(number) == text:
        return number
    if math.isinf(number):
        raise ValueError(f"the number {text[:40]} is out of range")
    exact = ExactFloat(number)
    exact.text = text
    return exact


@cache
def _decoder(kind: Any) -> Callable[[str | bytes], Any]:
    return msgspec.json.Decoder(kind, float_hook=parse_float).decode


def parse_json(text: str | bytes, kind: Any = Any) -> Any:
    """Parse JSON for conversion, so that a number which becomes a `Decimal` keeps its digits.

    Args:
        text: The JSON.
        kind: A type for msgspec to decode. Only the numbers under `Any` keep their digits.

    Returns:
        The parsed JSON. Pass any part that is not going to be converted through `plain_json`.

    Raises:
        msgspec.DecodeError: `text` is not JSON, or does not fit `kind`.
    """
    return _decoder(kind)(text)


def plain_json(data: Any) -> Any:
    """Forget the digits that `parse_json` has kept.

    Args:
        data: Parsed JSON. It is not changed.

    Returns:
        The same JSON, in which every float is a plain one.
    """
    return replace_all(data, ExactFloat, float) if has_exact_floats(data) else data


def _spelt(number: Any) -> msgspec.Raw:
    if type(number) is not ExactFloat:
        raise TypeError(f"JSON has no {type(number).__name__}")
    return msgspec.Raw(number.text)


unparse_json = msgspec.json.Encoder(enc_hook=_spelt).encode
"""Writes parsed JSON as text again. Unlike `to_json`, it raises for what JSON cannot hold."""


def has_exact_floats(data: Any) -> bool:
    """Whether `data` may hold an `ExactFloat`. Encoding it is the quickest search for one."""
    if not isinstance(data, dict | list):
        return type(data) is ExactFloat
    try:
        msgspec.msgpack.encode(data)
    except (TypeError, ValueError, OverflowError):
        return True
    return False


def replace_all(data: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """A copy of parsed JSON, in which `replace` has been applied to each value of type `kind`."""
    if isinstance(data, dict):
        return {key: replace_all(item, kind, replace) for key, item in data.items()}
    if isinstance(data, list):
        return [replace_all(item, kind, replace) for item in data]
    return replace(data) if type(data) is kind else data


def digits_of(number: float) -> str:
    """The text of a number that was parsed from JSON."""
    return number.text if type(number) is ExactFloat else repr(number)
