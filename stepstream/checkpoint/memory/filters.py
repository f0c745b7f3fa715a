"""`where=`: which items a search keeps.

A filter is decided on an item's packed value, so it means the same in every store and needs none of
the value's classes. Where bodies are plain, the database first throws out those that lack some
bytes which any match must have. That needs no index and no second copy of the value.
"""

import operator
import reprlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import msgpack

from stepstream.checkpoint.format.codec import TAG
from stepstream.checkpoint.memory.values import EXTRA_FIELDS, ValuePacker
from stepstream.errors import GraphError, did_you_mean

_ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_ORDERINGS)
_MOST_NEEDLES = 12
_TAGGED_LEAF = msgpack.encode({TAG: "", "v": None})[:3]
"""How the packed form of an enum's member, a decimal or a numpy number begins."""


class _Condition(NamedTuple):
    """A test of the field at `path`. `$in` and `$nin` may have any number of `operands`."""

    path: tuple[str, ...]
    operator: str
    operands: tuple[Any, ...]


class Filter:
    """The conditions in `where`, all of which an item must meet. Raises `GraphError`."""

    def __init__(self, where: object, packer: ValuePacker) -> None:
        if not isinstance(where, Mapping):
            raise _bad_filter(where)
        self._conditions = list(_conditions_in(where, ()))
        self._packer = packer

    def matches(self, packed: Any) -> bool:
        """Whether a packed value meets every condition."""
        for path, name, operands in self._conditions:
            field = packed
            for step in path:
                field = self._field_of(field, step)
            test = _ORDERINGS.get(name, operator.eq)
            is_met = False
            for operand in operands:
                is_met = is_met or self._holds(test, field, operand)
            if is_met is (name in ("$ne", "$nin")):
                return False
        return True

    def needles(self) -> list[list[bytes]]:
        """Lists of byte strings. The body of a matching item has one from each list."""
        lists, room = [], _MOST_NEEDLES
        for path, name, operands in self._conditions:
            if name in ("$eq", "$in") and 0 < len(operands) <= room:
                field = path[-1].rpartition(".")[2] if path else ""
                each = [_needles_for(field, operand) for operand in operands]
                if all(each):
                    lists.append([needle for needles in each for needle in needles])
                    room -= len(operands)
        return sorted(lists, key=len)

    def _field_of(self, packed: Any, name: str) -> Any:
        """The packed field, or None if there is none. A dot in `name` may lead into a field."""
        if type(packed) is not dict:
            return None
        if TAG in packed and name not in packed:
            packed = self._other_fields(packed)
        if name in packed:
            return packed[name]
        first, dot, rest = name.partition(".")
        return self._field_of(packed.get(first), rest) if dot else None

    def _other_fields(self, packed: dict[str, Any]) -> dict[Any, Any]:
        """The fields of a model with its undeclared ones, or the entries of a special dict."""
        if type(packed.get(EXTRA_FIELDS)) is dict:
            return packed | dict(packed[EXTRA_FIELDS])
        if packed[TAG] in ("dict", "Counter", "OrderedDict", "defaultdict"):
            entries = self._packer.rebuild_leniently(packed)
            return {key: self._packer.pack(value) for key, value in entries.items()}
        return packed

    def _holds(self, test: Callable[[Any, Any], Any], field: Any, operand: Any) -> bool:
        if type(field) is dict and TAG in field and type(operand) is str and field[TAG] != "str":
            field = field.get("v")  # an enum's member, a UUID or a date, by its text
        elif type(field) is dict or type(field) is list:
            field = self._packer.rebuild_leniently(field)
        if (type(field) is bool) != (type(operand) is bool) and type(field) in (bool, int, float):
            return False  # as in JSON, true is not 1
        try:
            return bool(test(field, operand))
        except (TypeError, ValueError, ArithmeticError):  # they are of kinds that have no order
            return False


def _conditions_in(where: Mapping[Any, Any], path: tuple[str, ...]) -> Iterator[_Condition]:
    for name, wanted in where.items():
        if not isinstance(name, str):
            raise _bad_filter(where)
        if not name.startswith("$"):
            if isinstance(wanted, Mapping) and wanted:
                yield from _conditions_in(wanted, (*path, name))
            else:
                yield _Condition((*path, name), "$eq", (wanted,))
        elif name not in _OPERATORS:
            raise GraphError(f"where has no operator {name!r}. {did_you_mean(name, _OPERATORS)}")
        elif name not in ("$in", "$nin"):
            yield _Condition(path, name, (wanted,))
        elif isinstance(wanted, list | tuple | set | frozenset):
            yield _Condition(path, name, tuple(wanted))
        else:
            raise GraphError(
                f"{name} takes a list, as in {{'kind': {{'{name}': ['fact', 'task']}}}}, "
                f"not {reprlib.repr(wanted)}."
            )


def _needles_for(field: str, operand: Any) -> list[bytes]:
    """A body in which `field` equals `operand` has one of these. None are known for most types."""
    with suppress(UnicodeEncodeError, OverflowError):
        if type(operand) is str:
            return [msgpack.encode(operand)]
        if type(operand) in (bool, int, float):
            endings = [*map(msgpack.encode, _spellings(operand)), _TAGGED_LEAF]
            return [field.encode() + ending for ending in endings]
    return []


def _spellings(number: float) -> list[float]:
    """The numbers that equal `number`, and that msgpack writes in different ways."""
    if type(number) is bool:
        return [number]
    if number == 0:
        return [0, 0.0, -0.0]
    return [int(number), float(number)] if number % 1 == 0 else [number]


def _bad_filter(given: object) -> GraphError:
    return GraphError(
        "where must be a dict of fields' names, such as {'kind': 'fact', 'stars': {'$gte': 4}}, "
        f"not {reprlib.repr(given)}."
    )
