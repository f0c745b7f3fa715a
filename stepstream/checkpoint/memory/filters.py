"""`where=`: which items a search keeps.

A filter is decided on an item's packed value, so it means the same in every store and needs none of
the value's classes. Where bodies are plain, the database first throws out those whose bytes show
that they cannot match. That needs no other column, which encryption would have to hide.
"""

import operator
import reprlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import msgpack

from stepstream.checkpoint.format.codec import TAG
from stepstream.checkpoint.memory import numbers
from stepstream.checkpoint.memory.values import ValuePacker
from stepstream.checkpoint.sql.definitions import Dialect
from stepstream.errors import GraphError, did_you_mean

_ORDERINGS: dict[str, Callable[[Any, Any], Any]] = {
    "$gt": operator.gt,
    "$gte": operator.ge,
    "$lt": operator.lt,
    "$lte": operator.le,
}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_ORDERINGS)
_MOST_CLAUSES, _MOST_OPERANDS = 8, 16
_FIND_BYTES = {"sqlite": "instr(body, ?)", "postgres": "position(? IN body)"}
_TAGGED_LEAF = msgpack.encode({TAG: "", "v": None})[:3]
"""How the packed form of a value with a codec begins, such as one of numpy's booleans."""


class Clause(NamedTuple):
    """A piece of a statement, and a value for each `?` in it."""

    text: str
    parameters: Sequence[Any] = ()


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

    def clauses(self, dialect: Dialect) -> list[Clause]:
        """Tests in SQL that the plain body of every matching item passes, as few others do."""
        find = _FIND_BYTES[dialect]
        found = (_clause_for(each, find) for each in self._conditions[:_MOST_CLAUSES])
        return [clause for clause in found if clause is not None]

    def _field_of(self, packed: Any, name: str) -> Any:
        """The packed field, or None if there is none. A dot in `name` may lead into a field."""
        fields = self._packer.fields_of(packed)
        if name in fields:
            return fields[name]
        first, dot, rest = name.partition(".")
        return self._field_of(fields.get(first), rest) if dot else None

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


def _clause_for(condition: _Condition, find: str) -> Clause | None:
    """`find` is the SQL for where some bytes first are in the body, from 1, or else 0."""
    path, name, operands = condition
    if name in ("$ne", "$nin") or not 0 < len(operands) <= _MOST_OPERANDS:
        return None
    kinds, field = set(map(type, operands)), path[-1] if path else ""
    with suppress(UnicodeEncodeError, OverflowError):
        if kinds <= {int, float} and len(path) == 1 and field and "." not in field:
            return _compare_numbers(field, name, operands, find)
        if name not in _ORDERINGS and kinds in ({str}, {bool}):
            needles = list(map(msgpack.encode, operands))
            if kinds == {bool}:  # one byte is too common, so it is sought after its field's name
                start = field.rpartition(".")[2].encode()
                needles = [start + needle for needle in (*needles, _TAGGED_LEAF)]
            return Clause(f"({' OR '.join([f'{find} > 0'] * len(needles))})", needles)
    return None


def _compare_numbers(field: str, name: str, operands: Sequence[float], find: str) -> Clause:
    """If the field is no number, this compares other bytes, but then the item is no match."""
    marker, digits = numbers.marker_of(field), list(map(numbers.digits_of, operands))
    stored = f"substr(body, {find} + {len(marker)}, {numbers.DIGITS})"
    if name in ("$gt", "$gte"):
        return Clause(f"{stored} >= ?", [marker, *digits])
    if name in ("$lt", "$lte"):  # all but the greater numbers, so that `UNKNOWN` passes
        return Clause(f"{stored} NOT BETWEEN ? AND ?", [marker, digits[0] + b"0", b"g"])
    digits.append(numbers.UNKNOWN)
    return Clause(f"{stored} IN ({', '.join('?' * len(digits))})", [marker, *digits])


def _bad_filter(given: object) -> GraphError:
    return GraphError(
        "where must be a dict of fields' names, such as {'kind': 'fact', 'stars': {'$gte': 4}}, "
        f"not {reprlib.repr(given)}."
    )
