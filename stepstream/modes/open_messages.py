"""The rule for which streamed messages stand, for everyone who writes or reads them.

A message stands from its first chunk until a `discard` chunk withdraws it. Its `end` chunk does not
make it safe: if its task then fails, or its process dies, the message is withdrawn all the same.
Only its task's result does. From then on it is *settled*, and nobody need keep track of it.
"""

from collections.abc import Callable, Hashable, Iterator
from typing import Generic, TypeVar

from msgspec.structs import replace

from stepstream.modes.parts import MessageChunk, MessagesPart

T = TypeVar("T")


class OpenMessages(Generic[T]):
    """The messages that stand and are not settled, in the order in which they began.

    Each has an entry of the holder's choosing, such as its text so far.
    """

    __slots__ = ("_by_task", "_entries")

    def __init__(self) -> None:
        self._entries: dict[str, tuple[T, Hashable]] = {}
        self._by_task: dict[Hashable, dict[str, None]] = {}

    def __contains__(self, message_id: str) -> bool:
        return message_id in self._entries

    def __iter__(self) -> Iterator[T]:
        return (entry for entry, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, message_id: str) -> T | None:
        """The entry of a message, or None if it does not stand or is settled.

        Args:
            message_id: The `message_id` of the message's chunks.
        """
        found = self._entries.get(message_id)
        return None if found is None else found[0]

    def of_task(self, task: Hashable) -> list[T]:
        """The entries of the messages that a failure of `task` would withdraw.

        Args:
            task: The task, as it was given to `add`.
        """
        return [self._entries[message_id][0] for message_id in self._by_task.get(task, ())]

    def add(self, chunk: MessageChunk, begin: Callable[[], T], task: Hashable = None) -> T | None:
        """Take a chunk of a message. A `discard` chunk removes its message.

        Args:
            chunk: The chunk.
            begin: Makes the entry, if this is the first chunk of its message.
            task: Any value that stands for the task that streamed it, such as the task's id.

        Returns:
            The entry of the chunk's message, or None for a `discard` of one that has no entry.
        """
        message_id = chunk.message_id
        if chunk.kind == "discard":
            return self.remove(message_id)
        if message_id not in self._entries:
            self._entries[message_id] = (begin(), task)
            self._by_task.setdefault(task, {})[message_id] = None
        return self._entries[message_id][0]

    def remove(self, message_id: str) -> T | None:
        """Forget a message, and give its entry, if it had one.

        Args:
            message_id: The `message_id` of the message's chunks.
        """
        if message_id not in self._entries:
            return None
        entry, task = self._entries.pop(message_id)
        del self._by_task[task][message_id]
        if not self._by_task[task]:
            del self._by_task[task]
        return entry

    def settle(self, task: Hashable) -> list[T]:
        """Forget the messages of `task`, whose result has come, and give their entries.

        Args:
            task: The task, as it was given to `add`.
        """
        return [self._entries.pop(message_id)[0] for message_id in self._by_task.pop(task, ())]

    def clear(self) -> list[T]:
        """Forget every message, and give their entries."""
        entries = list(self)
        self._entries, self._by_task = {}, {}
        return entries


def discard_of(part: MessagesPart) -> MessagesPart:
    """The part that withdraws the message that `part` is a piece of, in the same task's name."""
    chunk = part.data
    return replace(part, data=MessageChunk(chunk.message_id, "", "discard", tags=chunk.tags))
