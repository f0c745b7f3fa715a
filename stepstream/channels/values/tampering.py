"""Finds, and undoes, changes that went past a frozen container's methods.

Code in C can write straight into a list or a dict: `heapq` does, and so does `eval` with the dict
that it is given for its globals. Nothing can stop that, so each frozen container keeps a plain copy
of itself, its `shadow`, and is compared with it afterwards.
"""

from collections.abc import Iterable
from itertools import chain, compress, repeat
from operator import and_, attrgetter, is_
from typing import Any

from stepstream.channels.values.columns import MANY, Groups, items_of
from stepstream.channels.values.frozen import (
    ATOMS,
    CONTAINER,
    NESTED,
    FrozenDict,
    FrozenList,
    FrozenSet,
    InPlaceError,
)
from stepstream.channels.values.shapes import shape_of

_CALL_COST = 16
"""A call in Python, beside one item of a pass at the speed of C, which costs 1."""

_shadow_of = attrgetter("shadow")
_traits_of = attrgetter("traits")


class TamperedError(InPlaceError):
    """A frozen container was found to have changed. Nothing says which task changed it."""


def tampered(where: str) -> TamperedError:
    """The error for a change that was found, and undone, in the place that `where` names."""
    return TamperedError(
        f"A list, dict or set in {where} was changed in place, by code such as heapq that gets "
        "past its methods. The change has been undone. Give that code a copy, such as "
        "list(value), and return the copy in the update."
    )


def check_intact(container: Any) -> None:
    """Raise if a frozen container itself, not counting what is inside its items, has changed."""
    if not _equal(container, container.shadow):
        _restore(container)
        raise tampered("the state")


def _equal(ours: Any, shadows: Any) -> bool:
    """Items that are the same object are not compared, so this runs their code only on a change."""
    try:
        return bool(ours == shadows)
    except Exception:
        return False


def _restore(container: Any) -> None:
    shadow = container.shadow
    plain = type(shadow)
    plain.clear(container)
    (list.extend if plain is list else plain.update)(container, shadow)


class Inspection:
    """Goes through frozen values, at any depth, and puts back each container that has changed."""

    __slots__ = ("_has_found", "_seen", "cost")

    def __init__(self) -> None:
        self.cost = 0
        """About how long it has taken, in the time that a pass in C needs for one item."""
        self._has_found = False
        self._seen: set[int] = set()

    def undo(self, value: Any) -> bool:
        """Undo the changes in `value`, and say whether there were any."""
        self._has_found = False
        self._look(value)
        return self._has_found

    def undo_all(self, values: list[Any]) -> bool:
        """Undo the changes in each of `values`, and say whether there were any."""
        self._has_found = False
        self._look_at_all(values)
        return self._has_found

    def _look(self, value: Any) -> None:
        kind = type(value)
        if kind is not FrozenList and kind is not FrozenDict and kind is not FrozenSet:
            if kind not in ATOMS:
                self._look_inside_models([value])
            return
        traits, shadow = value.traits, value.shadow
        self.cost += _CALL_COST + (len(shadow) if traits else len(shadow) // _CALL_COST)
        if traits == CONTAINER | NESTED and kind is FrozenList and self._are_intact_rows(value):
            return
        # A heap's items are often equal by their priority alone, so `==` would miss a swap.
        is_swapped = traits and kind is FrozenList and not all(map(is_, value, shadow))
        if is_swapped or not _equal(value, shadow):
            _restore(value)
            self._has_found = True
        if traits & CONTAINER and id(value) not in self._seen:
            self._seen.add(id(value))
            self._look_at_all(list(shadow.values()) if kind is FrozenDict else shadow)

    def _are_intact_rows(self, rows: FrozenList) -> bool:
        """The quickest way through a chat or a table, whose items hold only atoms."""
        self.cost += 3 * len(rows)
        try:
            return _equal(rows, [row.shadow for row in rows.shadow])
        except AttributeError:  # some are not containers
            return False

    def _look_at_all(self, values: list[Any]) -> None:
        if len(values) <= MANY:
            for value in values:
                self._look(value)
            return
        self.cost += 2 * len(values)
        for group in Groups(values).lists:
            kind = type(group[0])
            if kind is FrozenList or kind is FrozenDict or kind is FrozenSet:
                self._look_at_containers(group)
            elif kind not in ATOMS:
                self._look_inside_models(group)

    def _look_at_containers(self, group: list[Any]) -> None:
        """`_look` for many containers of one type, with no Python call for each."""
        shadows, traits = list(map(_shadow_of, group)), list(map(_traits_of, group))
        self.cost += 8 * len(group) + sum(map(len, shadows)) // _CALL_COST
        is_swapped = type(group[0]) is FrozenList and not all(
            map(is_, _joined(compress(group, traits)), _joined(compress(shadows, traits)))
        )
        if is_swapped or not _equal(group, shadows):
            for container in group:
                self._look(container)
        elif deep := self._unseen(compress(group, map(and_, traits, repeat(CONTAINER)))):
            self._look_at_all(list(items_of(deep)))

    def _look_inside_models(self, group: list[Any]) -> None:
        """Only copies of a mutable model leave the engine, so its containers are out of reach."""
        shape = shape_of(type(group[0]))
        if shape is not None and not shape.mutable:
            self.cost += _CALL_COST * len(group)
            self._look_at_all(list(_joined(map(shape.parts, self._unseen(group)))))

    def _unseen(self, values: Iterable[Any]) -> list[Any]:
        """Those of `values` that have yet to be opened. One may be held in many places."""
        fresh = {id(value): value for value in values if id(value) not in self._seen}
        self._seen.update(fresh)
        return list(fresh.values())


_joined = chain.from_iterable
