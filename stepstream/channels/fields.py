"""One field of the state, as its annotation describes it."""

import inspect
from collections import abc
from contextlib import suppress
from typing import Any

from stepstream.channels.reducers import Reducer, as_reducer
from stepstream.channels.types.checks import ANYTHING, NOTHING, compile_check
from stepstream.channels.types.hints import (
    class_of,
    describe,
    is_typeddict,
    members,
    unwrap,
)
from stepstream.channels.types.registry import advice_on
from stepstream.channels.types.shape import Default
from stepstream.channels.values.comparing import same
from stepstream.errors import GraphError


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


_CONCRETE: dict[type, type] = {
    abc.Sequence: list,
    abc.MutableSequence: list,
    abc.Collection: list,
    abc.Iterable: list,
    abc.Mapping: dict,
    abc.MutableMapping: dict,
    abc.Set: set,
    abc.MutableSet: set,
}


class Field:
    """A field's type, default, reducer and privacy."""

    __slots__ = ("check", "default", "hint", "name", "private", "reducer")

    def __init__(self, name: str, hint: Any, default: Default, check_types: bool) -> None:
        self.name = name
        self.hint, metadata = unwrap(hint)
        self.check = compile_check(self.hint) if check_types else ANYTHING
        _refuse_foreign_marks(metadata, name)
        self.private = _is_private(metadata)
        self.reducer = _reducer_in(metadata, name)
        self.default: Default = default or (_empty_value_of(self.hint) if self.reducer else None)
        for member in members(self.hint):
            _, inner = unwrap(member)
            if _is_private(inner) or _reducer_in(inner, name):
                raise GraphError(
                    f"Field {name!r} has its reducer or Private inside a union, where it has no "
                    f"effect. Write Annotated[{describe(self.hint)}, ...] instead."
                )

    def misfit(self, value: Any, old: Any = NOTHING) -> str | None:
        """Why the frozen `value` does not fit this field, if it does not."""
        if type(value) in self.check.atoms or value is old:
            return None
        found = self.check.test(value, old)
        if found is None or (self.default is not None and same(value, self.default())):
            return None
        if self.private:  # a message may be streamed, so it shows no part of the value
            return f"{self.name} must be {describe(self.hint)}"
        return found.explain(self.name)


def _refuse_foreign_marks(metadata: tuple[Any, ...], name: str) -> None:
    for item in metadata:
        kind = item if isinstance(item, type) else type(item)
        advice = advice_on(kind)
        if advice is not None:
            raise GraphError(
                f"Field {name!r} is marked with {kind.__name__} ({advice}), "
                "which has no effect here."
            )


def _is_private(metadata: tuple[Any, ...]) -> bool:
    return any(item is Private or isinstance(item, Private) for item in metadata)


def _reducer_in(metadata: tuple[Any, ...], name: str) -> Reducer | None:
    functions = [item for item in metadata if callable(item) and not isinstance(item, type)]
    if not functions:
        return None
    function = functions[-1]
    try:
        with suppress(ValueError):  # some built-in functions have no signature
            inspect.signature(function).bind("old", "new")
        fits = not inspect.iscoroutinefunction(function)
    except TypeError:
        fits = False
    if not fits:
        raise GraphError(f"The reducer of field {name!r} must be a plain function of (old, new).")
    return as_reducer(function, *functions[-2:-1])


def _empty_value_of(hint: Any) -> Default:
    """What makes the empty value of `hint`, or of the first member of a union that has one."""
    options = [class_of(unwrap(member)[0]) for member in members(hint)]
    for cls in sorted(filter(None, options), key=lambda cls: cls is type(None)):
        make = dict if is_typeddict(cls) else _CONCRETE.get(cls, cls)
        with suppress(TypeError, ValueError):
            if make is not object:
                make()
                return make
    return None
