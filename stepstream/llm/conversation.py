"""`Messages`: the field type for a conversation."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Struct

from stepstream.channels.reducers import Reducer, RefusedWrite
from stepstream.channels.values.freezing import freeze
from stepstream.channels.values.frozen import FrozenList, extended, seal_list
from stepstream.llm.messages import Message, one_or_many, to_message


class Remove(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """In an update to a `Messages` field, removes the message with this id."""

    id: str
    missing_ok: bool = False


class AddMessages(Reducer):
    """Appends a message, or replaces the one that has its id. Keeps at most the last `most`."""

    types: tuple[type, ...] = (Remove,)
    reads_json = True

    ready: frozenset[type] = frozenset({Message, Remove})
    """The classes of the items that need no converting."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most

    def capped(self, most: int) -> Reducer:
        return type(self)(most)

    def prepare(self, write: Any) -> list[Any]:
        if isinstance(write, list) and set(map(type, write)) <= self.ready:
            return write
        return [item if type(item) is Remove else self.convert(item) for item in one_or_many(write)]

    def convert(self, item: Any) -> Any:
        """One item of a write as a message with an `id`."""
        return to_message(item)

    def is_result(self, message: Any) -> bool:
        return bool(message.role == "tool")

    def combine(self, writes: Sequence[Any]) -> Any:
        return extended(writes[0], writes[1:])

    def fold(self, old: Any, writes: Sequence[Any]) -> FrozenList:
        old = old if type(old) is FrozenList else freeze(list(old or ()))
        merged, seen = extended(old, writes), _ids_seen(old)
        added, known = merged[len(old) :], len(seen)
        seen.update(map(attrgetter("id"), added))
        if len(seen) < known + len(added) or Remove in set(map(type, added)):
            merged = seal_list(_edited(old, writes), merged.traits)
        if self._most is not None and len(merged) > self._most:
            merged = seal_list(merged[self._cut(merged, self._most) :], merged.traits)
        merged.memo = seen
        return merged

    def _cut(self, messages: Sequence[Any], most: int) -> int:
        """Where the last `most` begin. Providers refuse a result whose call is gone, so not at one.

        If only results would be left, their call stays too: the model has yet to read them.
        """
        start = len(messages) - most
        places = chain(range(start, len(messages)), reversed(range(start)))
        return next((place for place in places if not self.is_result(messages[place])), start)


def _ids_seen(messages: FrozenList) -> set[str]:
    """A set with at least the ids of `messages`. Lists that grow from one another share it.

    So an append costs no search of the conversation: an id that is not in the set is surely new.
    """
    seen: set[str] | None = messages.memo
    if seen is None or len(seen) > 2 * len(messages) + 64:
        seen = messages.memo = {message.id for message in messages}
    return seen


def _edited(old: Sequence[Any], writes: Sequence[Any]) -> list[Any]:
    slots: list[Any] = list(old)
    places = {message.id: place for place, message in enumerate(old)}
    removed: set[str] = set()
    for index, write in enumerate(writes):
        for item in write:
            if type(item) is not Remove:
                place = places.setdefault(item.id, len(slots))
                slots[place : place + 1] = [item]
            elif item.id in places:
                slots[places.pop(item.id)] = None
                removed.add(item.id)
            elif item.id not in removed and not item.missing_ok:
                raise RefusedWrite(index, f"it has no message with the id {item.id!r} to remove")
    return [message for message in slots if message is not None]


Messages = Annotated[list[Message], AddMessages()]
"""A conversation. Cap it with `Annotated[Messages, keep_last(n)]`."""
