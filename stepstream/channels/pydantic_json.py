"""Has pydantic make a model of parsed JSON, at no higher cost for wrong values than for right.

pydantic reports every wrong value, each with its own copy of the keys above it, and no other thread
runs meanwhile. A few megabytes of wrong values would take seconds and gigabytes, and under a long
key all the memory that there is.
"""

from typing import Any

import msgspec

from stepstream.channels.misfit import Misfit

_MOST_PATH_BYTES = 250_000_000
_MOST_FAULTS = 50_000
_LARGE_BYTES = 256 * 1024
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict", "deque")


def model_from_json(cls: Any, data: Any) -> Any:
    """`data` as a `cls`. Unless the class says otherwise, a key that it lacks is a `Misfit`."""
    text = msgspec.json.encode(data)
    if len(text) ** 2 > _MOST_PATH_BYTES and _paths_are_too_long(data):
        raise Misfit(lambda: " has too many values under too long a key")
    extra = cls.model_config.get("extra") or "forbid"
    try:
        if len(text) > _LARGE_BYTES:
            _stop_at_first_fault(cls, text, extra)
        return cls.model_validate_json(text, extra=extra)
    except ValueError as error:
        words = _first_fault(error)
        raise Misfit(lambda: words) from None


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


def _stop_at_first_fault(cls: Any, text: bytes, extra: Any) -> None:
    """Validate `text` as if each collection in `cls` had pydantic's `FailFast`."""
    from pydantic_core import SchemaValidator

    schema = _failing_fast(cls.__pydantic_core_schema__)
    try:
        # By default it would take each model's own validator, and not read the changed schema.
        validator = SchemaValidator(schema, _use_prebuilt=False)
    except TypeError:  # a release of pydantic that lacks the option
        return
    validator.validate_json(text, extra=extra)


def _failing_fast(schema: Any) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(map(_failing_fast, schema))
    if type(schema) is not dict:
        return schema
    is_default = schema.get("type") == "default"  # its value is the user's, and no schema
    copy = {k: v if is_default and k == "default" else _failing_fast(v) for k, v in schema.items()}
    return copy | {"fail_fast": True} if schema.get("type") in _COLLECTIONS else copy


def _first_fault(error: Any) -> str:
    if error.error_count() > _MOST_FAULTS:  # pydantic describes either all of them or none
        return f" has {error.error_count():,} values that do not fit {error.title}"
    first = error.errors(include_url=False)[0]
    return f"{''.join(f'.{step}' for step in first['loc'])}: {first['msg']}"
