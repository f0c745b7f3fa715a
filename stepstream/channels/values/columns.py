"""Takes many values apart at once, and copies them, with no Python call for each.

A chat or a table is a long list of values of a few types. Those of one type are opened into
*columns*: a list for each field of a model, or one list of all that some containers hold. Whatever
is to be done to the parts is done to each column in the same way, so a tree goes level by level.
"""

from collections.abc import Iterable, Sequence
from itertools import chain, compress, islice, repeat
from operator import eq, is_, is_not
from typing import Any

from stepstream.channels.types.shape import Columns
from stepstream.channels.values.frozen import FrozenDict, FrozenList, all_atoms
from stepstream.channels.values.shapes import shape_of

MANY = 8
"""Up to this many values are quicker to take one at a time."""

_ITEMS = ""  # names the one column of containers


class Groups:
    """Sorts values into `lists` of one type each, and joins such lists in the first order."""

    __slots__ = ("_kinds", "_values", "lists")

    def __init__(self, values: list[Any]) -> None:
        self._values, self._kinds = values, list[int]()
        self.lists = [values]
        if not are_all(values, type(values[0])):
            # By id, because a frozen container's type passes for the plain one.
            self._kinds = list(map(id, map(type, values)))
            self.lists = self.split(values)

    def split(self, others: list[Any]) -> list[list[Any]]:
        """`others`, grouped as the values in the same places are."""
        if not self._kinds:
            return [others]
        kinds = dict.fromkeys(self._kinds)
        if len(kinds) <= MANY:
            return [list(compress(others, map(eq, self._kinds, repeat(kind)))) for kind in kinds]
        lists: dict[int, list[Any]] = {kind: [] for kind in kinds}
        for kind, other in zip(self._kinds, others, strict=True):
            lists[kind].append(other)
        return list(lists.values())

    def join(self, converted: Sequence[list[Any]]) -> list[Any]:
        """The lists as one, in the first order. The very list that was given, if none is new."""
        if all(map(is_, converted, self.lists)):
            return self._values
        if not self._kinds:
            return converted[0]
        rest = dict(zip(dict.fromkeys(self._kinds), map(iter, converted), strict=True))
        return list(map(next, map(rest.__getitem__, self._kinds)))


def are_all(values: Iterable[Any], kind: type) -> bool:
    """Whether each value has exactly this type."""
    return all(map(is_, map(type, values), repeat(kind)))


def _is_dict(kind: type) -> bool:
    return kind is dict or kind is FrozenDict


def is_container(kind: type) -> bool:
    """Whether `kind` is exactly a list, a dict or a tuple, frozen or not."""
    return _is_dict(kind) or kind is list or kind is FrozenList or kind is tuple


def items_of(containers: list[Any]) -> Iterable[Any]:
    """All that containers of one type hold. Of a dict, that is its values."""
    is_dict = _is_dict(type(containers[0]))
    return chain.from_iterable(map(dict.values, containers) if is_dict else containers)


def inner_columns(group: list[Any]) -> Columns | None:
    """Open values of one type into columns, leaving out the columns that hold only atoms.

    None means that the values must be taken one at a time: they are few, or have no columns.
    """
    kind = type(group[0])
    if len(group) <= MANY:
        return None
    if is_container(kind):
        if all_atoms(map(type, items_of(group))):
            return {}
        # One that is here twice may hold itself, and then each level would be wider than the last.
        held = list(filter(None, group))
        return {_ITEMS: list(items_of(held))} if len(set(map(id, held))) == len(held) else None
    shape = shape_of(kind)
    columns = None if shape is None else shape.columns(group)
    if columns is None:
        return None
    inner = {name: column for name, column in columns.items() if not all_atoms(map(type, column))}
    return None if inner and len(set(map(id, group))) < len(group) else inner


def contents_with(containers: list[Any], changed: Columns) -> Iterable[Any]:
    """For each container, what its type's constructor takes to make it again with `changed`."""
    if not changed:
        return containers
    items = repeat(iter(changed[_ITEMS]))
    if _is_dict(type(containers[0])):
        return map(zip, containers, items)
    return map(islice, items, map(len, containers))


def rebuilt(group: list[Any], changed: Columns) -> list[Any]:
    """Tuples or models of one type, with `changed` columns. Mutable ones are always copied."""
    shape = shape_of(type(group[0]))
    assert shape is not None
    if shape.mutable:
        return shape.copies(group, changed)
    if not changed:
        return group
    is_tuple = shape.cls is tuple
    copies = map(tuple, contents_with(group, changed)) if is_tuple else shape.copies(group, changed)
    return [
        copy if any(map(is_not, shape.parts(copy), shape.parts(value))) else value
        for value, copy in zip(group, copies, strict=True)
    ]
