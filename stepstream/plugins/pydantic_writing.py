"""Writes a pydantic model as JSON, by its aliases, serializers and computed fields.

pydantic writes each field for which the model has a rule of its own. Any other field is left as it
is, to be written like the same value elsewhere. So it keeps the fields of a subclass, it may be of
a class that pydantic does not know, and a journal sees by identity that it has not changed.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from stepstream.channels.types.layout import keys_of
from stepstream.channels.types.registry import cached_by_class
from stepstream.channels.types.to_json import FOR_CLIENTS
from stepstream.plugins.pydantic_core_schemas import class_schema, is_written_whole


def model_to_json(model: Any) -> Any:
    """What stands for `model` in JSON. A part whose serializer fails shows its class's name."""
    cls = type(model)
    if _is_written_whole(cls):
        return written_whole(model)
    keys, fields = keys_of(cls), model.__dict__
    shown = {key: fields[name] for name, key in keys.written.items() if name in fields}
    shown |= model.__pydantic_extra__ or {}
    if keys.custom or keys.computed:
        names = {key: name for name, key in keys.written.items() if name in keys.custom}
        names |= {info.alias or name: name for name, info in cls.model_computed_fields.items()}
        dumped = _dump_fields(model, names)
        shown = {key: part for key, part in shown.items() if key in dumped or key not in names}
        shown |= dumped
    return shown


def written_whole(value: Any) -> Any:
    """The JSON of a model or a pydantic dataclass, all of which pydantic writes."""
    with suppress(Exception):
        return _dump(value, None)
    return type(value).__name__


@cached_by_class
def _is_written_whole(cls: type) -> bool:
    schema = class_schema(cls)
    return schema is not None and is_written_whole(schema)


def _dump_fields(model: Any, names: dict[str, str]) -> dict[str, Any]:
    """The JSON of some fields, whose `names` are given by key. One that fails costs no other."""
    with suppress(Exception):
        return dict(_dump(model, set(names.values())))
    dumped: dict[str, Any] = {}
    for key, name in names.items():
        try:
            dumped |= _dump(model, {name})
        except Exception:
            if name in model.__dict__:  # and never its value, which the serializer may be hiding
                dumped[key] = type(model.__dict__[name]).__name__
    return dumped


def _dump(model: Any, include: set[str] | None) -> Any:
    return written_by(model.__pydantic_serializer__, model, include)


def written_by(serializer: Any, value: Any, include: set[str] | None = None) -> Any:
    """The JSON that one of pydantic's compiled serializers gives for `value`."""
    return serializer.to_python(
        value,
        mode="json",
        include=include,
        by_alias=True,
        warnings=False,
        fallback=FOR_CLIENTS.parsed,
        **_subclass_option(),
    )


@cache
def _subclass_option() -> dict[str, bool]:
    """What makes pydantic write all the fields of a subclass, in the releases that can."""
    from pydantic import ConfigDict

    name = "polymorphic_serialization"
    return {name: True} if name in ConfigDict.__annotations__ else {}
