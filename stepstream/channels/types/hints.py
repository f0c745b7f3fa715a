"""Reads annotations: what they wrap, which classes they name, and how a person would write them."""

import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Generic, Literal, TypeVar, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from stepstream.channels.types.generics import alias_value, bind, evaluate, is_alias
from stepstream.channels.types.registry import advice_on, cached_by_class, plugin_of
from stepstream.channels.values.shapes import shape_of

LocalNames = Mapping[str, Any] | None

_QUALIFIERS = {"Required", "NotRequired", "ReadOnly", "Final"}
_resolved: WeakKeyDictionary[type, dict[str, Any]] = WeakKeyDictionary()


def unwrap(hint: Any) -> tuple[Any, tuple[Any, ...]]:
    """`hint` without aliases, qualifiers and `Annotated`, and the metadata that these carried.

    An alias that uses an undefined name is left as it is. So is a type variable, unless its bound
    or its default carries metadata.
    """
    metadata: tuple[Any, ...] = ()
    while True:
        if isinstance(hint, type):
            return hint, metadata
        origin = get_origin(hint)
        if origin is Annotated:
            hint, metadata = hint.__origin__, hint.__metadata__ + metadata
        elif getattr(origin, "_name", None) in _QUALIFIERS:
            hint = get_args(hint)[0]
        elif is_alias(hint):
            try:
                hint = alias_value(hint)
            except NameError:
                return hint, metadata
        elif isinstance(hint, TypeVar) and _is_marked(_stand_in_for(hint)):
            hint = _stand_in_for(hint)
        elif isinstance(hint, typing.NewType):
            hint = hint.__supertype__
        else:
            return (type(None) if hint is None else hint), metadata


def _stand_in_for(variable: Any) -> Any:
    """The default of a type variable, or else its bound, or else None."""
    has_default = hasattr(variable, "has_default") and variable.has_default()
    with suppress(NameError):  # both may be evaluated only now
        return variable.__default__ if has_default else variable.__bound__
    return None


def _is_marked(hint: Any) -> bool:
    bare, metadata = unwrap(hint)
    return bool(metadata) or any(unwrap(member)[1] for member in members(bare))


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


@cached_by_class
def has_fields(cls: type) -> bool:
    """Whether `cls` is a model or a TypedDict, as opposed to a collection or a scalar."""
    shape = None if is_typeddict(cls) else shape_of(cls)
    return is_typeddict(cls) or (shape is not None and shape.fields() is not None)


def field_hints(cls: Any, scope: LocalNames = None) -> dict[str, Any]:
    """The annotation of each field of a model or TypedDict. Raises NameError for an unknown name.

    `cls` may have arguments, as in `Box[int]`, which then take the place of its type variables.
    `scope` holds names that the class's module lacks, such as the locals of a function.
    """
    if not isinstance(cls, type):
        return bind(field_hints(get_origin(cls), scope), cls)
    hints = _resolved.get(cls)
    if hints is None:
        hints = plugin_of(cls).field_hints(cls, scope or {})
        if hints is None:
            hints = _only_fields(cls, _with_bases_bound(cls, scope))
        _resolved[cls] = hints
    return hints


def known_field_hints(cls: Any) -> dict[str, Any]:
    """`field_hints`, with `Any` for each annotation that uses a name which is not defined.

    One field whose type is imported under `TYPE_CHECKING` thus does not hide what the others say.
    """
    with suppress(NameError):
        return field_hints(cls)
    origin = get_origin(cls) or cls
    hints = {}
    for base in reversed(origin.__mro__):
        names = getattr(sys.modules.get(base.__module__), "__dict__", {})
        for name, annotation in _own_annotations(base).items():
            hints[name] = Any
            with suppress(NameError, TypeError):  # the second for a ClassVar
                hints[name] = evaluate(annotation, names, {origin.__name__: origin})
    return bind(_only_fields(origin, hints), cls)


def _own_annotations(cls: type) -> Mapping[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(cls, format=Format.FORWARDREF)
    return inspect.get_annotations(cls)


def _as_written(cls: type, scope: LocalNames) -> dict[str, Any]:
    try:
        return typing.get_type_hints(cls, include_extras=True)
    except NameError:
        names = {**(scope or {}), cls.__name__: cls}
        return typing.get_type_hints(cls, localns=names, include_extras=True)


def _with_bases_bound(cls: type, scope: LocalNames) -> dict[str, Any]:
    """The annotations of `cls`, with those that it inherits from, say, `Base[int]` filled in."""
    hints = _as_written(cls, scope)
    for base in vars(cls).get("__orig_bases__", cls.__bases__):
        parent = class_of(base)
        if parent is not None and Generic in parent.__mro__[1:]:
            written = _as_written(parent, scope)
            inherited = bind(_with_bases_bound(parent, scope), base)
            hints |= {name: inherited[name] for name in written if hints[name] == written[name]}
    return hints


def _only_fields(cls: type, hints: dict[str, Any]) -> dict[str, Any]:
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


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    """Read a function's signature, even if its annotations use names that are not defined.

    From Python 3.14 on, `inspect.signature` evaluates the annotations, and so fails on a name that
    is imported under `TYPE_CHECKING`. Here such an annotation is given as text.

    Args:
        function: Any callable.
        follow_wrapped: Whether to read the function that a decorator wraps, and not its wrapper.

    Returns:
        The signature.

    Raises:
        ValueError: `function` has no signature, as some built-in functions have none.
        TypeError: `function` is not callable.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        signature = inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
        return signature.replace(
            parameters=[
                parameter.replace(annotation=_as_text(parameter.annotation))
                for parameter in signature.parameters.values()
            ],
            return_annotation=_as_text(signature.return_annotation),
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def _as_text(annotation: Any) -> Any:
    return annotation.__forward_arg__ if isinstance(annotation, typing.ForwardRef) else annotation


def return_hint(function: Callable[..., Any]) -> Any:
    """The annotation of what `function` returns. `Any` if it has none that can be evaluated."""
    try:
        declared = signature_of(function).return_annotation
    except (TypeError, ValueError):
        return Any
    return Any if declared is inspect.Signature.empty else resolve(declared, function)


def resolve(hint: Any, function: Callable[..., Any], scope: LocalNames = None) -> Any:
    """One annotation of `function`, evaluated if it is text. `Any` if that fails."""
    function = innermost(function)
    module = sys.modules.get(getattr(function, "__module__", ""))
    names = getattr(function, "__globals__", vars(module) if module else {})
    try:
        return evaluate(hint, names, {**(scope or {}), **_enclosed_names(function)})
    except (NameError, AttributeError, SyntaxError, TypeError):
        return Any


def _enclosed_names(function: Any) -> dict[str, Any]:
    """The classes that `function` uses from the function in which it was defined."""
    names = {}
    for place, cell in enumerate(getattr(function, "__closure__", None) or ()):
        with suppress(ValueError):  # the variable has yet to be assigned
            if isinstance(cell.cell_contents, type):
                names[function.__code__.co_freevars[place]] = cell.cell_contents
    return names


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
        pending += filter(None, [_stand_in_for(hint)] if isinstance(hint, TypeVar) else ())
        is_literal = get_origin(hint) is Literal
        pending += map(type, get_args(hint)) if is_literal else get_args(hint)
        cls = class_of(hint)
        if cls is not None and cls not in found:
            found[cls] = None
            pending += filter(None, [plugin_of(cls).checked_as(cls)])
            if has_fields(cls):
                with suppress(NameError):
                    pending += field_hints(cls, scope).values()
    return list(found)


def describe(hint: Any, _within: tuple[Any, ...] = ()) -> str:
    """`hint` as a person would write it."""
    bare, _ = unwrap(hint)
    if any(bare is outer for outer in _within):  # an alias that refers to itself
        return getattr(hint, "__name__", "...")
    hint, describe_part = bare, partial(describe, _within=(*_within, bare))
    options = members(hint)
    if len(options) > 1:
        return " | ".join(map(describe_part, options))
    if get_origin(hint) is Literal:
        return " | ".join(map(repr, get_args(hint)))
    if hint is type(None) or hint is Ellipsis:
        return "..." if hint is Ellipsis else "None"
    name = getattr(get_origin(hint) or hint, "__name__", str(hint))
    return f"{name}[{', '.join(map(describe_part, get_args(hint)))}]" if get_args(hint) else name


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
