"""How the standard library's classes are stored. docs/storage.md lists the same forms."""

import datetime as dt
import ipaddress as ip
import re
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

from stepstream.channels.values.shapes import flatten, pairs
from stepstream.control import Codec


def _zone_key(zone: ZoneInfo) -> str:
    if zone.key is None:
        raise ValueError("the time zone was read from a file and has no name")
    return zone.key


def _clock_codec(cls: Any) -> Codec[Any]:
    return Codec(
        cls,
        lambda value: [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold],
        lambda parts: cls.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2]),
    )


_FACTORIES: dict[str, type] = {cls.__name__: cls for cls in (list, dict, set, int, float, str)}


def _factory_name(cls: type) -> str:
    if cls not in _FACTORIES.values():
        raise ValueError(f"it holds the class {cls.__name__} itself")
    return cls.__name__


_PATHS = (PosixPath, WindowsPath, PurePosixPath, PureWindowsPath)
_SHORT_NAMED_CODECS: list[Codec[Any]] = [
    Codec(int, hex, lambda digits: int(digits, 16)),
    Codec(
        str,
        lambda s: s.encode("utf-8", "surrogatepass"),
        lambda b: b.decode("utf-8", "surrogatepass"),
    ),
    Codec(set, list, set),
    Codec(dict, flatten, lambda flat: dict(pairs(flat))),
    Codec(complex, lambda z: [z.real, z.imag], lambda parts: complex(*parts)),
    Codec(range, lambda r: [r.start, r.stop, r.step], lambda parts: range(*parts)),
    Codec(type, _factory_name, _FACTORIES.__getitem__),  # as a defaultdict holds one
    Codec(dt.date, dt.date.isoformat, dt.date.fromisoformat),
    _clock_codec(dt.datetime),
    _clock_codec(dt.time),
    Codec(dt.timedelta, lambda t: [t.days, t.seconds, t.microseconds], lambda p: dt.timedelta(*p)),
    Codec(dt.timezone, lambda zone: list(zone.__reduce__()[1]), lambda p: dt.timezone(*p)),
    Codec(ZoneInfo, _zone_key, ZoneInfo),
    *(Codec(cls, str, cls) for cls in (Decimal, Fraction, UUID, *_PATHS)),
]
_COLLECTIONS = (tuple, frozenset, bytearray, Counter, OrderedDict, defaultdict, deque)
_ADDRESSES: tuple[Any, ...] = (
    *(ip.IPv4Address, ip.IPv4Interface, ip.IPv4Network),
    *(ip.IPv6Address, ip.IPv6Interface, ip.IPv6Network),
)

SHORT_NAMED = frozenset({*_COLLECTIONS, *(codec.cls for codec in _SHORT_NAMED_CODECS)})
"""The classes that are stored under their name alone, with no module."""

STANDARD_TYPES: tuple[type | Codec[Any], ...] = (
    *_SHORT_NAMED_CODECS,
    *_COLLECTIONS,
    *(Codec(cls, str, cls) for cls in _ADDRESSES),
    Codec(re.Pattern, lambda regex: [regex.pattern, regex.flags], lambda p: re.compile(*p)),
)

_PLAIN_VALUE_OF: dict[Any, Any] = {
    str: str.__str__,
    bytes: bytes.__bytes__,
    int: int.__int__,
    float: float.__float__,
}


def subclass_codec(cls: type) -> Codec[Any] | None:
    """The codec for an enum, or for a subclass of `str`, `bytes`, `int` or `float`."""
    if issubclass(cls, Enum):
        return Codec(cls, lambda member: member.value, cls)
    base = next((base for base in _PLAIN_VALUE_OF if issubclass(cls, base)), None)
    if base is None or cls in (base, bool):
        return None

    def encode(value: Any) -> Any:
        plain, state = _PLAIN_VALUE_OF[base](value), object.__getstate__(value)
        return plain if state is None else [plain, _attributes_in(state)]

    def decode(stored: Any) -> Any:
        plain, attributes = stored if isinstance(stored, list) else (stored, {})
        value = base.__new__(cls, plain)  # its own constructor might change the value again
        for name, attribute in attributes.items():
            object.__setattr__(value, name, attribute)
        return value

    return Codec(cls, encode, decode)


def _attributes_in(state: Any) -> dict[str, Any]:
    """`object.__getstate__` gives a dict, or for a class with slots a pair of them."""
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else dict(state)
