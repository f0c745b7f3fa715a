"""The JSON of the standard library's classes that msgspec does not read or write.

Classes are listed by name, so that this module imports none of theirs. A subclass has the JSON of
its nearest listed base.
"""

import datetime as dt
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from stepstream.channels.types.numbers import digits_of
from stepstream.channels.types.registry import cached_by_class


class Form(NamedTuple):
    """How the instances of a class appear in JSON.

    Attributes:
        write: Gives a simpler value for an instance.
        schema: The JSON Schema of that. None if the class is only written, or msgspec reads it.
        read: `read(cls, data)` makes an instance, or raises ValueError.
        takes: The types of parsed JSON that `read` takes.
    """

    write: Callable[[Any], Any]
    schema: dict[str, Any] | None = None
    read: Callable[[Any, Any], Any] = lambda cls, data: cls(data)
    takes: tuple[type, ...] = (str,)


def _text(format: str) -> dict[str, Any]:
    return {"type": "string", "format": format}


_INLINE_FLAGS = {re.ASCII: "a", re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.X: "x"}


def _write_pattern(pattern: re.Pattern[Any]) -> Any:
    """The pattern's text, with the flags that were given beside it moved into it."""
    if isinstance(pattern.pattern, bytes):
        return pattern.pattern
    inline = re.match(r"(\(\?[a-zL]+\))*", pattern.pattern)
    written = inline[0] if inline else ""
    flags = [c for flag, c in _INLINE_FLAGS.items() if pattern.flags & flag and c not in written]
    return f"(?{''.join(flags)}){pattern.pattern}" if flags else pattern.pattern


def _read_pattern(cls: type, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ValueError(str(error)) from None


def _write_zone(zone: dt.tzinfo) -> str:
    """The name that zoneinfo, pytz or dateutil has for a zone, or else its offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or getattr(zone, "_filename", "").rpartition("zoneinfo/")[2]
    if name:
        return str(name)
    offset = dt.time(tzinfo=zone).isoformat().removeprefix("00:00:00")
    return "UTC" if offset == "+00:00" else offset or str(dt.datetime.now(zone).tzname())


def _read_zone(cls: type, text: str) -> dt.tzinfo:
    from zoneinfo import ZoneInfo

    zone: dt.tzinfo | None
    if cls is not ZoneInfo and text.startswith(("+", "-")):
        zone = dt.time.fromisoformat(f"00:00:00{text}").tzinfo
    elif cls is not ZoneInfo and text == "UTC":
        zone = dt.UTC
    else:
        try:
            zone = ZoneInfo(text)
        except (KeyError, OSError, ValueError):
            raise ValueError("there is no such time zone") from None
    if zone is None or not isinstance(zone, cls):
        raise ValueError("it is another kind of time zone")
    return zone


def _read_fraction(cls: Any, data: str | float) -> Any:
    text = data if isinstance(data, str) else digits_of(data)
    if re.search(r"[eE][-+]?[\d_]{4}", text):  # 1e999999999 would take an hour
        raise ValueError("its exponent is too large")
    return cls(text)


_BOUNDS = ("start", "stop", "step")
_RANGE_SCHEMA = {
    "type": "object",
    "properties": {name: {"type": "integer"} for name in _BOUNDS},
    "required": list(_BOUNDS),
}


def _read_range(cls: type, data: dict[str, Any]) -> range:
    if data.keys() != set(_BOUNDS) or set(map(type, data.values())) != {int}:
        raise ValueError("it takes the whole numbers start, stop and step")
    return range(*(data[name] for name in _BOUNDS))


_NUMBER_OR_TEXT = (str, int, float)
_FORMS = {
    "pathlib.PurePath": Form(str, _text("path")),
    "ipaddress.IPv4Address": Form(str, _text("ipv4")),
    "ipaddress.IPv6Address": Form(str, _text("ipv6")),
    "ipaddress.IPv4Interface": Form(str, _text("ipv4interface")),
    "ipaddress.IPv6Interface": Form(str, _text("ipv6interface")),
    "ipaddress.IPv4Network": Form(str, _text("ipv4network")),
    "ipaddress.IPv6Network": Form(str, _text("ipv6network")),
    "re.Pattern": Form(_write_pattern, _text("regex"), _read_pattern),
    "datetime.tzinfo": Form(_write_zone, _text("zoneinfo"), _read_zone),
    "fractions.Fraction": Form(
        str, {"anyOf": [_text("fraction"), {"type": "number"}]}, _read_fraction, _NUMBER_OR_TEXT
    ),
    "builtins.complex": Form(
        lambda number: repr(complex(number)).strip("()"),
        {"anyOf": [_text("complex"), {"type": "number"}]},
        takes=_NUMBER_OR_TEXT,
    ),
    "builtins.range": Form(
        lambda span: {name: getattr(span, name) for name in _BOUNDS},
        _RANGE_SCHEMA,
        _read_range,
        (dict,),
    ),
    "collections.UserString": Form(str, {"type": "string"}),
    "types.SimpleNamespace": Form(vars, {"type": "object"}, lambda cls, data: cls(**data), (dict,)),
    # For subclasses of these. The base's own method is used, as `__str__` may say anything.
    "builtins.str": Form(str.__str__, {"type": "string"}),
    "builtins.int": Form(int.__int__, {"type": "integer"}, takes=(int,)),
    "builtins.float": Form(float.__float__, {"type": "number"}, takes=(int, float)),
    "builtins.bytes": Form(bytes.__bytes__),
    "decimal.Decimal": Form(str),
    "datetime.date": Form(lambda day: day.isoformat()),
    "datetime.time": Form(lambda time: time.isoformat()),
    "datetime.timedelta": Form(lambda span: dt.timedelta.__add__(dt.timedelta(), span)),
    # Collections, which are read by their items' annotations.
    **dict.fromkeys(
        ["builtins.mappingproxy", "collections.ChainMap", "collections.UserDict"], Form(dict)
    ),
    **dict.fromkeys(["collections.deque", "collections.UserList"], Form(list)),
    **{f"builtins.dict_{view}": Form(list) for view in ("keys", "values", "items")},
}


@cached_by_class
def form_of(cls: type) -> Form | None:
    """The form of `cls`, or of the nearest of its bases that has one."""
    names = (f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__)
    return next((_FORMS[name] for name in names if name in _FORMS), None)
