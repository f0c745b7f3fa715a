"""Converts parsed JSON to the types that annotations declare.

`msgspec.convert` alone would drop unknown keys, and refuses unions that users write, so this
module walks the structure and leaves the scalars to msgspec.
"""

import sys
from collections import abc, deque
from typing import Any, get_args

import msgspec

from stepstream.channels.hints import (
    class_of,
    describe,
    describe_value,
    field_hints,
    has_fields,
    is_typeddict,
    members,
    unwrap,
)
from stepstream.channels.isolation import TOO_DEEP
from stepstream.channels.schema import Schema
from stepstream.channels.shapes import is_pydantic
from stepstream.errors import UpdateError, did_you_mean


def from_json(hint: Any, data: Any, path: str) -> Any:
    """`data` as a value of type `hint`. Raises ValueError, with a message that starts at `path`."""
    try:
        return _convert(hint, data, path)
    except RecursionError:
        raise ValueError(f"{path} {TOO_DEEP}") from None
    except TypeError as error:  # such as a list among a set's members
        raise ValueError(f"{path} cannot be {describe(hint)}: {error}") from None


def update_from_json(schema: Schema[Any], data: Any) -> dict[str, Any]:
    """A JSON object as an update. Unknown keys stay, for the caller to refuse."""
    if not isinstance(data, dict):
        raise UpdateError(f"The input must be a JSON object, not {describe_value(data)}.")
    update = dict(data)
    for name in data.keys() & schema.fields.keys():
        field = schema.fields[name]
        if field.reducer is not None and field.reducer.reads_json:
            continue
        try:
            update[name] = from_json(field.hint, data[name], name)
        except ValueError as error:
            # A reducer may take another type than it gives, so its result is checked instead.
            if field.reducer is None or type(data[name]) is class_of(field.hint):
                raise UpdateError(f"The input does not fit {name!r}: {error}") from None
    return update


def _convert(hint: Any, data: Any, path: str) -> Any:
    hint, _ = unwrap(hint)
    if len(options := members(hint)) > 1:
        return _union(hint, options, data, path)
    cls, args = class_of(hint), get_args(hint)
    if cls is not None and is_pydantic(cls):
        return _pydantic(cls, data, path)
    if cls is not None and has_fields(cls) and isinstance(data, dict):
        return _model(cls, data, path)
    if cls is not None and issubclass(cls, abc.Mapping) and isinstance(data, dict):
        key, item = (*args, Any, Any)[:2]
        converted = {
            _scalar(key, k, path, strict=False): _convert(item, v, f"{path}[{k!r}]")
            for k, v in data.items()
        }
        return converted if isinstance(converted, cls) else _refill(cls, converted)
    if cls is not None and isinstance(data, list) and _is_sequence(cls):
        is_fixed = cls is tuple and args and args[-1] is not Ellipsis
        hints = args if is_fixed else (args[:1] or (Any,)) * len(data)
        if len(hints) == len(data):
            items = [_convert(hints[i], item, f"{path}[{i}]") for i, item in enumerate(data)]
            return items if isinstance(items, cls) else _refill(cls, items)
    return _scalar(hint, data, path)


def _is_sequence(cls: type) -> bool:
    return cls in (tuple, set, frozenset, deque, abc.Set) or issubclass(list, cls)


def _refill(cls: Any, items: Any) -> Any:
    if isinstance(items, list):
        return set(items) if cls is abc.Set else cls(items)
    mapping = cls()
    mapping.update(items)
    return mapping


def _scalar(hint: Any, data: Any, path: str, strict: bool = True) -> Any:
    try:
        return msgspec.convert(data, hint, strict=strict, dec_hook=_from_text)
    except (msgspec.ValidationError, TypeError, NameError) as error:
        got = repr(data)[:80] if isinstance(data, str) else describe_value(data)
        cause = f" ({error})" if str(error).startswith("Invalid") else ""  # a date's format, say
        raise ValueError(f"{path} must be {describe(hint)}, not {got}{cause}") from None


def _from_text(cls: type, data: Any) -> Any:
    from pathlib import PurePath

    return cls(data) if issubclass(cls, PurePath) else data


def _union(hint: Any, options: tuple[Any, ...], data: Any, path: str) -> Any:
    if type(data) in options:
        return data
    if len(real := [option for option in options if option is not type(None)]) == 1:
        return _convert(real[0], data, path)
    reasons = []
    for option in options:
        try:
            return _convert(option, data, path)
        except ValueError as error:
            reasons.append(str(error))
    deeper = [reason for reason in reasons if not reason.startswith(f"{path} must be")]
    raise ValueError(
        deeper[0] if deeper else f"{path} must be {describe(hint)}, not {describe_value(data)}"
    )


def _pydantic(cls: Any, data: Any, path: str) -> Any:
    try:
        extra = cls.model_config.get("extra") or "forbid"
        return cls.model_validate_json(msgspec.json.encode(data), extra=extra)
    except ValueError as error:
        first = error.errors()[0]  # type: ignore[attr-defined]
        raise ValueError(f"{'.'.join(map(str, (path, *first['loc'])))}: {first['msg']}") from None


def _model(cls: Any, data: dict[str, Any], path: str) -> Any:
    hints = field_hints(cls)
    names = dict(zip(getattr(cls, "__struct_encode_fields__", hints), hints, strict=True))
    config = getattr(cls, "__struct_config__", None)
    fields = {}
    for key, value in data.items():
        if key in names:
            fields[names[key]] = _convert(hints[names[key]], value, f"{path}.{key}")
        elif config is None or (key, value) != (config.tag_field, config.tag):
            raise ValueError(f"{path} has no field {key!r}. {did_you_mean(key, names)}")
    try:
        return fields if is_typeddict(cls) else cls(**fields)
    except TypeError as error:
        raise ValueError(f"{path} is not a whole {cls.__name__}: {error}") from None


def json_schema(hint: Any) -> dict[str, Any] | None:
    """The JSON Schema of `hint`, if it has one."""
    try:
        return msgspec.json.schema(hint)
    except (TypeError, NameError):
        pydantic = sys.modules.get("pydantic")
    try:
        return pydantic.TypeAdapter(hint).json_schema() if pydantic else None
    except Exception:  # pydantic has several ways to say that a type has no schema
        return None
