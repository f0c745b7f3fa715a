"""Tells which annotations are pydantic's, and what the values of its stand-in classes are."""

import datetime as dt
import operator
import types
from collections.abc import Callable
from enum import Enum
from functools import reduce
from typing import Annotated, Any, Literal, get_args, get_origin

from stepstream.channels.types.hints import class_of, members

_HOOK = "__get_pydantic_core_schema__"
_MARK_MODULES = ("pydantic.", "annotated_types")
_CORE_TYPES: dict[str, Any] = {
    **{cls.__name__: cls for cls in (str, int, float, bool, bytes, list, dict)},
    **{cls.__name__: cls for cls in (dt.date, dt.datetime, dt.time, dt.timedelta)},
}


def is_model(cls: type) -> bool:
    # `import pydantic` does not load `BaseModel` yet, and asking for it here would.
    return hasattr(cls, "__pydantic_fields_set__")


def is_pydantics(cls: type) -> bool:
    """Whether a class is a model, a pydantic dataclass, or tells pydantic how to validate it."""
    is_core = str(cls.__module__).startswith("pydantic_core") and cls.__name__.endswith("Url")
    has_hook = hasattr(cls, _HOOK) and not is_stepstreams(getattr(cls, _HOOK))
    return is_core or is_model(cls) or has_hook or hasattr(cls, "__pydantic_validator__")


def is_stepstreams(function: Any) -> bool:
    """Whether a hook or a serializer only teaches pydantic one of stepstream's own classes."""
    return str(getattr(function, "__module__", None)).startswith("stepstream.")


def is_secret(cls: type) -> bool:
    return hasattr(cls, "get_secret_value")


def pydantic_marks(marks: tuple[Any, ...]) -> list[Any]:
    """Those of the items in an `Annotated` that mean something to pydantic."""
    return [
        mark
        for mark in marks
        if str(type(mark).__module__).startswith(_MARK_MODULES)
        or hasattr(mark, _HOOK)
        or hasattr(mark, "__get_pydantic_json_schema__")
    ]


def real_type_of(cls: Any) -> Any:
    """The type of the values of a class like `AwareDatetime`, which has no instances of its own."""
    if cls.__name__.startswith("IPvAny") and cls.__module__ == "pydantic.networks":
        import ipaddress

        kind = cls.__name__.removeprefix("IPvAny")
        return getattr(ipaddress, f"IPv4{kind}") | getattr(ipaddress, f"IPv6{kind}")
    if cls.__init__ is not object.__init__ or cls.__new__ is not object.__new__:
        return None
    from pydantic import TypeAdapter

    try:
        schema: Any = TypeAdapter(cls).core_schema
    except Exception:  # pydantic has several ways to say that a type has no schema
        return None
    if cls.__module__.startswith("pydantic."):  # whose validators are known to keep the type
        return _CORE_TYPES.get(schema.get("schema", schema)["type"], Any)
    return _CORE_TYPES.get(schema["type"])


def rewritten(hint: Any, replace: Callable[[Any], Any]) -> Any:
    """`hint`, with each part for which `replace` gives another annotation replaced by that."""
    new = replace(hint)
    origin, args = get_origin(hint), get_args(hint)
    if new is not hint or origin in (None, Literal):
        return new
    if origin is Annotated:
        inner = rewritten(args[0], replace)
        return hint if inner is args[0] else Annotated[(inner, *args[1:])]
    new_args = tuple(rewritten(arg, replace) for arg in args)
    if all(map(operator.is_, new_args, args)):
        return hint
    if len(members(hint)) > 1:
        return reduce(operator.or_, new_args)
    return hint.copy_with(new_args) if type(hint) is not types.GenericAlias else origin[new_args]


def with_enum_values(hint: Any) -> Any:
    """`hint` as it is under `use_enum_values`, where a field holds the value of a member."""

    def replace(part: Any) -> Any:
        cls = class_of(part)
        if get_origin(part) is Literal:
            choices = get_args(part)
            values = [choice.value for choice in choices if isinstance(choice, Enum)]
            return Literal[(*values, *choices)] if values else part
        if cls is None or not issubclass(cls, Enum) or not len(cls):
            return part
        return Literal[tuple(member.value for member in cls)] | cls

    return rewritten(hint, replace)
