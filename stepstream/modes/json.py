"""Parts, and the values in them, as JSON."""

from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

import msgspec

from stepstream.channels.types.registry import plugin_of
from stepstream.channels.values.freezing import MAX_DEPTH
from stepstream.channels.values.shapes import shape_of

_TRIES = 8  # levels at which a value is first encoded whole, each of which may read it all


def _substitute(value: Any) -> Any:
    """What stands for a value that msgspec does not know."""
    if value is None or isinstance(value, tuple | frozenset | bool | msgspec.Struct):
        raise TypeError("msgspec asks about these only as keys, which `_salvage` spells out")
    simpler = plugin_of(type(value)).to_json(value)
    if simpler is not NotImplemented:
        return simpler
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, deque):
        return list(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind.__add__(value, kind())  # type: ignore[operator]
    return type(value).__name__


_encode = msgspec.json.Encoder(enc_hook=_substitute).encode


def to_json(part: Any) -> bytes:
    """Write a part, or any other value, as JSON. It never fails.

    Args:
        part: The value. Whatever JSON cannot hold, and no type plugin converts, becomes the name
            of its type.

    Returns:
        One line of UTF-8, with no newline at its end.

    Example:
        ```python
        async for part in app.stream({"topic": "tides"}):
            print(to_json(part).decode())
        ```
    """
    try:
        return _encode(part)
    except Exception:
        return _encode(_salvage(part, ()))


def _salvage(value: Any, within: tuple[int, ...]) -> Any:
    """`value` without what made encoding fail: a cycle, an odd key, a lone surrogate."""
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if id(value) in within or len(within) > 2 * MAX_DEPTH:
        return type(value).__name__
    if len(within) < _TRIES:
        with suppress(Exception):
            return msgspec.Raw(_encode(value))
    within = (*within, id(value))
    try:
        fields = fields_in_json(value)
        if fields is not None:
            value = fields
        elif (simpler := plugin_of(type(value)).to_json(value)) is not NotImplemented:
            return _salvage(simpler, within)
        if isinstance(value, Mapping):
            return {_key(key, within): _salvage(item, within) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [_salvage(item, within) for item in value]
        return msgspec.Raw(_encode(value))
    except Exception:
        return type(value).__name__


def fields_in_json(value: Any) -> dict[str, Any] | None:
    """The entries of the JSON object for a model. None for any other value."""
    shape = None if isinstance(value, tuple) else shape_of(type(value))
    fields = None if shape is None else shape.fields()
    if fields is None:
        return None
    simpler = plugin_of(type(value)).to_json(value)
    if simpler is not NotImplemented:
        return simpler if isinstance(simpler, dict) else None
    config = getattr(value, "__struct_config__", None)
    tag = {config.tag_field: config.tag} if config and config.tag_field else {}
    keys = zip(fields, getattr(value, "__struct_encode_fields__", fields), strict=True)
    return tag | {key: getattr(value, name) for name, key in keys if hasattr(value, name)}


def _key(key: Any, within: tuple[int, ...]) -> str:
    text = _encode(_salvage(key, within))
    return msgspec.json.decode(text, type=str) if text.startswith(b'"') else text.decode()
