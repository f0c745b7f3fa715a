"""Finds a field's reducer and its `Private` mark, wherever its annotation has them.

A mark counts behind aliases, qualifiers and type variables, and on a member of a union. Further in,
it cannot mean anything for the field as a whole. There it is an error, since to pass over it would
stream a secret or lose writes.
"""

import inspect
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

from stepstream.channels.reducers import Reducer, as_reducer
from stepstream.channels.types.generics import is_alias
from stepstream.channels.types.hints import (
    class_of,
    describe,
    has_fields,
    known_field_hints,
    members,
    signature_of,
    unwrap,
)
from stepstream.channels.types.registry import advice_on, cached_by_class
from stepstream.errors import GraphError

_Marks = tuple[Any, ...]


class Private:
    """Marks a field that is stored but never streamed.

    Nodes and the run's result see its value. Streams show its default in its place, so a private
    field needs one, except in a TypedDict, from which it is left out.

    Example:
        ```python
        class State(Struct):
            token: Annotated[str, Private] = ""
        ```
    """


def read_marks(name: str, hint: Any) -> tuple[bool, Reducer | None]:
    """Whether the field `name` is private, and its reducer. Raises GraphError if unclear."""
    options = list(_options(hint))
    marks = [mark for _, own in options for mark in own]
    for bare, _ in options:
        if is_alias(bare):
            raise GraphError(
                f"Field {name!r} has the type {describe(bare)}, which uses a name that cannot be "
                "resolved. Define or import that name before the graph is built."
            )
    _refuse_foreign_marks(marks, name)
    is_private, reducer = any(map(_is_private, marks)), _reducer_of(options, name)
    inner, classes = _inside(bare for bare, _ in options)
    hidden = describe(hint) if any(map(_is_private, inner)) else _private_field_in(classes)
    if hidden is not None and not is_private:
        raise GraphError(
            f"Field {name!r} has Private inside {hidden}, but only a whole field can be kept out "
            f"of streams. Write Annotated[{describe(hint)}, Private], or move the secret to a "
            "field of its own."
        )
    # A nested class is not searched for reducers, since it may be the state of another graph.
    if reducer is None and any(map(_is_stray_reducer, inner)):
        raise GraphError(
            f"Field {name!r} has a reducer inside {describe(hint)}, where it has no effect. "
            f"Write Annotated[{describe(hint)}, reducer], with a reducer for the whole value."
        )
    return is_private, reducer


def _options(hint: Any, outer: _Marks = ()) -> Iterator[tuple[Any, _Marks]]:
    """Each member of a union, or else the bare type, with its own marks and those around it."""
    bare, marks = unwrap(hint)
    if len(members(bare)) == 1:
        yield bare, marks + outer
    else:
        for member in members(bare):
            yield from _options(member, marks + outer)


def _inside(hints: Iterable[Any]) -> tuple[list[Any], list[type]]:
    """The marks on `hints` and on their arguments, and the classes with fields that they name."""
    marks: list[Any] = []
    classes: list[type] = []
    pending, seen = list(hints), dict[int, Any]()
    while pending:
        bare, own = unwrap(pending.pop())
        marks += own
        if id(bare) in seen or get_origin(bare) in (Literal, type):
            continue
        seen[id(bare)] = bare  # which keeps the id its own
        pending += get_args(bare)
        cls = class_of(bare)
        if cls is not None and has_fields(cls):
            classes.append(cls)
    return marks, classes


@cached_by_class
def _inside_class(cls: type) -> tuple[list[str], list[type]]:
    """The fields of `cls` that have `Private` in them, and the classes that its fields name."""
    found = {name: _inside([hint]) for name, hint in known_field_hints(cls).items()}
    private = [name for name, (marks, _) in found.items() if any(map(_is_private, marks))]
    return private, [named for _, classes in found.values() for named in classes]


def _private_field_in(classes: list[type]) -> str | None:
    """A private field of one of `classes`, or of a class that they lead to, if there is one."""
    pending, seen = list(classes), set(classes)
    while pending:
        cls = pending.pop()
        private, named = _inside_class(cls)
        if private:
            return f"{cls.__name__}.{private[0]}"
        pending += set(named) - seen
        seen.update(named)
    return None


def _refuse_foreign_marks(marks: list[Any], name: str) -> None:
    for mark in marks:
        kind = mark if isinstance(mark, type) else type(mark)
        advice = advice_on(kind)
        if advice is not None:
            raise GraphError(
                f"Field {name!r} is marked with {kind.__name__} ({advice}), "
                "which has no effect here."
            )


def _is_private(mark: Any) -> bool:
    return mark is Private or isinstance(mark, Private)


def _is_function(mark: Any) -> bool:
    return callable(mark) and not isinstance(mark, type)


def _can_reduce(function: Any) -> bool:
    try:
        with suppress(ValueError):  # some built-in functions have no signature
            signature_of(function).bind("old", "new")
    except TypeError:
        return False
    return not inspect.iscoroutinefunction(function)


def _is_stray_reducer(mark: Any) -> bool:
    """A reducer with classes of its own is no slip: `Messages` is also used as a plain type."""
    if isinstance(mark, Reducer):
        return not mark.types
    return _is_function(mark) and _can_reduce(mark)


def _reducer_of(options: list[tuple[Any, _Marks]], name: str) -> Reducer | None:
    """The reducer on which the members of a union agree. `None` needs none of its own."""
    found = [(bare, list(filter(_is_function, marks))) for bare, marks in options]
    chosen = [functions for bare, functions in found if functions or bare is not type(None)]
    if not any(chosen):
        return None
    if any(functions[-1:] != chosen[0][-1:] for functions in chosen):
        union = " | ".join(describe(bare) for bare, _ in options)
        raise GraphError(
            f"Field {name!r} has a reducer inside a union, for only some of its types. "
            f"Write Annotated[{union}, reducer] instead."
        )
    functions = max(chosen, key=len)
    if not _can_reduce(functions[-1]):
        raise GraphError(f"The reducer of field {name!r} must be a plain function of (old, new).")
    return as_reducer(functions[-1], *functions[-2:-1])
