"""Whether two values are alike in every part and type. `==` would take 1 for True."""

from collections.abc import Iterable
from itertools import chain, compress
from operator import is_not
from typing import Any

from stepstream.channels.values.columns import MANY, Groups, are_all, is_container, items_of
from stepstream.channels.values.frozen import ATOMS, FrozenDict, FrozenList, FrozenSet
from stepstream.channels.values.shapes import shape_of


def same(a: Any, b: Any) -> bool:
    """Whether `a` and `b` have the same types and contents, in the same order, at every depth.

    A frozen container counts as a plain one. An object with no shape is the same only as itself.
    """
    if a is b:
        return True
    kind, theirs = type(a), type(b)
    if kind is not theirs and _plain(kind) is not _plain(theirs):
        return False
    kind = _plain(kind)
    if kind in ATOMS:
        return repr(a) == repr(b) if kind is float else bool(a == b)
    if kind is not dict and kind is not list:
        shape = shape_of(kind)
        if shape is not None:
            a, b = shape.comparable(a, b)
            kind = dict
    if kind is dict or kind is list:
        if len(a) != len(b):
            return False
        return not a or (_each_same(a, b) and (kind is list or _each_same(a.values(), b.values())))
    if not isinstance(a, set) or a != b:
        return False
    twins = {member: member for member in b}
    return all(same(member, twins[member]) for member in a)


def _plain(kind: type) -> type:
    """The plain container type for a frozen one, and any other type as it is."""
    is_frozen = kind is FrozenDict or kind is FrozenList or kind is FrozenSet
    return kind.__bases__[0] if is_frozen else kind


def _each_same(ours: Iterable[Any], theirs: Iterable[Any]) -> bool:
    for a, b in zip(ours, theirs, strict=False):  # noqa: SIM110 - a generator would cost double
        if a is not b and not same(a, b):
            return False
    return True


def all_same(copies: list[Any], originals: list[Any]) -> bool:
    """`same` for each pair, by columns. The originals are frozen, so none refers to itself."""
    is_other = list(map(is_not, copies, originals))
    if not any(is_other):
        return True
    groups = Groups(list(compress(originals, is_other)))
    return all(map(_alike, groups.split(list(compress(copies, is_other))), groups.lists))


def _alike(copies: list[Any], originals: list[Any]) -> bool:
    """`all_same` for originals that have one type."""
    kind = _plain(type(originals[0]))
    if len(copies) <= MANY or not are_all(copies, kind):
        return _each_same(copies, originals)
    if is_container(kind):
        if list(map(len, copies)) != list(map(len, originals)):
            return False
        keys = chain.from_iterable
        if kind is dict and not all_same(list(keys(copies)), list(keys(originals))):
            return False
        return all_same(list(items_of(copies)), list(items_of(originals)))
    shape = shape_of(kind)
    if shape is None:
        return _each_same(copies, originals)
    ours, theirs = shape.columns(copies), shape.columns(originals)
    if not ours or not theirs:
        return _each_same(copies, originals)
    return not shape.differ_unseen(copies, originals) and all(
        all_same(ours[name], theirs[name]) for name in theirs
    )
