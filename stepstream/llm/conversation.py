"""`Messages`: the field type for a conversation."""

from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

from msgspec import Struct

from stepstream.extend import ListReducer, RefusedWrite
from stepstream.llm.messages import Message, one_or_many, to_message


class Remove(Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True):
    """In an update to a `Messages` field, removes a message.

    Attributes:
        id: The message's id.
        missing_ok: Whether to do nothing if there is no such message. Otherwise the update fails.
    """

    id: str
    missing_ok: bool = False


class AddMessages(ListReducer):
    """Appends a message, or replaces the one that has its id. Keeps at most the last `most`."""

    types: tuple[type, ...] = (Remove,)
    reads_json = True
    joins_writes = True

    ready: frozenset[type] = frozenset({Message, Remove})
    """The classes of the items that need no converting."""

    def __init__(self, most: int | None = None) -> None:
        self._most = most

    def capped(self, most: int) -> ListReducer:
        return type(self)(most)

    def prepare(self, write: Any) -> list[Any]:
        if isinstance(write, list) and set(map(type, write)) <= self.ready:
            return write
        return [item if type(item) is Remove else self.convert(item) for item in one_or_many(write)]

    def convert(self, item: Any) -> Any:
        """One item of a write as a message with an `id`."""
        return to_message(item)

    def is_result(self, message: Any) -> bool:
        """Whether `message` is the result of a tool call."""
        return bool(message.role == "tool")

    def memo_for(self, old: list[Any], memo: set[str] | None) -> set[str]:
        """A set with at least the ids of `old`. Lists that grow from one another share it.

        So an append costs no search of the conversation: an id that is not in the set is new.
        """
        if memo is None or len(memo) > 2 * len(old) + 64:
            return {message.id for message in old}
        return memo

    def arrange(
        self, old: list[Any], writes: Sequence[list[Any]], appended: list[Any], memo: set[str]
    ) -> list[Any]:
        added, known = appended[len(old) :], len(memo)
        memo.update(map(attrgetter("id"), added))
        may_repeat_an_id = len(memo) < known + len(added)
        messages = appended
        if may_repeat_an_id or Remove in set(map(type, added)):
            messages = _edited(old, writes)
        if self._most is not None and len(messages) > self._most:
            return messages[self._cut(messages, self._most) :]
        return messages

    def _cut(self, messages: Sequence[Any], most: int) -> int:
        """The index from which to keep about the last `most` messages.

        Providers refuse a tool's result whose call is gone, so the kept part never begins with one.
        If only results would be left, their call stays too: the model has yet to read them.
        """
        start = len(messages) - most
        places = chain(range(start, len(messages)), reversed(range(start)))
        return next((place for place in places if not self.is_result(messages[place])), start)


def _edited(old: Sequence[Any], writes: Sequence[Any]) -> list[Any]:
    """The messages of `old` after each addition, replacement and removal in `writes`."""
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
