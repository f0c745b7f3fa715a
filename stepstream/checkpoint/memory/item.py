"""An item of memory, as callers see it."""

from typing import Any

from msgspec import Struct


class Item(Struct, frozen=True):
    """A value in memory, with what is known of it.

    Attributes:
        namespace: Its namespace.
        key: Its key.
        value: A copy of its value, which is the caller's to change.
        score: From a search with a query, its cosine similarity to that, from -1 to 1. Else None.
        created: When it was first put, in seconds since 1970.
        updated: When it was last put.
        expires: When it expires, or None if it does not.
        cursor: Pass it to the same search as `after`, for the items that follow this one.
    """

    namespace: tuple[str, ...]
    key: str
    value: Any
    score: float | None
    created: float
    updated: float
    expires: float | None
    cursor: str
