"""Writes any value as JSON.

msgspec writes the types that it knows, and asks about the others. Those are simplified by the type
plugin that owns them, or else by the table of the standard library's classes.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any
from uuid import UUID

import msgspec

from stepstream.channels.types.layout import is_array_like, keys_of, serialized_fields, tag_of
from stepstream.channels.types.numbers import ExactFloat
from stepstream.channels.types.registry import plugin_of
from stepstream.channels.types.serializers import serialized
from stepstream.channels.types.standard import form_of
from stepstream.channels.values.freezing import MAX_DEPTH
from stepstream.channels.values.frozen import ATOMS
from stepstream.channels.values.shapes import new_models, shape_of
from stepstream.channels.values.state_dict import StateDict
from stepstream.control import Codec

_TRIES = 8  # levels at which a value is first encoded whole, each of which may read it all

_not_for_msgspec: set[type] = set()
"""The classes that msgspec would write without asking, though their JSON is another."""
_encoders: dict[type, Callable[[Any], Any]] = {}


def leave_to_plugin(cls: type) -> None:
    """Have a dataclass written by its plugin, though msgspec would write it without asking.

    From then on every value is searched for one, so this is only for a class whose JSON differs.
    """
    _not_for_msgspec.add(cls)


def note_codecs(types: Iterable[object]) -> None:
    """Note the codecs among `types`, by which values that have no JSON are told apart."""
    _encoders.update({each.cls: each.encode for each in types if isinstance(each, Codec)})


def has_only_codec(cls: type) -> bool:
    """Whether a class has a codec and no JSON, so that its name stands for it as a mask does."""
    if cls not in _encoders or shape_of(cls) or form_of(cls) or plugin_of(cls).owns(cls):
        return False
    return not issubclass(cls, Enum | UUID | Mapping)


def _find_serializers() -> None:
    """Note which of the classes that were met since the last time have fields with serializers."""
    for reference in new_models.copy():
        cls = reference()
        if cls is not None and serialized_fields(cls):
            _not_for_msgspec.add(cls)
        new_models.discard(reference)  # only now, or another thread could write it unmasked


def _needs_plugin(value: Any, seen: dict[int, Any]) -> bool:
    """Whether `value` has, anywhere in it, an object that msgspec must not write."""
    if type(value) in ATOMS or id(value) in seen:
        return False
    seen[id(value)] = value  # which keeps the id its own
    shape = shape_of(type(value))  # which is when a plugin first sees the class
    if type(value) in _not_for_msgspec or _serializing_class(value) is not None:
        return True
    parts: Iterable[Any] = () if shape is None else shape.parts(value)
    if isinstance(value, dict | list | set):
        parts = value.values() if isinstance(value, dict) else value
    return any(_needs_plugin(part, seen) for part in parts)


class JsonWriter:
    """Writes JSON, and never fails.

    Args:
        simplify: Gives a simpler value for one that msgspec does not know, or `NotImplemented`.
        unknown: Gives what stands for a value that has no JSON.
    """

    def __init__(self, simplify: Callable[[Any], Any], unknown: Callable[[Any], Any]) -> None:
        self._simplify, self._unknown = simplify, unknown
        self._encode = msgspec.json.Encoder(enc_hook=self._substitute).encode

    def write(self, value: Any) -> bytes:
        try:
            return self._whole(value)
        except Exception:
            return self._encode(self._salvage(value, ()))

    def parsed(self, value: Any) -> Any:
        """The JSON of `value`, as a client has it after parsing."""
        return msgspec.json.decode(self.write(value))

    def _whole(self, value: Any) -> bytes:
        if new_models:
            _find_serializers()
        if _not_for_msgspec and _needs_plugin(value, {}):
            raise TypeError("it has to be written part by part")
        return self._encode(value)

    def _substitute(self, value: Any) -> Any:
        if value is None or isinstance(value, tuple | frozenset | bool | msgspec.Struct):
            raise TypeError("msgspec asks about these only as keys, which `_salvage` spells out")
        simpler = self._simplify(value)
        return self._unknown(value) if simpler is NotImplemented else simpler

    def _salvage(self, value: Any, within: tuple[int, ...]) -> Any:
        """`value` without what made encoding fail: a cycle, an odd key, a lone surrogate."""
        if isinstance(value, str):
            return value.encode(errors="backslashreplace").decode()
        if id(value) in within or len(within) > 2 * MAX_DEPTH:
            return type(value).__name__
        if len(within) < _TRIES:
            with suppress(Exception):
                return msgspec.Raw(self._whole(value))
        within = (*within, id(value))
        try:
            simpler = self._simplify(value)
            if simpler is not NotImplemented and type(simpler) is not type(value):
                return self._salvage(simpler, within)
            fields = _declared_fields(value)
            if fields is not None:
                value = list(fields.values()) if is_array_like(type(value)) else fields
            if isinstance(value, Mapping):
                entries = ((k, v) for k, v in value.items() if v is not msgspec.UNSET)
                return {self._key(k, within): self._salvage(v, within) for k, v in entries}
            if isinstance(value, list | tuple | set | frozenset | deque):
                return [self._salvage(item, within) for item in value]
            if has_only_codec(type(value)):
                return self._salvage(self._unknown(value), within)
            return msgspec.Raw(self._encode(value))
        except Exception:
            return type(value).__name__

    def _key(self, key: Any, within: tuple[int, ...]) -> str:
        text = self._encode(self._salvage(key, within))
        return msgspec.json.decode(text, type=str) if text.startswith(b'"') else text.decode()


def _simplifier(method: str, masks: bool = True) -> Callable[[Any], Any]:
    """The function that simplifies a value by this method of its plugin, or else by our table.

    If it `masks`, it applies the serializers in the annotations of a model's fields.
    """

    def simplify(value: Any) -> Any:
        kind = type(value)
        if kind is ExactFloat:
            return msgspec.Raw(value.text)
        if masks and _serializing_class(value) is not None:
            fields = _serialized_fields(value)
            return list(fields.values()) if is_array_like(kind) else fields
        simpler = getattr(plugin_of(kind), method)(value)
        if simpler is not NotImplemented or kind is bool:
            return simpler
        form = form_of(kind)
        return NotImplemented if form is None else form.write(value)

    return simplify


def _encoded(value: Any) -> Any:
    """What the codec of `value` stores, or else the name of its class."""
    with suppress(Exception):
        encoded = _encoders[type(value)](value)
        if not isinstance(encoded, type(value)):
            return encoded
    return type(value).__name__


FOR_CLIENTS = JsonWriter(_simplifier("to_json"), lambda value: type(value).__name__)
"""For a value with no JSON, it shows neither the `repr` nor what a codec stores: both may leak."""
FOR_MODELS = JsonWriter(_simplifier("to_tool_result"), str)
UNMASKED = JsonWriter(_simplifier("unmask", masks=False), _encoded)
"""Writes what masks hide. Its JSON must never leave the process."""


def tool_result_json(value: Any) -> str:
    """Write what a tool has returned as JSON, for a model to read. It never fails.

    Args:
        value: Any value. What has no JSON is shown by `str`.

    Returns:
        The JSON.
    """
    with suppress(Exception):
        _needs_plugin(value, {})  # no plugin may have seen its classes yet
    return FOR_MODELS.write(value).decode()


def fields_in_json(value: Any) -> dict[str, Any] | None:
    """The entries of the JSON object for a model. None for any other value."""
    if _serializing_class(value) is not None and not isinstance(value, tuple):
        return _serialized_fields(value)
    fields = _declared_fields(value)
    simpler = NotImplemented if fields is None else plugin_of(type(value)).to_json(value)
    if simpler is NotImplemented:
        return fields
    return simpler if isinstance(simpler, dict) else None


def _serializing_class(value: Any) -> type | None:
    """The class of a model or a state, if some of its fields have serializers."""
    if type(value) is StateDict:
        return value.cls
    return type(value) if serialized_fields(type(value)) else None


def _serialized_fields(value: Any) -> dict[str, Any]:
    """The entries of the JSON object for a value that has a `_serializing_class`."""
    if type(value) is StateDict:
        return serialized(value.cls, value)
    cls, keys = type(value), keys_of(type(value)).written
    fields = {name: getattr(value, name, msgspec.UNSET) for name in keys}
    given = {name: part for name, part in fields.items() if part is not msgspec.UNSET}
    return tag_of(cls) | {keys[name]: part for name, part in serialized(cls, given).items()}


def _declared_fields(value: Any) -> dict[str, Any] | None:
    cls = type(value)
    shape = None if isinstance(value, tuple) else shape_of(cls)
    if shape is None or shape.fields() is None:
        return None
    keys = keys_of(cls).written.items()
    return tag_of(cls) | {key: getattr(value, name) for name, key in keys if hasattr(value, name)}
