"""Applies the serializers in the annotations of a dataclass, Struct, named tuple or TypedDict.

A serializer is a mark in `Annotated` that a type plugin knows, such as pydantic's
`PlainSerializer` or `Field(exclude=True)`. It often masks a secret, so a value that does not look
as its annotation says goes through it all the same. A library's own models are left to its plugin.
"""

from collections import deque
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, get_args

from msgspec import UNSET

from stepstream.channels.types.checks import NOTHING, Check, compile_check
from stepstream.channels.types.hints import (
    class_of,
    is_typeddict,
    known_field_hints,
    members,
    unwrap,
)
from stepstream.channels.types.layout import (
    has_serializer,
    is_array_like,
    is_fixed_tuple,
    item_hint,
    item_hints,
    serializer_in,
)
from stepstream.channels.types.registry import cached_by_class


def serialized(cls: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """The `fields` of an instance of `cls`, by name, as their serializers leave them.

    A field that is excluded is left out, or is None where the JSON is an array of the fields.
    """
    written = _write_fields(_field_writers(cls), fields)
    return dict.fromkeys(fields) | written if is_array_like(cls) else written


def _write_fields(writers: Mapping[str, "_Writer"], fields: Mapping[str, Any]) -> dict[str, Any]:
    written = ((n, writers[n].write(part) if n in writers else part) for n, part in fields.items())
    return {name: part for name, part in written if part is not UNSET}


@cached_by_class
def _field_writers(cls: type) -> dict[str, "_Writer"]:
    return {name: _Writer(hint) for name, hint in known_field_hints(cls).items()}


class _Writer:
    """Serializes the values of one annotation.

    The writers of its parts are made on first use, since an annotation may contain itself.
    """

    def __init__(self, hint: Any) -> None:
        self._hint, marks = unwrap(hint)
        self._has_serializer = has_serializer(hint)
        self._own = serializer_in(self._hint, marks)

    def write(self, value: Any) -> Any:
        if not self._has_serializer:
            return value
        try:
            return self._convert(value)
        except Exception:  # and never the value, which the serializer may be hiding
            return type(value).__name__

    @cached_property
    def _convert(self) -> Callable[[Any], Any]:
        cls = class_of(self._hint) or object
        if self._own is not None:
            return self._own
        if len(members(self._hint)) > 1:
            return self._union
        if is_typeddict(cls):
            return self._typeddict
        if is_fixed_tuple(self._hint):
            return self._fixed_tuple
        return self._mapping if issubclass(cls, Mapping) else self._collection

    @cached_property
    def _parts(self) -> list["_Writer"]:
        """The writers of a union's members, a tuple's places, or a collection's keys and items."""
        if len(members(self._hint)) > 1 or is_fixed_tuple(self._hint):
            return list(map(_Writer, get_args(self._hint)))
        if issubclass(class_of(self._hint) or object, Mapping):
            return list(map(_Writer, (*item_hints(self._hint), Any, Any)[:2]))
        return [_Writer(item_hint(self._hint))]

    @cached_property
    def _fields(self) -> dict[str, "_Writer"]:
        return {name: _Writer(hint) for name, hint in known_field_hints(self._hint).items()}

    @cached_property
    def _check(self) -> Check:
        return compile_check(self._hint)

    def _union(self, value: Any) -> Any:
        """Of the members that `value` fits, or else of all, one with a serializer comes first."""
        fitting = [part for part in self._parts if part._check.test(value, NOTHING) is None]
        return max(fitting or self._parts, key=lambda part: part._has_serializer).write(value)

    def _typeddict(self, value: Any) -> Any:
        return None if value is None else _write_fields(self._fields, value)

    def _fixed_tuple(self, value: Any) -> Any:
        if value is None:
            return None
        return [writer.write(part) for writer, part in zip(self._parts, value, strict=True)]

    def _mapping(self, value: Any) -> Any:
        if value is None:
            return None
        keys, items = self._parts
        return {keys.write(key): items.write(item) for key, item in value.items()}

    def _collection(self, value: Any) -> Any:
        [items] = self._parts
        if isinstance(value, list | tuple | set | frozenset | deque):
            return list(map(items.write, value))
        return None if value is None else items.write(value)  # a reducer may take a single item
