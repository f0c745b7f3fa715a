"""Has pydantic make a model of parsed JSON, at no higher cost for wrong values than for right.

pydantic reports every wrong value, each with its own copy of the keys above it, and no other thread
runs meanwhile. A few megabytes of wrong values would take seconds and gigabytes, and under a long
key all the memory that there is. It also tries each member of a union on all that is below it, so
in a recursive union the time doubles with each level, and a kilobyte can take an hour.
"""

from collections import Counter
from typing import Any

import msgspec

from stepstream.channels.types.misfit import Misfit

_MOST_PATH_BYTES = 250_000_000
_MOST_FAULTS = 50_000
_FREE_VISITS = 32
_MOST_REPEATS = 50_000
_LARGE_BYTES = 256 * 1024
_COLLECTIONS = ("list", "tuple", "set", "frozenset", "dict", "deque")


def model_from_json(cls: Any, data: Any) -> Any:
    """`data` as a `cls`. Unless the class says otherwise, a key that it lacks is a `Misfit`."""
    text = msgspec.json.encode(data)
    if len(text) ** 2 > _MOST_PATH_BYTES and _paths_are_too_long(data):
        raise Misfit(lambda: " has too many values under too long a key")
    if _repeats_too_much(cls.__pydantic_core_schema__, data):
        raise Misfit(lambda: " is nested too deep for a recursive union with no discriminator")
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
    if schema["type"] == "union":
        return [choice[0] if type(choice) is tuple else choice for choice in schema["choices"]]
    if schema["type"] == "tagged-union":
        key = schema["discriminator"]
        tag = value.get(key) if isinstance(key, str) and isinstance(value, dict) else None
        return [choice for name, choice in schema["choices"].items() if name == tag]
    return [schema[key] for key in ("schema", "json_schema", "lax_schema") if key in schema]


def _children(schema: Any, value: Any) -> list[tuple[Any, Any]]:
    """The items of `value` that `schema` validates, each with its own schema."""
    if isinstance(value, list):
        items = schema.get("items_schema", [])
        items = items if isinstance(items, list) else [items]  # a tuple has one for each place
        return [(items[min(i, len(items) - 1)], v) for i, v in enumerate(value)] if items else []
    if "values_schema" in schema:
        return [(schema["values_schema"], item) for item in value.values()]
    fields = schema.get("fields", {})
    if isinstance(fields, list):  # a dataclass's
        fields = {field["name"]: field for field in fields}
    return [
        (field["schema"], value[key])
        for name, field in fields.items()
        for key in {name, str(field.get("validation_alias", name))} & value.keys()
    ]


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
