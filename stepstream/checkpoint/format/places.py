"""The place of each kind of stored value, which its encryption is bound to. See `BodyCodec`.

Places are part of the stored format. A thread is named as its column holds it.
"""

from collections.abc import Iterable

Place = tuple[object, ...]
"""What kind of value it is, and then the keys of its row."""


def record(thread: str, origin: str, position: int | None) -> Place:
    """The body of a record, or of a marker, which has no position."""
    return "record", thread, origin, position


def digest(thread: str, origin: str) -> Place:
    """A digest in a thread's row or in its log."""
    return "digest", thread, origin


def snapshot(thread: str, origin: str, position: int) -> Place:
    return "snapshot", thread, origin, position


def cursor(setting: str) -> Place:
    """How far a replica has come, which includes a digest."""
    return "setting", setting


def status(stage: str, retired: Iterable[str]) -> Place:
    """The proof in the setting `encryption`, which vouches for its other fields."""
    return "encryption", stage, *retired


def body(table: str, column: str, key: Iterable[object]) -> Place:
    """A body in an extension's table. `key` has the values of the row's primary key."""
    return f"{table}.{column}", *key
