"""Reads annotations: what they wrap, which classes they name, and how a person would write them."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from stepstream.channels.types.registry import advice_on, plugin_of
from stepstream.channels.values.shapes import shape_of

LocalNames = Mapping[str, Any] | None

_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}
_resolved: WeakKeyDictionary[type, dict[str, Any]] = WeakKeyDictionary()


def unwrap(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """`hint` without aliases, qualifiers and `Annotated`, and the metadata that these carried."""
    metadata: tuple[Any, ...] = ()
    while True:
        origin = get_origin(hint)
        if origin is Annotated:
            hint, metadata = hint.__origin__, hint.__metadata__ + metadata
        elif getattr(origin, "_name", None) in _QUALIFIERS:
            hint = get_args(hint)[0]
        elif type(hint).__name__ == "TypeAliasType":
            hint = hint.__value__
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        else:
            return (type(None) if hint is None else hint), metadata


def members(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else `hint` alone."""
    return get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)


def class_of(hint: Any) -> type | None:
    """The class that `hint` names, such as `list` for `list[int]`."""
    cls = get_origin(hint) or hint
    return cls if isinstance(cls, type) and cls not in (Any, types.UnionType) else None


def is_typeddict(cls: Any) -> bool:
    """Like `typing.is_typeddict`, which does not know those of `typing_extensions`."""
    return isinstance(cls, type) and issubclass(cls, dict) and hasattr(cls, "__total__")


def has_fields(cls: type) -> bool:
    """Whether `cls` is a model or a TypedDict, as opposed to a collection or a scalar."""
    shape = None if is_typeddict(cls) else shape_of(cls)
    return is_typeddict(cls) or (shape is not None and shape.fields() is not None)


def field_hints(cls: Any, scope: LocalNames = None) -> dict[str, Any]:
    """The annotation of each field of a model or TypedDict. Raises NameError for an unknown name.

    `scope` holds names that the class's module lacks, such as the locals of a function.
    """
    hints = _resolved.get(cls)
    if hints is None:
        hints = plugin_of(cls).field_hints(cls, scope or {})
        if hints is None:
            hints = _annotations_of(cls, scope)
        _resolved[cls] = hints
    return hints


def _annotations_of(cls: type, scope: LocalNames) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError:
        names = {**(scope or {}), cls.__name__: cls}
        hints = typing.get_type_hints(cls, localns=names, include_extras=True)
    shape = None if is_typeddict(cls) else shape_of(cls)
    if shape is None:
        return hints
    return {name: hints.get(name, Any) for name in shape.fields() or ()}


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """Find the function that a partial, a decorator or a callable object stands for.

    Args:
        function: Any callable.

    Returns:
        The function whose annotations and docstring describe it.
    """
    function = inspect.unwrap(function)
    while isinstance(function, partial):
        function = inspect.unwrap(function.func)
    is_object = not inspect.isroutine(function) and not isinstance(function, type)
    return type(function).__call__ if is_object else function


def resolve(hint: Any, function: Callable[..., Any], scope: LocalNames = None) -> Any:
    """One annotation of `function`, evaluated if it is text. `Any` if that fails."""
    function = innermost(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", vars(module) if module else {})
    holder = types.SimpleNamespace(__annotations__={"hint": hint})
    try:
        return typing.get_type_hints(holder, names, dict(scope or {}), include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def reachable_classes(hints: Iterable[Any], scope: LocalNames = None) -> list[type]:
    """Every class that `hints` name, and that the fields of those classes name, and so on."""
    found: dict[type, None] = {}
    seen: dict[int, Any] = {}
    pending = list(hints)
    while pending:
        hint = pending.pop()
        if id(hint) in seen:
            continue
        seen[id(hint)] = hint
        hint, _ = unwrap(hint)
        is_literal = get_origin(hint) is Literal
        pending += map(type, get_args(hint)) if is_literal else get_args(hint)
        cls = class_of(hint)
        if cls is not None and cls not in found:
            found[cls] = None
            if has_fields(cls):
                with suppress(NameError):
                    pending += field_hints(cls, scope).values()
    return list(found)


def describe(hint: Any) -> str:
    """`hint` as a person would write it."""
    hint, _ = unwrap(hint)
    options = members(hint)
    if len(options) > 1:
        return " | ".join(map(describe, options))
    if get_origin(hint) is Literal:
        return " | ".join(map(repr, get_args(hint)))
    if hint is type(None) or hint is Ellipsis:
        return "..." if hint is Ellipsis else "None"
    name = getattr(get_origin(hint) or hint, "__name__", str(hint))
    return f"{name}[{', '.join(map(describe, get_args(hint)))}]" if get_args(hint) else name


def describe_value(value: Any) -> str:
    """Name the type of a value as a person would, for an error message.

    Args:
        value: Any value. A frozen list counts as a list, and so on.

    Returns:
        The name, followed by a plugin's advice on that class if there is any.
    """
    kind = type(value)
    name = describe(next((plain for plain in (list, dict, set) if kind == plain), kind))
    advice = advice_on(kind)
    return name if advice is None else f"{name} ({advice})"
