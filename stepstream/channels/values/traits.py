"""Works out a frozen value's *traits*: the bits, defined in `frozen`, that sum up its parts."""

from collections.abc import Iterable
from typing import Any

from stepstream.channels.types.shape import Shape
from stepstream.channels.values.frozen import (
    ATOMS,
    CONTAINER,
    COPIED,
    FOREIGN,
    NESTED,
    OPAQUE,
    UNGUARDED,
    FrozenDict,
    FrozenList,
    FrozenSet,
)
from stepstream.channels.values.shapes import shape_of

_EMPTY = ()
_NO_VALUE_HASH: tuple[Any, ...] = (None, object.__hash__)


def traits_of(value: Any) -> int:
    """The traits of a frozen value."""
    kind = type(value)
    if kind is FrozenList or kind is FrozenDict or kind is FrozenSet:
        return nested(value.traits | CONTAINER)
    if kind in ATOMS:
        return 0
    if kind is list:  # as a shape opens a collection
        return nested(traits_of_all(value))
    shape = shape_of(kind)
    if shape is not None:
        return traits_of_model(shape, traits_of_all(inner_parts(shape.parts(value))))
    # A class that hashes by value has promised that its instances do not change.
    return FOREIGN | (OPAQUE if kind.__hash__ in _NO_VALUE_HASH else 0)


def traits_of_all(values: Iterable[Any]) -> int:
    """The traits of all of `values`, or-ed together."""
    traits = 0
    for value in values:
        if type(value) is not str:
            traits |= traits_of(value)
    return traits


def traits_of_model(shape: Shape, inner: int) -> int:
    """The traits of a model whose parts have the traits `inner`."""
    if not shape.mutable:
        return nested(inner)
    # Its containers are copied with it, so none of them counts.
    return nested(inner & ~CONTAINER | COPIED | (0 if shape.guard else UNGUARDED))


def nested(inner: int) -> int:
    """The traits of something whose parts have the traits `inner`."""
    return inner % NESTED | (inner // NESTED * 2 + 1) * NESTED


def height(traits: int) -> int:
    """How many levels of nesting `traits` tell of."""
    return (traits // NESTED).bit_length()


def inner_parts(parts: Iterable[Any]) -> list[Any]:
    """Those of a model's parts that have to be looked into. Often there are none."""
    return [part for part in parts if type(part) not in ATOMS and part is not _EMPTY]
