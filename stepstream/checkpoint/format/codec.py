"""Turns values into a tree that msgpack holds exactly, and back.

JSON's types and bytes stand for themselves. Anything else becomes a dict whose "$" entry names its
class. A name is only ever looked up in a packer's own table. Nothing is unpickled, and nothing is
imported but a library that has a type plugin.
"""

from collections.abc import Callable, Iterable
from enum import Enum
from itertools import chain, repeat
from operator import contains
from typing import Any

from msgspec import msgpack

from stepstream.channels.types.registry import import_library_of, load_plugins, plugin_of
from stepstream.channels.types.shape import Shape
from stepstream.channels.values.columns import MANY, are_all, items_of
from stepstream.channels.values.frozen import FrozenDict, FrozenList, FrozenSet, all_atoms
from stepstream.channels.values.shadows import check_intact
from stepstream.channels.values.shapes import flatten, shape_of
from stepstream.checkpoint.format.standard_codecs import (
    SHORT_NAMED,
    STANDARD_TYPES,
    subclass_codec,
)
from stepstream.checkpoint.format.stored_names import stored_name
from stepstream.control import Codec

TAG = "$"


class Unstorable(Exception):
    """A value cannot be packed, or a packed value cannot be rebuilt."""


def bare_name(name: str) -> str:
    """A class's stored name, without its module."""
    return name.partition("[")[0].rpartition(".")[2] + "".join(name.partition("[")[1:])


def is_clean(text: str) -> bool:
    """Whether UTF-8 can hold `text`: it has no lone surrogate."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


_only_text = frozenset({str}).issuperset


def _are_bare_rows(items: list[Any], kind: type) -> bool:
    """Whether `items` are dicts of atoms with no tag, as a chat or a table often is."""
    is_flat = are_all(items, kind) and all_atoms(map(type, items_of(items)))
    return is_flat and not any(map(contains, items, repeat(TAG)))


def _as_it_is(items: list[Any]) -> list[Any] | None:
    """A copy of a list of atoms or of rows, if it is its own packed form."""
    if all_atoms(map(type, items)):
        packed = list(items)
    elif _are_bare_rows(items, FrozenDict) and _only_text(map(type, chain.from_iterable(items))):
        packed = list(map(dict.copy, items))
    else:
        return None
    try:
        msgpack.encode(packed)  # the quickest search for a huge int or a lone surrogate
    except (OverflowError, UnicodeEncodeError):
        return None
    return packed


class Packer:
    """Packs the values of the standard library's types, of the plugins' classes and of `types`.

    It also holds the table of stored names, in which an `Unpacker` looks classes up. A program may
    import a library late, so the plugins are asked whenever a class or a name is not in the table.
    """

    def __init__(
        self, types: Iterable[type | Codec[Any]] = (), *, open_ended: bool = False
    ) -> None:
        self._types = tuple(types)
        self._open_ended = open_ended
        self._entries: dict[type, tuple[str, Codec[Any] | Shape]] = {}
        self._by_name: dict[str, Codec[Any] | Shape] = {}
        self._unknown_names: set[str] = set()
        for entry in (*STANDARD_TYPES, *self._types):  # a later codec replaces an earlier one
            self._register(entry)

    @property
    def types(self) -> tuple[type | Codec[Any], ...]:
        """The classes and codecs that it was given."""
        return self._types

    def extended(
        self, types: Iterable[type | Codec[Any]] = (), open_ended: bool = False
    ) -> "Packer":
        """A packer that also knows `types`. An open-ended one packs any model, by its name."""
        more = [t for t in types if isinstance(t, Codec) or t not in self._entries]
        return Packer([*self._types, *more], open_ended=open_ended) if more or open_ended else self

    def _register(self, entry: type | Codec[Any]) -> None:
        cls: Any = entry.cls if isinstance(entry, Codec) else entry
        how: Codec[Any] | Shape | None
        if isinstance(entry, Codec):
            how = entry
        elif cls in self._entries:
            return
        else:
            how = subclass_codec(cls) if issubclass(cls, Enum) else shape_of(cls)
        if how is None:
            return
        name = cls.__name__ if cls in SHORT_NAMED else stored_name(cls)
        if self._by_name.get(name, how).cls is cls:
            self._by_name[name], self._entries[cls] = how, (name, how)

    def _ask_plugins(self) -> None:
        """Add what the plugins can store now, and then the subclasses of `str` and the like."""
        classes = [entry for entry in self._types if isinstance(entry, type)]
        for plugin in load_plugins():
            for codec in plugin.codecs():
                if codec.cls not in self._entries:
                    self._register(codec)
            classes += plugin.stored_classes()
        for cls in classes:
            self._register(cls)
            if cls not in self._entries:
                self._register(subclass_codec(cls) or cls)

    def lookup(self, name: str) -> Codec[Any] | Shape:
        """The class that was stored as `name`, even if it has moved to another module since."""
        if name not in self._by_name and name not in self._unknown_names:
            import_library_of(name)
            self._ask_plugins()
        if name not in self._by_name:
            self._unknown_names.add(name)
            bare = bare_name(name)
            moved = [
                how
                for known, how in list(self._by_name.items())
                if "." in known and bare_name(known) == bare
            ]
            if len({how.cls for how in moved}) != 1:
                raise Unstorable(
                    f"it holds a {bare}, and the graph knows {'more than one' if moved else 'no'} "
                    f"class of that name. List {name} in compile(types=[...])"
                )
            self._by_name[name] = moved[0]
        return self._by_name[name]

    def view(self, value: Any) -> list[Any] | dict[str, Any] | None:
        """The top level of `value`'s packed form, with its parts unpacked. None if it is a leaf."""
        kind = type(value)
        if kind is FrozenList or kind is FrozenDict or kind is FrozenSet:
            check_intact(value)  # or the log would refer to items that it does not have
        if kind is list or kind is FrozenList:
            return value  # type: ignore[no-any-return]
        if kind is dict or kind is FrozenDict:
            is_plain = (
                _only_text(map(type, value)) and TAG not in value and is_clean("".join(value))
            )
            return value if is_plain else {TAG: "dict", "v": flatten(value)}
        name, how = self._entries.get(kind, _UNKNOWN)
        if isinstance(how, Shape) and kind is not frozenset:  # a set's order differs once loaded
            try:
                contents = how.open(value)
            except (TypeError, ValueError) as error:
                raise Unstorable(f"its {bare_name(name)} could not be encoded: {error}") from error
            if omitted := how.omitted:
                parts = contents.items()
                return {TAG: name} | {k: v for k, v in parts if v is not omitted.get(k, _UNKNOWN)}
            return {TAG: name, **contents}
        return None

    def pack(self, value: Any) -> Any:
        """The packed form of `value`. Raises `Unstorable`."""
        kind = type(value)
        if kind is str:
            if value.isascii() or is_clean(value):
                return value
        elif kind is int:
            if -(2**63) <= value < 2**64:
                return value
        elif kind is float or kind is bool or kind is bytes or value is None:
            return value
        view = self.view(value)
        if view is None:
            return self._pack_leaf(value, set if kind is FrozenSet else kind)
        if isinstance(view, list):
            packed = _as_it_is(view) if len(view) > MANY else None
            return [self.pack(item) for item in view] if packed is None else packed
        return {key: self.pack(item) for key, item in view.items()}

    def _pack_leaf(self, value: Any, kind: type) -> Any:
        name, how = self._entries.get(kind, _UNKNOWN)
        if isinstance(how, Shape):
            return {TAG: name, "v": self.pack(list(value))}
        if how is not None:
            try:
                encoded = how.encode(value)
            except Exception as error:
                raise Unstorable(f"its {bare_name(name)} could not be encoded: {error}") from error
            return {TAG: name, "v": self.pack(encoded)}
        if self._learn(kind):
            return self.pack(value)
        needs_no_codec = shape_of(kind) is not None or subclass_codec(kind) is not None
        remedy = kind.__name__ if needs_no_codec else f"Codec({kind.__name__}, encode, decode)"
        raise Unstorable(
            f"it holds a {kind.__qualname__}, which could not be read back exactly. "
            f"List it in compile(types=[{remedy}])"
        )

    def _learn(self, kind: type) -> bool:
        """Add a class that is not in the table, if it can be stored after all. Say whether."""
        self._ask_plugins()
        stored_as = plugin_of(kind).stored_as(kind)
        if stored_as in self._entries:
            self._entries[kind] = self._entries[stored_as]
        elif self._open_ended:
            self._register(subclass_codec(kind) or kind)
        return kind in self._entries

    def explain(self, error: Unstorable, value: Any) -> str:
        """What `error` says, with the place in `value` that it is about."""
        path = self._place_of_fault(value)
        return f"at {path} {error}" if path else str(error)

    def _place_of_fault(self, value: Any) -> str:
        """The path to the part of `value` that cannot be packed, such as "['rows'][1].lock"."""
        try:
            view = self.view(value)
        except Unstorable:
            return ""
        parts: Iterable[tuple[str, Any]]
        if isinstance(value, dict):
            parts = ((f"[{key!r}]", part) for key, part in value.items())
        elif isinstance(value, list | tuple):
            parts = ((f"[{index}]", part) for index, part in enumerate(value))
        else:
            parts = ((f".{name}", part) for name, part in dict(view or {}).items())
        for step, part in parts:
            try:
                self.pack(part)
            except Unstorable:
                return step + self._place_of_fault(part)
        return ""


_UNKNOWN: tuple[str, None] = ("", None)


class Unpacker:
    """Rebuilds packed values. A lenient one leaves what it cannot rebuild in its packed form."""

    def __init__(self, packer: Packer, *, lenient: bool = False) -> None:
        self._lookup = packer.lookup
        self._lenient = lenient
        self._fields: dict[Shape, dict[str, Callable[[], Any] | None] | None] = {}
        self.known: dict[int, tuple[Any, Any]] = {}
        """By id, some packed containers with their values, so that a shared one stays shared."""
        self.exact = True
        """False once a model has needed a default: what was unpacked is not what is stored."""

    def unpack(self, packed: Any) -> Any:
        """The plain value of `packed`, or its `known` one."""
        kind = type(packed)
        if self.known and id(packed) in self.known:
            return self.known[id(packed)][1]
        if kind is list:
            if all_atoms(map(type, packed)):
                return packed.copy()
            if _are_bare_rows(packed, dict):
                return list(map(dict.copy, packed))
            return [self.unpack(item) for item in packed]
        if kind is not dict:
            return packed
        if all_atoms(map(type, packed.values())):
            contents = packed.copy()
        else:
            contents = {key: self.unpack(item) for key, item in packed.items()}
        name = contents.pop(TAG, None)
        if name is None:
            return contents
        try:
            return self._build(name, contents)
        except Exception as error:
            if self._lenient:
                return {TAG: name, **contents}
            if isinstance(error, Unstorable):
                raise
            raise Unstorable(f"its {bare_name(name)} cannot be rebuilt: {error}") from error

    def _build(self, name: str, contents: dict[str, Any]) -> Any:
        how = self._lookup(name)
        if isinstance(how, Codec):
            return how.decode(contents["v"])
        if how not in self._fields:
            self._fields[how] = how.fields()
        fields = self._fields[how]
        if how.omitted:
            contents = how.omitted | contents
        if fields is not None and fields.keys() != contents.keys():
            self._adapt(name, how, fields, contents)
        return how.build(contents)

    def _adapt(
        self, name: str, shape: Shape, fields: dict[str, Any], contents: dict[str, Any]
    ) -> None:
        """Fit the stored contents of a model to its class, which may have changed since."""
        for field in contents.keys() - fields.keys():
            if not shape.allows(field):
                raise Unstorable(
                    f"its {bare_name(name)} has the field {field!r}, which the class has lost"
                )
        for field in fields.keys() - contents.keys():
            if fields[field] is None:
                raise Unstorable(
                    f"its {bare_name(name)} lacks the field {field!r}, which has no default"
                )
            contents[field] = fields[field]()
            self.exact = False
