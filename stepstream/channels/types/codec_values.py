"""Reads the JSON of a class that has only a `Codec`, if it is that of a value which is held.

A codec's `decode` trusts what it is given, so a client's JSON never reaches it. But a client may
edit a model that has such a value in it, and the model can only be made again with that value.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from stepstream.channels.types.misfit import Misfit
from stepstream.channels.types.pairing import canonical
from stepstream.channels.types.to_json import UNMASKED, has_only_codec

# A context variable, because the conversion may pass through a library's own code.
_offered: ContextVar[dict[bytes, list[Any]]] = ContextVar("offered")


@contextmanager
def offering(held: Iterable[Any]) -> Iterator[None]:
    """Let `offered_value` find those of the `held` values that have only a codec."""
    by_json: dict[bytes, list[Any]] = {}
    for value in held:
        if has_only_codec(type(value)):
            by_json.setdefault(canonical(UNMASKED.parsed(value)), []).append(value)
    token = _offered.set(by_json)
    try:
        yield
    finally:
        _offered.reset(token)


def offered_value(cls: type, data: Any) -> Any:
    """The instance of `cls` on offer whose JSON is `data`. Raises `Misfit` if there is none."""
    for value in (data, *_offered.get({}).get(canonical(data), ())):
        if isinstance(value, cls):
            return value
    words = f" cannot be a new {cls.__name__}, since a Codec reads no JSON: give it a type plugin"
    raise Misfit(lambda: words, is_wrong_type=True)
