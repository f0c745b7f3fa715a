"""Turns the JSON that answers a question into a value. It may be a copy of the question's own."""

from decimal import Decimal
from functools import partial
from typing import Any

from stepstream.channels.types.checks import NOTHING, compile_check
from stepstream.channels.types.echo import is_plugins_value
from stepstream.channels.types.from_json import from_json
from stepstream.channels.types.hints import has_fields, reachable_classes
from stepstream.channels.types.numbers import (
    ExactFloat,
    has_exact_floats,
    parse_float,
    replace_all,
)
from stepstream.channels.types.to_json import FOR_CLIENTS, UNMASKED
from stepstream.channels.types.unmasking import Purpose, convert_echo
from stepstream.channels.values.freezing import TOO_DEEP
from stepstream.channels.values.thawing import thaw

_NAME = "the answer"


def storable_json(data: Any) -> Any:
    """Parsed JSON in which a number whose digits matter is a `Decimal`, which a store can hold."""
    try:
        if not has_exact_floats(data):
            return data
        found: list[Decimal] = []
        stored = replace_all(data, ExactFloat, partial(_as_decimal, found))
    except RecursionError:  # which the store refuses in its own words
        return data
    return stored if found else data


def _as_decimal(found: list[Decimal], number: ExactFloat) -> Decimal:
    found.append(Decimal(number.text))
    return found[-1]


def answer_from_json(hint: Any, stored: Any, asked: Any) -> Any:
    """What `storable_json` gave, as a value of type `hint`. Raises ValueError.

    A mask in it stands for the value in the same place of `asked`, which the question showed.
    """
    classes = set(reachable_classes([hint]))
    convert = partial(from_json, hint, path=_NAME)
    try:
        data = replace_all(stored, Decimal, lambda number: parse_float(str(number)))
        held = _edited_part(asked, classes)
        shown = FOR_CLIENTS.parsed(held)
        value = convert_echo(convert, data, held, shown, _NAME, Purpose.ANSWER, classes)
    except RecursionError:
        raise ValueError(f"{_NAME} {TOO_DEEP}") from None
    # The answer's type may have plain text where the question had a secret.
    mismatch = None if shown == UNMASKED.parsed(held) else compile_check(hint).test(value, NOTHING)
    if mismatch is not None:
        raise ValueError(mismatch.explain(_NAME))
    return thaw(value)


def _edited_part(asked: Any, classes: set[type]) -> Any:
    """A question such as `{"prompt": ..., "config": config}` is answered with its one model."""
    parts = asked.values() if isinstance(asked, dict) and dict not in classes else ()
    named = (part for part in parts if type(part) in classes)
    models = [part for part in named if has_fields(type(part)) or is_plugins_value(part)]
    return models[0] if len(models) == 1 else asked
