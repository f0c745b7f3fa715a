"""Keeps one task's changes from everyone else.

A value is frozen once, when it is written. After that it is shared, except for the mutable models
inside it: those are lent out as copies, and the originals never leave the engine.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, compress, repeat
from operator import is_
from typing import Any

from stepstream.channels.frozen import (
    ATOMS,
    CONTAINER,
    COPIED,
    NESTED,
    OPAQUE,
    UNSEALED,
    FrozenDict,
    FrozenList,
    FrozenSet,
    fresh_positions,
    seal_dict,
    seal_flat_dicts,
    seal_list,
    seal_set,
)
from stepstream.channels.shapes import shape_of

MAX_DEPTH = 100
TOO_DEEP = f"refers to itself, or is nested more than {MAX_DEPTH} deep"

_EMPTY = ()
_MANY = 8
_only_dicts = frozenset({id(dict)}).issuperset
_NO_VALUE_HASH: tuple[Any, ...] = (None, object.__hash__)

all_atoms = ATOMS.issuperset
"""Called on `map(type, values)`, this passes over a flat container at the speed of C."""


def freeze(value: Any, old: Any = None, loan: "Loan | None" = None, depth: int = 0) -> Any:
    """A version of `value` that nobody else can change. Raises RecursionError past `MAX_DEPTH`.

    What `value` shares with the frozen value `old` is not looked at again.
    """
    kind = type(value)
    if kind is str or value is old or kind in ATOMS:
        return value
    if kind is FrozenList or kind is FrozenDict or kind is FrozenSet:
        if not value.traits & COPIED and depth + (value.traits // NESTED).bit_length() < MAX_DEPTH:
            return value
        kind, old = kind.__bases__[0], None
    if depth >= MAX_DEPTH:
        raise RecursionError(TOO_DEEP)
    if kind is list:
        return _freeze_list(value, old, loan, depth + 1)
    if kind is dict:
        return _freeze_dict(value, old, loan, depth + 1)
    if kind is set:
        return seal_set(value, traits_of_all(value) & OPAQUE)
    shape = shape_of(kind)
    if shape is None or (not shape.mutable and not _inner(shape.parts(value))):
        return value
    if loan is not None and (original := loan.original_of(value)) is not None:
        return original
    return shape.map(value, lambda part: freeze(part, None, loan, depth + 1))


def _inner(parts: Iterable[Any]) -> list[Any]:
    """Those of a model's parts that have to be looked into. Often there are none."""
    return [part for part in parts if type(part) not in ATOMS and part is not _EMPTY]


def are_flat_dicts(items: list[Any]) -> bool:
    """Whether `items` are plain dicts of atoms, as a chat history often is. At the speed of C."""
    values = chain.from_iterable(map(dict.values, items))
    return _only_dicts(map(id, map(type, items))) and all_atoms(map(type, values))


def _constant(values: list[Any], depth: int) -> int | None:
    """The traits of `values` if they are only atoms, tuples and frozen models, at any depth.

    A long conversation is such a list. This takes it a level at a time, mostly at the speed of C.
    """
    parts: list[Any] = []
    kinds = set(map(type, values)) - ATOMS
    for kind in kinds:
        if (shape := shape_of(kind)) is None or shape.mutable or depth >= MAX_DEPTH:
            return None
        of_kind = compress(values, map(is_, map(type, values), repeat(kind)))
        parts += shape.all_parts(of_kind)
    inner = _constant(parts, depth + 1) if kinds else None
    return 0 if not kinds else None if inner is None else _nested(inner)


def _nested(inner: int) -> int:
    """The traits of something whose parts have the traits `inner`."""
    return inner % NESTED | (inner // NESTED * 2 + 1) * NESTED


def _freeze_list(value: list[Any], old: Any, loan: "Loan | None", depth: int) -> FrozenList:
    if all_atoms(map(type, value)):
        return seal_list(value, 0)
    known = old if type(old) is FrozenList and not old.traits & UNSEALED else None
    if not known and depth < MAX_DEPTH and are_flat_dicts(value):
        return seal_list(seal_flat_dicts(value), CONTAINER | NESTED)
    if not known and len(value) > _MANY and (traits := _constant(value, depth)) is not None:
        return seal_list(value, traits)
    frozen = seal_list(value, known.traits if known else 0)
    for i in fresh_positions(known, value) if known else range(len(value)):
        item = freeze(value[i], None, loan, depth)
        list.__setitem__(frozen, i, item)
        frozen.traits |= traits_of(item)
    return frozen


def _freeze_dict(value: dict[Any, Any], old: Any, loan: "Loan | None", depth: int) -> FrozenDict:
    frozen = seal_dict(value, 0)
    if all_atoms(map(type, value.values())):
        return frozen
    known: dict[Any, Any] = {}
    if type(old) is FrozenDict and not old.traits & UNSEALED:
        known, frozen.traits = old, old.traits
    for key, item in value.items():
        if item is not (before := known.get(key)) and type(item) not in ATOMS:
            item = freeze(item, before, loan, depth)
            dict.__setitem__(frozen, key, item)
            frozen.traits |= traits_of(item)
    return frozen


def traits_of(value: Any) -> int:
    """The traits of a frozen value."""
    kind = type(value)
    inner: int
    if kind is FrozenList or kind is FrozenDict or kind is FrozenSet:
        inner = value.traits | CONTAINER
    elif kind in ATOMS:
        return 0
    elif kind is list:  # as a shape opens a collection
        inner = traits_of_all(value)
    elif (shape := shape_of(kind)) is not None:
        inner = traits_of_all(_inner(shape.parts(value))) | (COPIED if shape.mutable else 0)
    else:
        # A class that hashes by value has promised that its instances do not change.
        return OPAQUE if kind.__hash__ in _NO_VALUE_HASH else 0
    return _nested(inner)


def traits_of_all(values: Iterable[Any]) -> int:
    traits = 0
    if not all_atoms(map(type, values)):
        for value in values:
            traits |= traits_of(value)
    return traits


def thaw(value: Any) -> Any:
    """A deep, plain copy of `value`. Only what cannot change, or cannot be copied, is shared."""
    kind = type(value)
    if kind is FrozenList or kind is FrozenDict or kind is FrozenSet:
        if not value.traits & (CONTAINER | COPIED):
            return value.copy()
        if kind is FrozenList and value.traits == CONTAINER | NESTED:
            with suppress(TypeError):  # flat dicts, as a chat history often is, at the speed of C
                return list(map(dict.copy, value))
        kind = kind.__bases__[0]
    if kind is dict:
        copied = value.copy()
        for key, item in value.items():
            if type(item) not in ATOMS:
                copied[key] = thaw(item)
        return copied
    if kind is list:
        return list(value) if all_atoms(map(type, value)) else [thaw(item) for item in value]
    if kind is set:
        return set(value)
    if kind in ATOMS or (shape := shape_of(kind)) is None:
        return value
    if not shape.mutable and not _inner(shape.parts(value)):
        return value
    return shape.map(value, thaw)


def same(a: Any, b: Any) -> bool:
    """Whether two values are alike in every part and type. `==` would take 1 for True."""
    if a is b:
        return True
    kind, theirs = type(a), type(b)
    if kind is not theirs and _plain(kind) is not _plain(theirs):
        return False
    if (kind := _plain(kind)) in ATOMS:
        return repr(a) == repr(b) if kind is float else bool(a == b)
    if kind is not dict and kind is not list and (shape := shape_of(kind)) is not None:
        (a, b), kind = shape.comparable(a, b), dict
    if kind is dict or kind is list:
        if len(a) != len(b):
            return False
        return not a or (_all_same(a, b) and (kind is list or _all_same(a.values(), b.values())))
    if not isinstance(a, set) or a != b:
        return False
    twins = {member: member for member in b}
    return all(same(member, twins[member]) for member in a)


def _plain(kind: type) -> type:
    is_frozen = kind is FrozenDict or kind is FrozenList or kind is FrozenSet
    return kind.__bases__[0] if is_frozen else kind


def _all_same(ours: Iterable[Any], theirs: Iterable[Any]) -> bool:
    for a, b in zip(ours, theirs, strict=False):  # noqa: SIM110 - a generator would cost double
        if a is not b and not same(a, b):
            return False
    return True


class Loan:
    """The copies of mutable models that one borrower holds, each with its original."""

    __slots__ = ("_copies", "lent")

    def __init__(self) -> None:
        self._copies: dict[int, tuple[Any, Any, str]] = {}
        self.lent: dict[str, Any] = {}
        """What the borrower was given, by field."""

    def lend(self, value: Any, field: str = "") -> Any:
        """The frozen `value`, with a copy in place of each mutable model."""
        shape = shape_of(type(value))
        if shape is not None and shape.mutable:
            copied = shape.map(value, thaw)
            self._copies[id(copied)] = (copied, value, field)
            return copied
        if not traits_of(value) & COPIED:
            return value
        if shape is not None:
            return shape.map(value, lambda part: self.lend(part, field))
        if isinstance(value, FrozenList):
            return seal_list([self.lend(item, field) for item in value], value.traits)
        return seal_dict({k: self.lend(v, field) for k, v in value.items()}, value.traits)

    def original_of(self, value: Any) -> Any:
        """The original of `value`, if `value` is one of the copies and has not been changed."""
        entry = self._copies.get(id(value))
        return entry[1] if entry is not None and same(value, entry[1]) else None

    def changed(self) -> Iterator[tuple[str, Any]]:
        """Each copy that the borrower has changed, with the field it came from."""
        for copied, original, field in self._copies.values():
            if not same(copied, original):
                yield field, copied


class Originals(Loan):
    """In place of a loan, says that a value comes from the engine, so its models need no copy."""

    __slots__ = ()

    def original_of(self, value: Any) -> Any:
        return value


def lend(value: Any) -> Any:
    """The frozen `value` for someone whose changes to it do not matter."""
    return value if type(value) in ATOMS else Loan().lend(value)


def models_in(value: Any) -> Iterator[Any]:
    """Every mutable model in a frozen value, at any depth."""
    if not traits_of(value) & COPIED:
        return
    shape = shape_of(type(value))
    if shape is None:
        parts = value.values() if isinstance(value, dict) else value
    else:
        parts = shape.parts(value)
        if shape.mutable:
            yield value
    for part in parts:
        yield from models_in(part)
