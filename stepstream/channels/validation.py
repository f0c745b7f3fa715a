"""Checks JSON against a JSON Schema, in time and memory that grow no faster than the JSON.

jsonschema does the work, but for a few keywords. Its own collect every error of every alternative,
check a recursive union's children again for each alternative, and compare all pairs of a set.
"""

from collections.abc import Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from msgspec import json
from referencing import Registry

_TYPES: dict[str, set[type]] = {
    "integer": {int},
    "number": {int, float},
    "string": {str},
    "boolean": {bool},
    "object": {dict},
}

_tried: ContextVar[dict[tuple[int, int], ValidationError | None]] = ContextVar("tried")
"""Inside a union: what each inner union found in each container, by the ids of the two."""


def violation(schema: dict[str, Any], value: Any) -> str | None:
    """The first way in which `value` breaks `schema`, or None if it fits."""
    validator = _Validator(schema, registry=Registry())  # which fetches no reference
    error = next(validator.iter_errors(value), None)
    if error is None:
        return None
    where = f" (at {error.json_path[2:]})" if error.path else ""
    return f"{error.message[:200]}{where}"


def _union(
    is_exclusive: bool, validator: Any, options: list[Any], value: Any, _: object
) -> Iterator[ValidationError]:
    tried = _tried.get(None)
    if not isinstance(value, dict | list):
        fault = _fault_in_union(is_exclusive, validator, options, value)
    elif tried is None:
        token = _tried.set({})
        try:
            fault = _fault_in_union(is_exclusive, validator, options, value)
        finally:
            _tried.reset(token)
    else:
        key = (id(options), id(value))
        if key not in tried:
            tried[key] = _fault_in_union(is_exclusive, validator, options, value)
        fault = tried[key]
    if fault is not None:
        yield ValidationError(fault.message, path=fault.path)  # a copy, as callers extend its path


def _fault_in_union(
    is_exclusive: bool, validator: Any, options: list[Any], value: Any
) -> ValidationError | None:
    """If no option fits, the first error of the one that came closest."""
    faults: list[ValidationError] = []
    for option in options:
        fault = next(validator.descend(value, option), None)
        if fault is not None:
            faults.append(fault)
        elif not is_exclusive:
            return None
    fitting = len(options) - len(faults)
    if fitting:
        return None if fitting == 1 else ValidationError("It is valid under several schemas")
    of_right_type = [fault for fault in faults if fault.path or fault.validator != "type"]
    if of_right_type:
        return max(of_right_type, key=lambda fault: len(fault.path))
    return ValidationError(f"{value!r:.100} is not valid under any of the given schemas")


def _unique(validator: Any, is_asked: bool, value: Any, _: object) -> Iterator[ValidationError]:
    if is_asked and validator.is_type(value, "array"):
        different = {json.encode(item, order="sorted") for item in value}
        if len(different) < len(value):
            yield ValidationError(f"{value!r:.100} has non-unique elements")


def _items(validator: Any, item: Any, value: Any, schema: Any) -> Iterator[ValidationError]:
    """A list of plain values is passed in one sweep, a hundred times as fast as item by item."""
    if isinstance(value, list) and isinstance(item, dict) and item.keys() == {"type"}:
        plain = _TYPES.get(str(item["type"]), set())
        if set(map(type, value)) <= plain:
            return
    yield from Draft202012Validator.VALIDATORS["items"](validator, item, value, schema)


_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "anyOf": partial(_union, False),
        "oneOf": partial(_union, True),
        "uniqueItems": _unique,
        "items": _items,
    },
)
