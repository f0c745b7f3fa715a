"""Copies of mutable models. Such a model cannot be frozen, so whoever is given one gets a copy."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from stepstream.channels.values.columns import MANY
from stepstream.channels.values.comparing import all_same, same
from stepstream.channels.values.freezing import thaw_all, traits_of
from stepstream.channels.values.frozen import (
    ATOMS,
    COPIED,
    FrozenDict,
    FrozenList,
    seal_dict,
    seal_list,
)
from stepstream.channels.values.shapes import shape_of


def _is_mutable(kind: type) -> bool:
    shape = shape_of(kind)
    return shape is not None and shape.mutable


class Copies:
    """The copies of mutable models that one task or reducer was given, each with its original.

    The originals tell afterwards which copies were changed, and stand in for those that were not.
    """

    __slots__ = ("_copies", "_fields", "_originals", "_places", "by_field")

    def __init__(self) -> None:
        self._copies: list[Any] = []
        self._originals: list[Any] = []
        self._fields: list[str] = []
        self._places: dict[int, int] = {}
        self.by_field: dict[str, Any] = {}
        """Each value that was handed out with copies in it, by the name of its field."""

    @property
    def has_originals(self) -> bool:
        return bool(self._copies)

    def _copy(self, models: list[Any], field: str) -> list[Any]:
        copies = thaw_all(models)
        self._copies += copies
        self._originals += models
        self._fields += [field] * len(models)
        return copies

    def with_copies(self, value: Any, field: str = "") -> Any:
        """The frozen `value`, with a copy in place of each mutable model."""
        shape = shape_of(type(value))
        if shape is not None and shape.mutable:
            return self._copy([value], field)[0]
        if not traits_of(value) & COPIED:
            return value
        if shape is not None:
            return shape.map(value, lambda part: self.with_copies(part, field))
        if isinstance(value, FrozenList):
            if len(value) > MANY and all(map(_is_mutable, set(map(type, value)))):
                return seal_list(self._copy(value.copy(), field), value.traits)
            return seal_list([self.with_copies(item, field) for item in value], value.traits)
        return seal_dict({k: self.with_copies(v, field) for k, v in value.items()}, value.traits)

    def original_of(self, value: Any) -> Any:
        """The original of `value`, if `value` is one of the copies and has not been changed."""
        known = len(self._places)  # the index by id is built on demand, as most tasks need none
        if known < len(self._copies):
            self._places.update(zip(map(id, self._copies[known:]), count(known)))
        place = self._places.get(id(value))
        original = None if place is None else self._originals[place]
        return original if original is not None and same(value, original) else None

    def changed(self) -> Iterator[tuple[str, Any, Any]]:
        """Each copy that its holder has changed, between its field and its original."""
        if all_same(self._copies, self._originals):
            return
        for copied, original, field in zip(
            self._copies, self._originals, self._fields, strict=True
        ):
            if not same(copied, original):
                yield field, copied, original


class Originals(Copies):
    """Stands in for `Copies` when a value comes from the engine, whose models need no copy."""

    __slots__ = ()

    has_originals = True

    def original_of(self, value: Any) -> Any:
        return value


def with_copies(value: Any) -> Any:
    """The frozen `value` for someone whose changes to it do not matter."""
    return value if type(value) in ATOMS else Copies().with_copies(value)


def copy_of_argument(arg: Any) -> tuple[Any, Copies | None]:
    """The frozen argument of a `Send` as its task gets it, and the copies that are in that.

    A dict stands for the state, so the task has its own top level, and its keys are the fields.
    """
    is_dict = type(arg) is FrozenDict
    if not traits_of(arg) & COPIED:
        return arg.copy() if is_dict else arg, None
    copies = Copies()
    if is_dict:
        return {key: copies.with_copies(item, key) for key, item in arg.items()}, copies
    return copies.with_copies(arg), copies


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
