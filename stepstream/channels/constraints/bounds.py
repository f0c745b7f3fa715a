"""The constraints of `msgspec.Meta` and of the annotated-types package, which share their names.

Neither library can judge a Python value as it stands: one only declares, and the other converts.
"""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import UNSET, Meta

from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.validator import FieldScope, Validator

_Test = Callable[[Any, Any], Any]


def _is_in_zone(value: Any, zone: Any) -> bool:
    """`zone` is True or `...` for any zone, False or None for none, or else a zone or its name."""
    if zone is False or zone is None:
        return value.tzinfo is None
    if value.tzinfo is None:
        return False
    return zone is True or zone is ... or zone in (value.tzinfo, str(value.tzinfo))


_TESTS: dict[str, tuple[_Test, str]] = {
    "gt": (operator.gt, "be greater than {}"),
    "ge": (operator.ge, "be at least {}"),
    "lt": (operator.lt, "be less than {}"),
    "le": (operator.le, "be at most {}"),
    "multiple_of": (lambda value, factor: value % factor == 0, "be a multiple of {}"),
    "min_length": (lambda value, least: len(value) >= least, "have a length of at least {}"),
    "max_length": (lambda value, most: len(value) <= most, "have a length of at most {}"),
    "pattern": (lambda value, pattern: re.search(pattern, value), "match the pattern {!r}"),
    "func": (lambda value, predicate: predicate(value), "satisfy {}"),
    "tz": (_is_in_zone, "be in the time zone {}"),
}
"""By the attribute that holds a bound: its test, and what a message says that a value must do."""


class Bounds(Validator):
    """Judges a value by bounds, each a name from the table above with its limit."""

    def __init__(self, limits: list[tuple[str, Any]]) -> None:
        self._limits = limits

    def run(self, value: Any, inner: Callable[[Any], Any], scope: FieldScope) -> Any:
        value = inner(value)
        if value is not None and value is not UNSET:  # an optional field has no value to judge
            for name, limit in self._limits:
                if not _TESTS[name][0](value, limit):
                    words = f" must {_demand(name, limit)}"
                    raise Misfit(words.__str__)
        return value


def _demand(name: str, limit: Any) -> str:
    if name == "tz" and (limit is None or limit is ... or isinstance(limit, bool)):
        return "have a time zone" if limit else "have no time zone"
    return _TESTS[name][1].format(getattr(limit, "__name__", limit))


def bounds_in(marks: Iterable[Any], has_plugin: bool) -> Bounds | None:
    """The bounds among `marks`. A plugin that runs them sees to most of annotated-types' itself."""
    limits = [limit for mark in marks for limit in _limits_of(mark, has_plugin)]
    return Bounds(limits) if limits else None


def _limits_of(mark: Any, has_plugin: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(mark, Meta):
        found = ((name, getattr(mark, name, None)) for name in _TESTS)
        yield from ((name, limit) for name, limit in found if limit is not None)
    elif hasattr(type(mark), "__is_annotated_types_grouped_metadata__"):
        for member in mark:
            yield from _limits_of(member, has_plugin)
    elif any(base.__module__ == "annotated_types" for base in type(mark).__mro__):
        names = ("tz",) if has_plugin else _TESTS
        yield from ((name, getattr(mark, name)) for name in names if hasattr(mark, name))
