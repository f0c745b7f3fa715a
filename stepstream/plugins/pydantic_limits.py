"""Refuses the JSON on which pydantic would spend far more time or memory than its size warrants.

pydantic reports every wrong value, each with its own copy of the keys above it, and no other thread
runs meanwhile. A few megabytes of wrong values would take seconds and gigabytes, and under a long
key all the memory that there is. It also tries each member of a union on all that is below it, so
in a recursive union the time doubles with each level, and a kilobyte can take an hour.
"""

from collections import Counter
from typing import Any

from stepstream.channels.types.misfit import Misfit
from stepstream.plugins.pydantic_core_schemas import (
    fields_of,
    item_schemas,
    key_written,
    keys_read,
    wrapped,
)

_MOST_PATH_BYTES = 250_000_000
_FREE_VISITS = 32
_MOST_REPEATS = 50_000


def check_cost(schema: Any, data: Any, size: int) -> None:
    """Raise `Misfit` if `data`, of `size` bytes, is too costly for this core schema."""
    if size**2 > _MOST_PATH_BYTES and _paths_are_too_long(data):
        raise Misfit(lambda: " has too many values under too long a key")
    if _repeats_too_much(schema, data):
        raise Misfit(lambda: " is nested too deep for a recursive union with no discriminator")


def _paths_are_too_long(data: Any) -> bool:
    """Whether the keys above all the values in `data` add up to too much text."""
    total, pending = 0, [(data, 0)]
    while pending and total <= _MOST_PATH_BYTES:
        value, length = pending.pop()
        if isinstance(value, dict):
            total += length * len(value)
            pending += [(v, length + len(str(k))) for k, v in value.items() if _has_items(v)]
        elif isinstance(value, list):
            total += length * len(value)
            pending += [(item, length) for item in value if _has_items(item)]
    return total > _MOST_PATH_BYTES


def _has_items(value: Any) -> bool:
    return bool(value) and isinstance(value, dict | list)


def _repeats_too_much(root: Any, data: Any) -> bool:
    """Follows `data` through a core schema as pydantic would, and counts what it reads again."""
    if root["type"] != "definitions":  # which every recursive model has
        return False
    definitions = {schema["ref"]: schema for schema in root["definitions"]}
    visits: Counter[int] = Counter()
    repeats, pending = 0, [(root, data)]
    while pending and repeats <= _MOST_REPEATS:
        schema, value = pending.pop()
        if not _has_items(value):
            continue
        if schema["type"] == "definition-ref":
            pending.append((definitions.get(schema["schema_ref"], {"type": "any"}), value))
        elif options := _options(schema, value):
            pending += [(option, value) for option in options]
        else:
            visits[id(value)] += 1
            repeats += len(value) if visits[id(value)] > _FREE_VISITS else 0
            pending += _children(schema, value)
    return repeats > _MOST_REPEATS


def _options(schema: Any, value: Any) -> list[Any]:
    """The schemas to which `schema` hands all of `value`."""
    if schema["type"] == "tagged-union":
        key = schema["discriminator"]
        tag = value.get(key) if isinstance(key, str) and isinstance(value, dict) else None
        return [choice for name, choice in schema["choices"].items() if name == tag]
    return wrapped(schema)


def _children(schema: Any, value: Any) -> list[tuple[Any, Any]]:
    """The items of `value` that `schema` validates, each with its own schema."""
    if isinstance(value, list):
        items = item_schemas(schema)
        return [(items[min(i, len(items) - 1)], v) for i, v in enumerate(value)] if items else []
    if "values_schema" in schema:
        return [(schema["values_schema"], item) for item in value.values()]
    return [
        (field["schema"], value[key])
        for name, field in fields_of(schema).items()
        for key in {*keys_read(name, field), key_written(name, field)} & value.keys()
    ]
