"""Converts parsed JSON to the types that have no parts: numbers, dates, enums, paths and so on."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from stepstream.channels.types.codec_values import offered_value
from stepstream.channels.types.hints import class_of, describe, describe_value
from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.numbers import ExactFloat, digits_of, plain_json
from stepstream.channels.types.standard import Form, form_of
from stepstream.channels.types.to_json import FOR_CLIENTS, has_only_codec

Converter = Callable[[Any], Any]

PLAIN = (str, int, float, bool)


def scalar_converter(hint: Any) -> Converter:
    """The converter for an annotation that is no union, collection or model."""
    cls = class_of(hint)
    if get_origin(hint) is Literal or cls is None:
        return partial(_choice, hint, _by_json(get_args(hint)))
    if issubclass(cls, Enum):
        return partial(_member, cls, _by_json(cls.__members__.values()))
    if cls is Decimal:
        return _decimal
    form = None if cls in PLAIN else form_of(cls)
    if form is not None and form.schema is not None:
        return partial(_by_form, cls, form)
    return partial(offered_value, cls) if has_only_codec(cls) else partial(by_msgspec, hint)


def by_msgspec(hint: Any, data: Any) -> Any:
    """`data` as one of the types that msgspec reads, with any bounds that `hint` has."""
    if hint is type(data) and hint in PLAIN:
        return data
    try:
        return msgspec.convert(_whole(data) if hint is int else plain_json(data), hint)
    except (msgspec.ValidationError, TypeError, NameError) as error:
        cause = str(error)  # which is worth showing if it tells of a date's format, say
        raise wrong_type(hint, data, cause if cause.startswith("Invalid") else "") from None


def bounded(convert: Converter, bounds: list[msgspec.Meta], data: Any) -> Any:
    """Convert `data`, and have msgspec hold the result against `bounds`."""
    value = convert(data)
    kind = dict if isinstance(value, dict) else list if isinstance(data, list) else type(value)
    try:
        with suppress(TypeError):  # these bounds mean nothing for this type, such as None
            msgspec.convert(data if kind is list else value, Annotated[(kind, *bounds)])
    except msgspec.ValidationError as error:
        words = f": {error}"
        raise Misfit(lambda: words) from None
    return value


def wrong_type(hint: Any, data: Any, cause: str = "") -> Misfit:
    """The error for JSON that is of another kind than `hint` takes."""

    def words() -> str:
        kind = "float" if type(data) is ExactFloat else describe_value(data)
        got = repr(data)[:80] if isinstance(data, str) else kind
        return f" must be {describe(hint)}, not {got}" + (f" ({cause[:200]})" if cause else "")

    return Misfit(words, is_wrong_type=True)


def _whole(data: Any) -> Any:
    """JSON has one kind of number, so 1200.0 is an int. Any other value is left as it is."""
    if isinstance(data, float) and data.is_integer():
        exact = Decimal(digits_of(data))
        if exact == exact.to_integral_value():
            return int(exact)
    return data


def _decimal(data: Any) -> Any:
    return by_msgspec(Decimal, data.text if type(data) is ExactFloat else data)


def _by_form(cls: type, form: Form, data: Any) -> Any:
    given = data if float in form.takes else plain_json(_whole(data))
    if type(data) is cls:
        return data
    if not isinstance(given, form.takes) or type(given) is bool:
        raise wrong_type(cls, data)
    try:
        return form.read(cls, given)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise wrong_type(cls, data, str(error)) from None


def _key(data: Any) -> str | bytes:
    """Equal for equal JSON. Unlike `data` itself it can be hashed, and tells True from 1."""
    return data if type(data) is str else FOR_CLIENTS.write(plain_json(_whole(data)))


def _by_json(choices: Iterable[Any]) -> dict[str | bytes, Any]:
    """Each choice by its JSON. Of two that have the same, the first wins."""
    return {_key(FOR_CLIENTS.parsed(choice)): choice for choice in reversed(list(choices))}


def _choice(hint: Any, choices: dict[str | bytes, Any], data: Any) -> Any:
    key = _key(data)
    if key not in choices:
        raise wrong_type(hint, data)
    return choices[key]


def _member(cls: type[Enum], members: dict[str | bytes, Any], data: Any) -> Any:
    key = _key(data)
    if key in members:
        return members[key]
    if type(data) in (str, int):
        with suppress(ValueError, TypeError):
            return cls(data)  # a combination of flags, or whatever `_missing_` finds
    values = ", ".join(repr(member.value) for member in cls)
    raise wrong_type(cls, data, f"its values are {values}")
