"""Fills in type variables, in generic aliases and in the fields of generic classes."""

import sys
import types
import typing
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar, get_args, get_origin

_MOST_EXPANSIONS = 4096
_expansions: dict[tuple[int, ...], tuple[Any, Any]] = {}
"""By the ids of an alias and its arguments: the annotation, which keeps those alive, and its value.

An alias that refers to itself thus leads back to the same object, which is how readers notice.
"""


def is_alias(hint: Any) -> bool:
    """Whether `hint` is an alias made by a `type` statement, with or without arguments."""
    return type(get_origin(hint) or hint).__name__ == "TypeAliasType"


def alias_value(hint: Any) -> Any:
    """What the alias `hint` stands for. Raises NameError if that uses a name that is undefined."""
    alias = get_origin(hint) or hint
    key = (id(alias), *map(id, get_args(hint)))
    known = _expansions.get(key)
    if known is None:
        names = getattr(sys.modules.get(alias.__module__), "__dict__", {})
        own_names = {each.__name__: each for each in (alias, *alias.__type_params__)}
        value = evaluate(alias.__value__, names, own_names)
        bindings = dict(zip(alias.__type_params__, get_args(hint), strict=False))
        if len(_expansions) >= _MOST_EXPANSIONS:
            _expansions.clear()
        known = _expansions[key] = (hint, substitute(value, bindings))
    return known[1]


def evaluate(hint: Any, global_names: dict[str, Any], local_names: Mapping[str, Any]) -> Any:
    """`hint`, with each part that is written as text evaluated."""
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    hints = typing.get_type_hints(holder, global_names, dict(local_names), include_extras=True)
    return hints["hint"]


def bind(hints: dict[str, Any], generic: Any) -> dict[str, Any]:
    """The annotations of a class's fields as they are in `generic`, such as `Box[int]`."""
    parameters = getattr(get_origin(generic), "__parameters__", ())
    bindings = dict(zip(parameters, get_args(generic), strict=False))
    if not bindings:
        return hints
    return {name: substitute(hint, bindings) for name, hint in hints.items()}


def substitute(hint: Any, bindings: Mapping[Any, Any]) -> Any:
    """`hint`, with the types in `bindings` in place of their type variables."""
    if isinstance(hint, TypeVar):
        return bindings.get(hint, hint)
    parameters = getattr(hint, "__parameters__", ()) if get_origin(hint) is not None else ()
    if any(parameter in bindings for parameter in parameters):
        with suppress(TypeError):  # a variadic parameter, which is left open
            return hint[tuple(bindings.get(parameter, parameter) for parameter in parameters)]
    return hint
