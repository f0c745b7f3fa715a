"""A copy of a value's top-level numbers, at the front of its body, in a form that SQL can compare.

msgpack writes a number in any of a dozen ways. Here each is its field's marker and then 16 hex
digits that sort as the numbers do. The copy is in the body, so it is encrypted and deleted too.
"""

import struct
from collections.abc import Mapping
from typing import Any

from stepstream.checkpoint.format.codec import TAG

DIGITS = 16
UNKNOWN = b"~" * DIGITS
"""Stands for an object that may compare as a number, such as a decimal. It sorts after them all."""

_SIGN, _ALL = 1 << 63, (1 << 64) - 1
_to_bytes = struct.Struct(">d").pack


def marker_of(field: str) -> bytes:
    """What comes before a field's digits. Its first and last bytes are in no UTF-8 text."""
    return b"\xff%b\xfe" % field.encode(errors="surrogatepass")


def digits_of(number: float) -> bytes:
    """A large integer is rounded, so numbers that differ may have the same digits."""
    bits = int.from_bytes(_to_bytes(number + 0.0))  # the sum turns -0.0 into 0.0
    return b"%016x" % (bits ^ (_ALL if bits & _SIGN else _SIGN))


def numbers_in(fields: Mapping[str, Any]) -> bytes:
    """The copy for a value with these packed fields."""
    parts: list[bytes] = []
    for name, field in fields.items():
        if type(field) is int or type(field) is float:
            parts += marker_of(name), digits_of(field)
        elif type(field) is dict and TAG in field:
            parts += marker_of(name), UNKNOWN
    return b"".join(parts)
