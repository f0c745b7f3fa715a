"""Keeps one task's changes from everyone else.

A value is frozen once, when it is written. After that it is shared, except for the mutable models
inside it: those are handed out as copies (see `copies`), and the originals never leave the engine.
"""

from collections.abc import Iterable
from contextlib import suppress
from operator import is_
from typing import Any, Protocol

from stepstream.channels.values.columns import MANY, Groups, contents_with, inner_columns, rebuilt
from stepstream.channels.values.frozen import (
    ATOMS,
    CONTAINER,
    COPIED,
    NESTED,
    OPAQUE,
    UNSEALED,
    FrozenDict,
    FrozenList,
    FrozenSet,
    all_atoms,
    fresh_positions,
    seal_all,
    seal_dict,
    seal_list,
    seal_set,
)
from stepstream.channels.values.shapes import shape_of

MAX_DEPTH = 100
TOO_DEEP = f"refers to itself, or is nested more than {MAX_DEPTH} deep"

_REPEATS_ALLOWED = 250_000
_REPEATS_PER_PART = 1000
_EMPTY = ()
_NO_VALUE_HASH: tuple[Any, ...] = (None, object.__hash__)


class TooRepetitive(RecursionError):
    """A value holds the same parts so many times over that it could not be copied or stored."""


def too_large(error: RecursionError) -> str:
    """What is wrong with a value that could not be frozen, as the end of a sentence about it."""
    return str(error) if isinstance(error, TooRepetitive) else TOO_DEEP


class HandedOut(Protocol):
    """Knows the copies of mutable models that were handed out. `copies.Copies` is one."""

    @property
    def has_originals(self) -> bool: ...
    def original_of(self, value: Any) -> Any: ...


def freeze(value: Any, old: Any = None, copies: HandedOut | None = None) -> Any:
    """A version of `value` that nobody else can change.

    What `value` shares with the frozen value `old` is not looked at again. Raises RecursionError
    for a value that is past a limit, which `too_large` explains.
    """
    kind = type(value)
    if kind is str or value is old or kind in ATOMS:
        return value
    if kind is list and all_atoms(map(type, value)):  # the commonest write, at the least cost
        return seal_list(value.copy(), 0)
    return _Freezer(copies).freeze(value, old, 0)


class _Freezer:
    """Freezes one value. A part that it holds in several places is frozen once, and shared.

    A copy or a store has that part once for each place, so the repeats are counted and limited.
    """

    __slots__ = ("_copies", "_done", "_repeated", "_visited")

    def __init__(self, copies: HandedOut | None) -> None:
        self._copies = copies
        self._done: dict[int, tuple[Any, Any, int]] = {}
        """By id: each part, its frozen version, and how many parts it stands for."""
        self._visited = self._repeated = 0

    def freeze(self, value: Any, old: Any, depth: int) -> Any:
        kind = type(value)
        if kind is str or value is old or kind in ATOMS:
            return value
        if kind is FrozenList or kind is FrozenDict or kind is FrozenSet:
            if not value.traits & COPIED and depth + _height(value.traits) < MAX_DEPTH:
                return value
            kind, old = kind.__bases__[0], None
        if id(value) in self._done:
            return self._again(value, depth)
        if depth >= MAX_DEPTH:
            raise RecursionError(TOO_DEEP)
        before = self._visited + self._repeated
        self._visited += 1
        if kind is list:
            frozen: Any = self._list(value, old, depth + 1)
        elif kind is dict:
            frozen = self._dict(value, old, depth + 1)
        elif kind is set:
            frozen = seal_set(set(value), traits_of_all(value) & OPAQUE)
        else:
            frozen = self._model(value, depth + 1)
        self._done[id(value)] = (value, frozen, self._visited + self._repeated - before)
        return frozen

    def _again(self, value: Any, depth: int) -> Any:
        """The frozen version of a part that was met before, if the repeats are within the limit."""
        _, frozen, size = self._done[id(value)]
        self._repeated += size
        if self._repeated > max(_REPEATS_ALLOWED, _REPEATS_PER_PART * self._visited):
            raise TooRepetitive(
                f"holds the same parts so many times over that a copy would have more than "
                f"{_REPEATS_PER_PART:,} times as many"
            )
        if size > 1 and depth + _height(traits_of(frozen)) > MAX_DEPTH:
            raise RecursionError(TOO_DEEP)
        self._visited += 1
        return frozen

    def _model(self, value: Any, depth: int) -> Any:
        shape, copies = shape_of(type(value)), self._copies
        if shape is None or (not shape.mutable and not _inner(shape.parts(value))):
            return value
        original = None if copies is None else copies.original_of(value)
        if original is not None:
            return original
        return shape.map(value, lambda part: self.freeze(part, None, depth))

    def _list(self, value: list[Any], old: Any, depth: int) -> FrozenList:
        if all_atoms(map(type, value)):
            return seal_list(value.copy(), 0)
        known = old if type(old) is FrozenList and not old.traits & UNSEALED else None
        if not known and len(value) > MANY:
            first = self.freeze(value[0], None, depth)  # alone, so that a cycle is met cheaply
            rest, traits = self._all(value[1:], depth)
            return seal_list([first, *rest], traits | traits_of(first))
        items, traits = value.copy(), known.traits if known else 0
        for i in fresh_positions(known, value) if known else range(len(value)):
            items[i] = item = self.freeze(value[i], None, depth)
            traits |= traits_of(item)
        return seal_list(items, traits)

    def _dict(self, value: dict[Any, Any], old: Any, depth: int) -> FrozenDict:
        items, traits = value.copy(), 0
        if all_atoms(map(type, value.values())):
            return seal_dict(items, traits)
        known: dict[Any, Any] = {}
        if type(old) is FrozenDict and not old.traits & UNSEALED:
            known, traits = old, old.traits
        for key, item in value.items():
            before = known.get(key)
            if item is not before and type(item) not in ATOMS:
                items[key] = item = self.freeze(item, before, depth)
                traits |= traits_of(item)
        return seal_dict(items, traits)

    def _all(self, values: list[Any], depth: int) -> tuple[list[Any], int]:
        """`values` frozen, by columns, with their traits. The same list, if all were frozen."""
        groups, frozen, traits = Groups(values), [], 0
        for group in groups.lists:
            items, theirs = self._alike(group, depth)
            frozen.append(items)
            traits |= theirs
        return groups.join(frozen), traits

    def _alike(self, group: list[Any], depth: int) -> tuple[list[Any], int]:
        """`_all` for values of one type."""
        kind, copies = type(group[0]), self._copies
        if kind in ATOMS:
            return group, 0
        shape, is_frozen = shape_of(kind), kind is FrozenList or kind is FrozenDict
        may_be_copies = shape is not None and copies is not None and copies.has_originals
        columns = None if is_frozen or may_be_copies or depth >= MAX_DEPTH else inner_columns(group)
        if columns is None:
            items = [self.freeze(value, None, depth) for value in group]
            return _unless_same(items, group), traits_of_all(items)
        self._visited += len(group)
        changed, inner = {}, 0
        for name, column in columns.items():
            frozen, traits = self._all(column, depth + 1)
            inner |= traits
            if frozen is not column:
                changed[name] = frozen
        if shape is not None:
            return rebuilt(group, changed), _nested(inner | (COPIED if shape.mutable else 0))
        sealed = seal_all(kind, contents_with(group, changed), len(group), inner)
        if inner & UNSEALED:  # a container that wrongly had these traits would be copied in vain
            for each in sealed:
                each.traits = traits_of_all(each.values() if kind is dict else each)
        return sealed, _nested(inner | CONTAINER)


def _height(traits: int) -> int:
    """How many levels of nesting `traits` tell of."""
    return (traits // NESTED).bit_length()


def _inner(parts: Iterable[Any]) -> list[Any]:
    """Those of a model's parts that have to be looked into. Often there are none."""
    return [part for part in parts if type(part) not in ATOMS and part is not _EMPTY]


def _nested(inner: int) -> int:
    """The traits of something whose parts have the traits `inner`."""
    return inner % NESTED | (inner // NESTED * 2 + 1) * NESTED


def _unless_same(converted: list[Any], values: list[Any]) -> list[Any]:
    """`converted`, or the very list `values` if nothing was replaced, so callers can use `is`."""
    return values if all(map(is_, converted, values)) else converted


def traits_of(value: Any) -> int:
    """The bits that sum up what a frozen value holds. They are defined in `frozen`."""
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
    """The traits of all of `values`, or-ed together."""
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
        if all_atoms(map(type, value)):
            return list(value)
        first = thaw(value[0])  # alone, so that a cycle is met cheaply
        return [first, *thaw_all(value[1:])]
    if kind is set:
        return set(value)
    shape = None if kind in ATOMS else shape_of(kind)
    if shape is None:
        return value
    if not shape.mutable and not _inner(shape.parts(value)):
        return value
    return shape.map(value, thaw)


def thaw_all(values: list[Any]) -> list[Any]:
    """`thaw` for each of `values`, by columns. The same list, if none needs a copy."""
    if len(values) <= MANY:
        return _unless_same(list(map(thaw, values)), values)
    groups = Groups(values)
    return groups.join(list(map(_thaw_alike, groups.lists)))


def _thaw_alike(group: list[Any]) -> list[Any]:
    kind = type(group[0])
    if kind in ATOMS:
        return group
    columns = inner_columns(group)
    if columns is None:
        return _unless_same(list(map(thaw, group)), group)
    thawed = {name: thaw_all(column) for name, column in columns.items()}
    changed = {name: column for name, column in thawed.items() if column is not columns[name]}
    if shape_of(kind) is not None:
        return rebuilt(group, changed)
    plain: Any = dict if isinstance(group[0], dict) else list
    return list(map(plain if changed else plain.copy, contents_with(group, changed)))
