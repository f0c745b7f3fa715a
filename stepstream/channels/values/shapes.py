"""The shapes of the standard library's classes and of msgspec's, and `shape_of`, which finds one.

Any other library's classes get their shapes from a type plugin.
"""

import copy
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from inspect import getattr_static
from itertools import chain, repeat
from operator import attrgetter, is_, itemgetter, setitem
from typing import Any
from weakref import ref

import msgspec
from msgspec import Struct, structs

from stepstream.channels.types.registry import cached_by_class, plugin_of
from stepstream.channels.types.shape import Columns, Contents, Default, Shape
from stepstream.channels.values.frozen import (
    ATOMS,
    StandsIn,
    for_each,
)


def _constant(value: Any) -> Callable[[], Any]:
    return lambda: value


_dict_of = attrgetter("__dict__")
_copy_struct = Struct.__copy__  # type: ignore[attr-defined]


def columns_in_dicts(names: Collection[str], values: list[Any]) -> Columns | None:
    """`Shape.columns` for objects that have just these `names` in their `__dict__`."""
    with suppress(KeyError):
        dicts = list(map(_dict_of, values))
        if set(map(len, dicts)) == {len(names)}:
            return {name: list(map(itemgetter(name), dicts)) for name in names}
    return None


def dicts_with(values: list[Any], changed: Columns, make: Any = dict.copy) -> list[Contents]:
    """A copy of each object's `__dict__`, as `make` makes it, with the `changed` columns."""
    dicts: list[Contents] = list(map(make, map(_dict_of, values)))
    set_item = setitem if make is dict.copy else dict.__setitem__
    constants = {}
    for name, column in changed.items():
        if all(map(is_, column, repeat(column[0]))):
            constants[name] = column[0]
        else:
            for_each(set_item, dicts, repeat(name), column)
    if constants:
        for_each(dict.update, dicts, repeat(constants))
    return dicts


def instances_with(cls: type, **attributes: Iterable[Any]) -> list[Any]:
    """New instances, each with the next of `__dict__` and of any slots. No `__init__` is run."""
    dicts: Any = attributes["__dict__"]
    instances: list[Any] = list(map(object.__new__, repeat(cls, len(dicts))))
    for name, column in attributes.items():
        for_each(setter_of(cls, name), instances, column)
    return instances


@lru_cache(maxsize=1024)
def setter_of(cls: type, name: str) -> Any:
    """Sets a slot or the `__dict__` of an instance, at half the cost of `object.__setattr__`."""
    return next(vars(base)[name] for base in cls.__mro__ if name in vars(base)).__set__


class _Struct(Shape):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.mutable = not cls.__struct_config__.frozen
        self._has_dict: bool = cls.__struct_config__.dict
        self._has_hook = hasattr(cls, "__post_init__")
        if cls.__struct_config__.omit_defaults:
            defaults = zip(cls.__struct_fields__[::-1], cls.__struct_defaults__[::-1], strict=False)
            self.omitted = {name: d for name, d in defaults if type(d) in ATOMS or d == ()}

    def fields(self) -> dict[str, Default]:
        # structs.fields() would resolve the annotations, which fails for a local class.
        names, defaults = self.cls.__struct_fields__, self.cls.__struct_defaults__
        fields: dict[str, Default] = dict.fromkeys(names)
        for name, default in zip(reversed(names), reversed(defaults), strict=False):
            if default is not msgspec.NODEFAULT:
                is_factory = type(default).__module__ == "msgspec._core" and hasattr(
                    default, "factory"
                )
                fields[name] = default.factory if is_factory else _constant(default)
        return fields

    def allows(self, name: str) -> bool:
        return self._has_dict

    def open(self, value: Any) -> Contents:
        if not self._has_dict:
            return structs.asdict(value)
        return self._without_caches(structs.asdict(value) | value.__dict__)

    def parts(self, value: Any) -> Collection[Any]:
        return super().parts(value) if self._has_dict else structs.astuple(value)

    def columns(self, values: list[Any]) -> Columns | None:
        if self._has_dict:
            return None
        names, cells = self.cls.__struct_fields__, list[Any]()
        for_each(cells.extend, map(structs.astuple, values))
        return {name: cells[place :: len(names)] for place, name in enumerate(names)}

    def copies(self, values: list[Any], changed: Columns) -> list[Any]:
        copies = list(map(_copy_struct, values))
        for name, column in changed.items():
            for_each(structs.force_setattr, copies, repeat(name), column)
        return copies

    def build(self, contents: Contents) -> Any:
        names = self.cls.__struct_fields__
        if not self._has_hook and len(contents) == len(names):
            return self.cls(**contents)
        value = copy.copy(self._blank)
        for name, part in contents.items():
            structs.force_setattr(value, name, part)
        return value

    def constructor(self) -> Callable[[Contents], Any]:
        cls = self.cls
        if self._has_hook or cls.__match_args__ != cls.__struct_fields__:
            return self.build
        return lambda fields: cls(*fields.values())  # keywords would cost O(fields²)

    @cached_property
    def _blank(self) -> Any:
        """An instance to copy. Only a subclass can make one without running `__post_init__`."""
        hookless = type("Blank", (self.cls,), {"__post_init__": lambda _: None})
        blank = hookless(**dict.fromkeys(self.cls.__struct_fields__))
        structs.force_setattr(blank, "__class__", self.cls)
        return blank


class _Dataclass(Shape):
    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.mutable = not cls.__dataclass_params__.frozen
        self._names = tuple(self.fields())
        members = (getattr_static(cls, name, None) for name in self._names)
        has_descriptors = any(hasattr(type(member), "__set__") for member in members)  # or slots
        self._is_in_slots = not cls.__dictoffset__
        self._is_in_dict = bool(cls.__dictoffset__) and not has_descriptors
        self._assigns_plainly = self._is_in_dict and cls.__setattr__ is object.__setattr__

    def fields(self) -> dict[str, Default]:
        from dataclasses import MISSING, fields

        return {
            field.name: (None if field.default_factory is MISSING else field.default_factory)
            if field.default is MISSING
            else _constant(field.default)
            for field in fields(self.cls)
        }

    def allows(self, name: str) -> bool:
        return bool(self.cls.__dictoffset__)

    def open(self, value: Any) -> Contents:
        declared = {name: getattr(value, name) for name in self._names if hasattr(value, name)}
        return self._without_caches(declared | getattr(value, "__dict__", {}))

    def build(self, contents: Contents) -> Any:
        value = object.__new__(self.cls)
        if self._assigns_plainly:
            value.__dict__.update(contents)
            return value
        for name, part in contents.items():
            object.__setattr__(value, name, part)
        return value

    def columns(self, values: list[Any]) -> Columns | None:
        if self._is_in_slots:
            with suppress(AttributeError):  # a field with no default may never have been set
                return {name: list(map(attrgetter(name), values)) for name in self._names}
        return columns_in_dicts(self._names, values) if self._is_in_dict else None

    def copies(self, values: list[Any], changed: Columns) -> list[Any]:
        if not self._is_in_slots:
            return instances_with(self.cls, __dict__=dicts_with(values, changed))
        copies: list[Any] = list(map(object.__new__, repeat(self.cls, len(values))))
        for name in self._names:
            column = changed.get(name) or map(attrgetter(name), values)
            for_each(object.__setattr__, copies, repeat(name), column)
        return copies


class _NamedTuple(Shape):
    def fields(self) -> dict[str, Default]:
        defaults = {name: _constant(value) for name, value in self.cls._field_defaults.items()}
        return {name: defaults.get(name) for name in self.cls._fields}

    def open(self, value: Any) -> Contents:
        return dict(zip(self.cls._fields, value, strict=True))

    def build(self, contents: Contents) -> Any:
        return tuple.__new__(self.cls, [contents[name] for name in self.cls._fields])


class _Constant(Shape):
    """A tuple or a frozenset."""

    def open(self, value: Any) -> Contents:
        return {"v": list(value)}

    def build(self, contents: Contents) -> Any:
        return self.cls(contents["v"])

    def parts(self, value: Any) -> Collection[Any]:
        return value  # type: ignore[no-any-return]

    def map(self, value: Any, convert: Callable[[Any], Any]) -> Any:
        parts = [convert(part) for part in value]
        return value if all(map(is_, parts, value)) else self.cls(parts)


class _Collection(Shape):
    """A mutable collection other than a plain list, dict or set."""

    mutable = True

    def open(self, value: Any) -> Contents:
        if isinstance(value, bytearray):
            return {"v": bytes(value)}
        # A subclass's own methods may show less than it holds, as those of Django's QueryDict do.
        base = _base_of(value)
        is_dict = isinstance(value, dict)
        items = chain.from_iterable(base.items(value)) if is_dict else base.__iter__(value)
        contents: Contents = {"v": list(items)}
        if isinstance(value, deque):
            contents["maxlen"] = value.maxlen
        if isinstance(value, defaultdict):
            contents["default_factory"] = value.default_factory
        return contents | getattr(value, "__dict__", {})

    def build(self, contents: Contents) -> Any:
        attributes = dict(contents)
        items = attributes.pop("v")
        value = self.cls.__new__(self.cls)
        base = _base_of(value)
        if base is deque:
            base.__init__(value, items, attributes.pop("maxlen"))
        else:
            base.__init__(value, dict(pairs(items)) if isinstance(value, dict) else items)
        for name, part in attributes.items():
            setattr(value, name, part)
        return value


_COLLECTIONS = (Counter, OrderedDict, deque, bytearray, dict, list, set)


def _base_of(collection: Any) -> Any:
    return next(base for base in _COLLECTIONS if isinstance(collection, base))


def flatten(mapping: Mapping[Any, Any]) -> list[Any]:
    """Keys and values in turn. Unlike pairs, these keep their identity between calls."""
    return list(chain.from_iterable(mapping.items()))


def pairs(flat: list[Any]) -> Iterable[tuple[Any, Any]]:
    """The inverse of `flatten`."""
    return zip(flat[::2], flat[1::2], strict=True)


new_models: set[ref[type]] = set()
"""The model classes that have been met, and whose annotations the JSON writer has yet to read."""


def note_model(cls: type) -> None:
    """Add `cls` to `new_models`, without keeping it alive."""
    new_models.add(ref(cls, new_models.discard))


@cached_by_class
def shape_of(cls: type) -> Shape | None:
    """The shape of `cls`. None for plain containers, and for classes with no known parts."""
    if cls in (list, dict, set) or isinstance(cls, StandsIn):
        return None
    if cls in (tuple, frozenset):
        return _Constant(cls)
    from_plugin = plugin_of(cls).shape(cls)
    if from_plugin is not None:
        return from_plugin
    if issubclass(cls, Struct | tuple) or hasattr(cls, "__dataclass_fields__"):
        note_model(cls)
    if issubclass(cls, Struct):
        return _Struct(cls)
    if issubclass(cls, _COLLECTIONS):
        return _Collection(cls)
    if hasattr(cls, "__dataclass_fields__") and cls.__new__ is object.__new__:
        return _Dataclass(cls)
    if issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return _NamedTuple(cls)
    return None
