"""Owners, namespaces and keys, as columns hold them.

A namespace's column has each of its names followed by U+0001, which no name holds unescaped and
which sorts before all else. So the namespaces under a prefix are one range of an index, and a
prefix cannot match part of a name.
"""

import reprlib
from typing import NamedTuple

from stepstream.checkpoint.sql.queries import from_column, to_column
from stepstream.errors import GraphError

SHARED = ""
"""The owner of the items that are no user's own."""
MAX_ADDRESS_BYTES = 2000
"""For a namespace and a key together. PostgreSQL cannot index much more."""

_END, _PAST_END, _ESCAPED_END = "\x01", "\x02", "\x1b0001"


class Address(NamedTuple):
    """Which item is meant."""

    owner: str
    namespace: str
    key: str

    def describe(self) -> str:
        """Names the item in a message."""
        return f"{from_column(self.key)!r} in {namespace_from(self.namespace)!r}"


class Prefix(NamedTuple):
    """An owner's namespaces from `low` up to `high`, which is None if they are all meant."""

    owner: str
    low: str
    high: str | None


def address_of(owner: str, namespace: object, key: object) -> Address:
    """Check what a caller gave. Raises `GraphError`."""
    column = namespace_column(namespace)
    if not column:
        raise _bad_namespace(namespace)
    if not isinstance(key, str):
        raise GraphError(f"A key in memory is text, such as 'diet', not {reprlib.repr(key)}.")
    address = Address(owner, column, str.__str__(to_column(key)))
    size = len(column.encode()) + len(address.key.encode())
    if size > MAX_ADDRESS_BYTES:
        raise GraphError(
            f"A namespace and a key may have {MAX_ADDRESS_BYTES:,} bytes together, and these have "
            f"{size:,}. Put long text in the value, under a key such as 'note-17'."
        )
    return address


def prefix_of(owner: str, prefix: object) -> Prefix:
    """Check what a caller gave. Raises `GraphError`."""
    low = namespace_column(prefix)
    return Prefix(owner, low, low[:-1] + _PAST_END if low else None)


def namespace_column(namespace: object) -> str:
    """What a column holds for a namespace, or for a prefix, which may be empty."""
    if not isinstance(namespace, tuple | list):
        raise _bad_namespace(namespace)
    column = ""
    for name in namespace:
        if not isinstance(name, str) or not name:
            raise _bad_namespace(namespace)
        column += to_column(name).replace(_END, _ESCAPED_END) + _END
    return column


def namespace_from(column: str) -> tuple[str, ...]:
    """Undo `namespace_column`."""
    return tuple(map(from_column, column.split(_END)[:-1]))


def _bad_namespace(given: object) -> GraphError:
    return GraphError(
        "A namespace is a tuple of names, each of them text that is not empty, such as "
        f"('notes',) or ('teams', '42'), not {reprlib.repr(given)}."
    )
