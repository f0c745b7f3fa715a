"""A TypedDict state that remembers its class, for the sake of its JSON."""

from typing import Any

from stepstream.channels.values.lazy_lists import LazyType


class StateDict(dict[str, Any], metaclass=LazyType):
    """A state as callers and streams get it, if its TypedDict has a field with a serializer.

    The JSON of a plain dict would show what the serializer masks. In all else this passes for a
    plain dict, and any copy of it is one.
    """

    __slots__ = ("cls",)
    cls: type

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return dict, (dict(self),)
