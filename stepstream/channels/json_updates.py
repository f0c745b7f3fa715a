"""Turns a client's JSON into an update. The client may send back what it was shown of the state."""

from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from stepstream.channels.fields import Field
from stepstream.channels.schema import Schema
from stepstream.channels.shown import field_in_json
from stepstream.channels.types.checks import NOTHING
from stepstream.channels.types.from_json import from_json
from stepstream.channels.types.hints import class_of, members
from stepstream.channels.types.layout import keys_of, tag_of
from stepstream.channels.types.misfit import NO_REAL_VALUE
from stepstream.channels.types.numbers import ExactFloat, plain_json
from stepstream.channels.types.pairing import canonical
from stepstream.channels.types.to_json import FOR_CLIENTS
from stepstream.channels.types.unmasking import Purpose, convert_echo
from stepstream.channels.values.freezing import TOO_DEEP
from stepstream.channels.values.shapes import shape_of
from stepstream.channels.values.thawing import thaw
from stepstream.errors import UpdateError

_SHOWN_WHOLE = (str, int, bool, type(None))


def by_field_name(schema: Schema[Any], data: Mapping[str, Any], input: Any) -> dict[str, Any]:
    """A JSON object with the fields' names as its keys. Unknown keys stay, to be refused.

    What the state's JSON shows but is no write is left out: a computed field, a tag, and the
    default that stands in for a `Private` field. `input` is the graph's `input=` class, or None.
    """
    keys, tag = keys_of(schema.cls), tag_of(schema.cls)
    names = {**keys.read, **(keys_of(class_of(input) or input).read if input else {})}
    named: dict[str, Any] = {}
    for key, value in data.items():
        name = names.get(key, key)
        if name in named:
            raise UpdateError(f"The input has the field {name!r} twice, under two of its names.")
        is_no_field = name not in schema.fields
        if is_no_field and (key in keys.computed or (key, value) in tag.items()):
            continue
        if name not in schema.private or not _is_stand_in(schema, schema.private[name], value):
            named[name] = value
    return named


def _is_stand_in(schema: Schema[Any], field: Field, data: Any) -> bool:
    if field.default is None:
        return False
    shown = field_in_json(schema, schema.with_defaults({}), field.name)
    return shown is not NOTHING and canonical(data) == canonical(shown)


def update_from_json(
    schema: Schema[Any], data: dict[str, Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    """What `by_field_name` gave, as an update to `values`. Unknown keys stay, to be refused."""
    update = dict(data)
    for name in [name for name in update if name in schema.fields]:
        field = schema.fields[name]
        try:
            update[name] = _write_from_json(schema, field, update[name], values)
        except RecursionError:
            raise UpdateError(f"The input does not fit {name!r}: {name} {TOO_DEEP}") from None
        except ValueError as error:
            raise UpdateError(f"The input does not fit {name!r}: {error}") from None
        if update[name] is NOTHING:
            del update[name]
    return update


def _write_from_json(
    schema: Schema[Any], field: Field, data: Any, values: Mapping[str, Any]
) -> Any:
    """The write that `data` stands for. `NOTHING` if it is the field's own value, come back."""
    if field.reducer is not None and field.reducer.reads_json:
        return plain_json(data)
    held = values.get(field.name)
    # Its validators take the JSON as it is, unless what a model hides would be lost by that.
    is_raw = field.name in schema.raw_fields and field.reducer is None and not _hides_parts(held)
    convert = partial(_raw, field) if is_raw else partial(_converted, schema, field)
    if type(held) in _SHOWN_WHOLE and field.name not in keys_of(schema.cls).custom:
        return convert(data)
    shown = field_in_json(schema, values, field.name)
    if shown is NOTHING:
        return convert(data)
    shown = FOR_CLIENTS.parsed(shown)
    adds = field.reducer is not None and isinstance(shown, list)
    purpose = Purpose.ADDITION if adds else Purpose.REPLACEMENT
    write = convert_echo(convert, data, held, shown, field.name, purpose)
    if write is not held or write is data:
        return write
    # A reducer gets a copy, because the field's very own container would count as no write.
    return NOTHING if field.reducer is None else thaw(held)


def _hides_parts(value: Any) -> bool:
    shape = shape_of(type(value))
    fields = None if shape is None else shape.fields()
    if shape is None or fields is None:
        return False
    return shape.has_hidden_parts or len(keys_of(type(value)).written) < len(fields)


def _raw(field: Field, data: Any) -> Any:
    wants_digits = type(data) is ExactFloat and Decimal in members(field.hint)
    return Decimal(data.text) if wants_digits else plain_json(data)


def _converted(schema: Schema[Any], field: Field, data: Any) -> Any:
    try:
        return from_json(field.hint, data, field.name, schema.cls)
    except ValueError as error:
        # A reducer may take another type than it gives, so its result is checked instead.
        is_operand = field.reducer is not None and type(data) is not class_of(field.hint)
        if NO_REAL_VALUE in str(error) or not (is_operand or field.name in schema.raw_fields):
            raise
        return _raw(field, data)
