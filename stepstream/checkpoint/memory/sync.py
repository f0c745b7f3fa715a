"""Memory's calls in blocking form. Each waits for its async twin, on a loop in another thread."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any, Protocol, TypeVar

from stepstream.checkpoint.memory.item import Item
from stepstream.checkpoint.memory.view import Memory, Namespace
from stepstream.concurrency.offload import off_loop
from stepstream.control import Codec

T = TypeVar("T")


class Block(Protocol):
    """Waits for `work`, which is the call that `name` names."""

    def __call__(self, work: Callable[[], Awaitable[T]], name: str, /) -> T: ...


class BlockingMemory:
    """The calls of a `Memory` in blocking form, as `store.sync.memory` and `rt.sync.memory`.

    Each raises what the method of the same name on [`Memory`][stepstream.checkpoint.Memory] does.

    Args:
        memory: The memory whose calls these are.
        block: Waits for a call, on the event loop that suits whoever gave this out.
    """

    def __init__(self, memory: Memory, block: Block) -> None:
        self._memory, self._block = memory, block

    @property
    def shared(self) -> "BlockingMemory":
        """The items that are no user's own."""
        return BlockingMemory(self._memory.shared, self._block)

    def for_user(self, user: str) -> "BlockingMemory":
        """A user's own items.

        Args:
            user: The user's id.
        """
        return BlockingMemory(self._memory.for_user(user), self._block)

    def with_types(self, types: Iterable[type | Codec[Any]]) -> "BlockingMemory":
        """The same items, for values whose classes need a `Codec`, or have moved since.

        Args:
            types: Classes and codecs, as for `compile(types=)`.
        """
        return BlockingMemory(self._memory.with_types(types), self._block)

    def put(
        self,
        namespace: Namespace,
        key: str,
        value: Any,
        *,
        ttl: timedelta | None = None,
        text: str | None = None,
    ) -> None:
        """Store a copy of a value, in place of any that has this namespace and key.

        Args:
            namespace: The namespace.
            key: The key.
            value: Anything that a state can store.
            ttl: How long from now the item lasts. By default, for good.
            text: What to embed for it. By default, the texts in the value.
        """
        put = partial(self._memory.put, namespace, key, value, ttl=ttl, text=text)
        self._block(put, "memory.put")

    def update(
        self,
        namespace: Namespace,
        key: str,
        change: Callable[[Any], Any],
        *,
        default: Any = None,
        ttl: timedelta | None = None,
    ) -> Any:
        """Replace a value by a function of it, and lose no write that is made meanwhile.

        Args:
            namespace: The namespace.
            key: The key.
            change: Is given a copy of the value, and returns the new one. It runs in a worker
                thread, so it may block. It may be called more than once.
            default: What `change` is given a copy of, if there is no such item.
            ttl: How long from now the item lasts. By default, it expires when it would have.

        Returns:
            The new value.
        """
        in_thread = partial(off_loop, change) if callable(change) else change
        update = partial(self._memory.update, namespace, key, in_thread, default=default, ttl=ttl)
        return self._block(update, "memory.update")

    def get(self, namespace: Namespace, key: str) -> Any:
        """Look up a value.

        Args:
            namespace: The namespace.
            key: The key.

        Returns:
            A copy of the value, or None if there is no such item.
        """
        return self._block(partial(self._memory.get, namespace, key), "memory.get")

    def get_item(self, namespace: Namespace, key: str) -> Item | None:
        """Like `get`, but with the item's times too.

        Args:
            namespace: The namespace.
            key: The key.

        Returns:
            The item, or None if there is none.
        """
        return self._block(partial(self._memory.get_item, namespace, key), "memory.get_item")

    def delete(self, namespace: Namespace, key: str) -> bool:
        """Remove an item.

        Args:
            namespace: The namespace.
            key: The key.

        Returns:
            Whether there was such an item.
        """
        return self._block(partial(self._memory.delete, namespace, key), "memory.delete")

    def search(
        self,
        prefix: Namespace = (),
        *,
        where: Mapping[str, Any] | None = None,
        query: str | None = None,
        limit: int | None = None,
        after: str | None = None,
        reverse: bool = False,
    ) -> list[Item]:
        """List items: by namespace and then oldest first, or with a query, nearest first.

        Args:
            prefix: The names that their namespaces begin with.
            where: For some fields of the value, what each must equal, or a dict of operators.
            query: A text to rank them by.
            limit: The most items to list. By default all, or 10 with a query.
            after: The `cursor` of an item from the same search, to list those that follow it.
            reverse: Whether to turn the order round, with no query.

        Returns:
            The items. To read very many in flat memory, page with `limit` and `after`.
        """
        found = self._memory.search(
            prefix, where=where, query=query, limit=limit, after=after, reverse=reverse
        )
        return self._block(lambda: found, "memory.search")

    def namespaces(
        self, prefix: Namespace = (), *, limit: int | None = None, after: Namespace | None = None
    ) -> list[tuple[str, ...]]:
        """List the namespaces that have items, in order.

        Args:
            prefix: The names that they begin with.
            limit: The most namespaces to list. By default, all.
            after: A namespace, to list those that follow it.

        Returns:
            The namespaces.
        """
        found = self._memory.namespaces(prefix, limit=limit, after=after)
        return self._block(lambda: found, "memory.namespaces")

    def drop_vectors(self) -> None:
        """Forget all the store's vectors, so that searches embed their items anew."""
        self._block(self._memory.drop_vectors, "memory.drop_vectors")
