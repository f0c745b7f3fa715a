"""Gives the JSON Schema of an annotation: a description of the JSON that `from_json` takes.

Like `from_json`, this walks the structure, and leaves a library's own types to its plugin and the
scalars to msgspec. So one annotation can mix Structs, dataclasses and pydantic models.
"""

import inspect
import re
from collections import abc
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from enum import Enum, Flag
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

from stepstream.channels.types import layout
from stepstream.channels.types.generics import is_alias
from stepstream.channels.types.hints import (
    class_of,
    describe,
    field_hints,
    has_fields,
    is_typeddict,
    members,
    unwrap,
)
from stepstream.channels.types.registry import load_plugins, plugin_of
from stepstream.channels.types.scalars import PLAIN
from stepstream.channels.types.standard import form_of
from stepstream.channels.types.to_json import FOR_CLIENTS
from stepstream.channels.values.shapes import shape_of

JsonSchema = dict[str, Any]

_PREFIX = "#/$defs/"
_DECIMAL = {"anyOf": [{"type": "string", "format": "decimal"}, {"type": "number"}]}


def json_schema(hint: Any) -> JsonSchema | None:
    """The JSON Schema of `hint`, if it has one."""
    generator = _Generator()
    try:
        schema = generator.schema(hint)
    except (TypeError, NameError, RecursionError):
        return None
    return schema | {"$defs": generator.definitions} if generator.definitions else schema


def move_definitions(schema: JsonSchema, definitions: JsonSchema) -> JsonSchema:
    """Move the `$defs` of a schema to those of the larger schema that it is to be a part of.

    Args:
        schema: A whole JSON Schema. It is not changed.
        definitions: The `$defs` of the larger one, which this adds to.

    Returns:
        The schema without `$defs`. A definition whose name was taken by another has a new one.
    """
    own = schema.get("$defs", {})
    names: dict[str, str] = {}
    while True:  # since a definition differs once one that it refers to has been renamed
        taken = [
            name
            for name, body in _renamed(own, names).items()
            if name not in names and definitions.get(name, body) != body
        ]
        if not taken:
            break
        for name in taken:
            names[name] = _free_name(name, {*definitions, *own, *names.values()})
    definitions.update({names.get(k, k): body for k, body in _renamed(own, names).items()})
    return {key: part for key, part in _renamed(schema, names).items() if key != "$defs"}


def _renamed(schema: Any, names: dict[str, str]) -> Any:
    if not names:
        return schema
    if isinstance(schema, dict):
        return {key: _renamed(part, names) for key, part in schema.items()}
    if isinstance(schema, list):
        return [_renamed(part, names) for part in schema]
    name = schema.removeprefix(_PREFIX) if isinstance(schema, str) else None
    return _PREFIX + names[name] if name in names and name != schema else schema


def _free_name(name: str, taken: abc.Container[str]) -> str:
    free, number = name, 1
    while free in taken:
        number += 1
        free = f"{name}_{number}"
    return free


class _Generator:
    """Makes one schema. Its methods raise TypeError for an annotation that has none."""

    def __init__(self) -> None:
        self.definitions: JsonSchema = {}
        self._named: list[tuple[Any, str]] = []
        self._open_aliases: list[Any] = []

    def schema(self, hint: Any) -> JsonSchema:
        bare, marks = unwrap(hint)
        if any(bare is alias for alias in self._open_aliases):  # it refers to itself
            return self._reference(bare, self._unmarked, getattr(hint, "__name__", "Alias"))
        cls = class_of(bare)
        offers = (plugin.annotation_schema(bare, marks) for plugin in load_plugins())
        schema = next((offer for offer in offers if offer is not None), None)
        if schema is None and cls is not None:
            schema = plugin_of(cls).json_schema(cls)
        bounds = [mark for mark in marks if isinstance(mark, msgspec.Meta)]
        if schema is not None:
            return move_definitions(deepcopy(schema), self.definitions) | _keywords(cls, bounds)
        self._open_aliases.append(bare if is_alias(hint) else object())
        try:
            return self._unmarked(bare) | _keywords(cls, bounds)
        except TypeError:
            if not any(bound.extra_json_schema for bound in bounds):
                raise
            return _keywords(cls, bounds)
        finally:
            self._open_aliases.pop()

    def _unmarked(self, hint: Any) -> JsonSchema:
        options, cls = members(hint), class_of(hint)
        if len(options) > 1:
            schemas = [self.schema(each) for each in options if each is not msgspec.UnsetType]
            return {"anyOf": schemas} if len(schemas) > 1 else schemas[0]
        if get_origin(hint) is Literal:
            return {"enum": FOR_CLIENTS.parsed(get_args(hint))}
        if isinstance(hint, TypeVar) and hint.__bound__ is not None:
            return self.schema(hint.__bound__)
        if cls is None or cls is object:
            return {}
        if issubclass(cls, Enum):
            return self._reference(cls, _enum, describe(cls))
        if has_fields(cls):
            return self._reference(hint, self._model, describe(hint))
        if issubclass(cls, abc.Mapping):
            return self._mapping(*(*layout.item_hints(hint), Any, Any)[:2])
        if layout.is_fixed_tuple(hint):
            places = list(map(self.schema, get_args(hint)))
            return _array_of(places, len(places)) | {"items": False}
        if layout.is_sequence(cls):
            items = self.schema(layout.item_hint(hint))
            schema = {"type": "array", "items": items} if items else {"type": "array"}
            return schema | {"uniqueItems": True} if issubclass(cls, abc.Set) else schema
        form = None if cls in PLAIN else form_of(cls)
        known = _DECIMAL if cls is Decimal else form and form.schema
        return deepcopy(known) if known else msgspec.json.schema(hint)

    def _reference(self, hint: Any, define: abc.Callable[[Any], Any], title: str) -> JsonSchema:
        name = next((name for named, name in self._named if named == hint), None)
        if name is None:
            name = _free_name(re.sub(r"[^A-Za-z0-9._-]", "_", title), self.definitions)
            self._named.append((hint, name))
            self.definitions[name] = {}  # which keeps the name while its parts are described
            self.definitions[name] = define(hint)
        return {"$ref": _PREFIX + name}

    def _mapping(self, key: Any, item: Any) -> JsonSchema:
        schema: JsonSchema = {"type": "object"}
        if _is_text(key):
            names = {word: rule for word, rule in self.schema(key).items() if word != "type"}
            schema |= {"propertyNames": names} if names else {}
        items = self.schema(item)
        return schema | {"additionalProperties": items} if items else schema

    def _model(self, hint: Any) -> JsonSchema:
        cls: Any = class_of(hint)
        hints, keys = field_hints(hint), layout.keys_of(cls)
        shape = None if is_typeddict(cls) else shape_of(cls)
        defaults = (shape and shape.fields()) or {}
        properties = {key: {"enum": [tag]} for key, tag in layout.tag_of(cls).items()}
        required = list(properties)
        for name, key in keys.written.items():
            properties[key] = self.schema(hints[name]) | _default(cls, name)
            is_optional = defaults.get(name) or name in layout.names_outside_init(cls)
            if not is_optional and (shape or _is_required_key(cls, name, hints[name])):
                required.append(key)
        heading = _heading(cls, describe(hint))
        if layout.is_array_like(cls):
            return heading | _array_of(list(properties.values()), len(required))
        schema = heading | {"type": "object", "properties": properties, "required": required}
        is_closed = getattr(getattr(cls, "__struct_config__", None), "forbid_unknown_fields", False)
        return schema | {"additionalProperties": False} if is_closed else schema


def _array_of(items: list[Any], required: int) -> JsonSchema:
    places = {"prefixItems": items} if items else {}
    return {"type": "array", "minItems": required, "maxItems": len(items), **places}


def _heading(cls: type, title: str) -> JsonSchema:
    """A class's title and docstring, unless that is the signature that Python has made up."""
    text = inspect.cleandoc(cls.__doc__ or "")
    is_made_up = text == "An enumeration." or text.startswith(f"{cls.__name__}(")
    return {"title": title, "description": text} if text and not is_made_up else {"title": title}


def _enum(cls: type[Enum]) -> JsonSchema:
    values = {"type": "integer"} if issubclass(cls, Flag) else {"enum": FOR_CLIENTS.parsed([*cls])}
    return _heading(cls, cls.__name__) | values


def _is_text(hint: Any) -> bool:
    """Whether every value of `hint` is a string in JSON, so that it can be a key as it is."""
    bare, _ = unwrap(hint)
    cls = class_of(bare)
    if get_origin(bare) is Literal or (cls is not None and issubclass(cls, Enum)):
        choices = FOR_CLIENTS.parsed(get_args(bare) or list(bare))
        return set(map(type, choices)) == {str}
    return cls is str


def _default(cls: Any, name: str) -> JsonSchema:
    """The default of a field, if it is always the same. A factory of the user's is not called."""
    shape = None if is_typeddict(cls) else shape_of(cls)
    make = None if shape is None else (shape.fields() or {})[name]
    is_constant = str(getattr(make, "__module__", "")).startswith("stepstream.channels.")
    if make is None or not (is_constant or make in (list, dict, set, bytearray)):
        return {}
    return {} if make() is msgspec.UNSET else {"default": FOR_CLIENTS.parsed(make())}


def _is_required_key(cls: Any, name: str, hint: Any) -> bool:
    """A TypedDict's own list of required keys is wrong where its annotations were text."""
    while get_origin(hint) is not None:
        qualifier = getattr(get_origin(hint), "_name", None)
        if qualifier in ("Required", "NotRequired"):
            return bool(qualifier == "Required")
        if qualifier != "ReadOnly" and get_origin(hint) is not Annotated:
            break
        hint = get_args(hint)[0]
    return name in cls.__required_keys__


def _keywords(cls: type | None, bounds: list[msgspec.Meta]) -> JsonSchema:
    """What `msgspec.Meta` adds to the schema of a class, in msgspec's own words."""
    if not bounds:
        return {}
    kind: Any = cls
    if cls is not None and (issubclass(cls, abc.Mapping) or layout.is_sequence(cls)):
        kind = dict if issubclass(cls, abc.Mapping) else list
    for candidate in (kind, Any):
        with suppress(TypeError):
            plain = msgspec.json.schema(candidate).items()
            marked = msgspec.json.schema(Annotated[(candidate, *bounds)]).items()
            return {word: rule for word, rule in marked if (word, rule) not in plain}
    return {}
