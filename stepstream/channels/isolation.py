"""Keeps one task's changes from everyone else.

A value is frozen once, when it is written. After that it is shared, except for the mutable models
inside it: those are lent out as copies (see `loans`), and the originals never leave the engine.
"""

from collections.abc import Iterable
from contextlib import suppress
from operator import is_
from typing import TYPE_CHECKING, Any

from stepstream.channels.collector import uncollected
from stepstream.channels.columns import MANY, Groups, contents_with, inner_columns, rebuilt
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
    all_atoms,
    fresh_positions,
    seal_all,
    seal_dict,
    seal_list,
    seal_set,
)
from stepstream.channels.shapes import shape_of

if TYPE_CHECKING:
    from stepstream.channels.loans import Loan

MAX_DEPTH = 100
TOO_DEEP = f"refers to itself, or is nested more than {MAX_DEPTH} deep"

_EMPTY = ()
_NO_VALUE_HASH: tuple[Any, ...] = (None, object.__hash__)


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


def _nested(inner: int) -> int:
    """The traits of something whose parts have the traits `inner`."""
    return inner % NESTED | (inner // NESTED * 2 + 1) * NESTED


def _freeze_list(value: list[Any], old: Any, loan: "Loan | None", depth: int) -> FrozenList:
    if all_atoms(map(type, value)):
        return seal_list(value, 0)
    known = old if type(old) is FrozenList and not old.traits & UNSEALED else None
    if not known and len(value) > MANY:
        first = freeze(value[0], None, loan, depth)  # alone, so that a cycle is met cheaply
        rest, traits = uncollected(_freeze_all, value[1:], loan, depth)
        return seal_list([first, *rest], traits | traits_of(first))
    frozen = seal_list(value, known.traits if known else 0)
    for i in fresh_positions(known, value) if known else range(len(value)):
        item = freeze(value[i], None, loan, depth)
        list.__setitem__(frozen, i, item)
        frozen.traits |= traits_of(item)
    return frozen


def _freeze_all(values: list[Any], loan: "Loan | None", depth: int) -> tuple[list[Any], int]:
    """`values` frozen, by columns, with their traits. The same list, if each was frozen already."""
    groups, frozen, traits = Groups(values), [], 0
    for group in groups.lists:
        items, theirs = _freeze_alike(group, loan, depth)
        frozen.append(items)
        traits |= theirs
    return groups.join(frozen), traits


def _freeze_alike(group: list[Any], loan: "Loan | None", depth: int) -> tuple[list[Any], int]:
    kind = type(group[0])
    if kind in ATOMS:
        return group, 0
    shape, is_frozen = shape_of(kind), kind is FrozenList or kind is FrozenDict
    may_be_lent = shape is not None and loan is not None and loan.has_originals
    if is_frozen or may_be_lent or depth >= MAX_DEPTH or (columns := inner_columns(group)) is None:
        items = [freeze(value, None, loan, depth) for value in group]
        return _unless_same(items, group), traits_of_all(items)
    changed, inner = {}, 0
    for name, column in columns.items():
        frozen, traits = _freeze_all(column, loan, depth + 1)
        inner |= traits
        if frozen is not column:
            changed[name] = frozen
    if shape is not None:
        return rebuilt(group, changed), _nested(inner | (COPIED if shape.mutable else 0))
    sealed = seal_all(kind, contents_with(group, changed), len(group), inner)
    for each in sealed if inner & UNSEALED else ():  # these traits cost too much to be guessed
        each.traits = traits_of_all(each.values() if kind is dict else each)
    return sealed, _nested(inner | CONTAINER)


def _unless_same(converted: list[Any], values: list[Any]) -> list[Any]:
    return values if all(map(is_, converted, values)) else converted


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
        if all_atoms(map(type, value)):
            return list(value)
        first = thaw(value[0])  # alone, so that a cycle is met cheaply
        return [first, *uncollected(thaw_all, value[1:])]
    if kind is set:
        return set(value)
    if kind in ATOMS or (shape := shape_of(kind)) is None:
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
    if (columns := inner_columns(group)) is None:
        return _unless_same(list(map(thaw, group)), group)
    thawed = {name: thaw_all(column) for name, column in columns.items()}
    changed = {name: column for name, column in thawed.items() if column is not columns[name]}
    if shape_of(kind) is not None:
        return rebuilt(group, changed)
    plain: Any = dict if isinstance(group[0], dict) else list
    return list(map(plain if changed else plain.copy, contents_with(group, changed)))
