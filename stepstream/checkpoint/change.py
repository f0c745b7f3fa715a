"""An item of a store's feed of changes."""

from msgspec import Struct

from stepstream.checkpoint.format.records import Record


class Change(Struct, frozen=True, gc=False):
    """A record from a store's feed of changes.

    Attributes:
        cursor: Its place in the feed. Pass it to `Store.changes` as `after` to go on from there.
        record: The record.
    """

    cursor: str
    record: Record
