"""A sequence that is fetched a page at a time."""

from collections import deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from typing import Any, Generic, Self, TypeVar

from stepstream.errors import GraphError

T = TypeVar("T")


class Listing(Generic[T]):
    """A sequence that is fetched a page at a time, as it is read.

    `async for` reads it in flat memory, and `await` gives all of it as a list. It holds no
    connection between pages, so leaving a loop early needs no clean-up. It can be read once.

    Args:
        next_page: Fetches the next items. It gives none at the end.
        limit: The most items to give, or None for all.

    Raises:
        GraphError: If `limit` is not a whole number of at least 0, or None.
    """

    def __init__(self, next_page: Callable[[], Awaitable[Sequence[T]]], limit: int | None) -> None:
        if limit is not None and (type(limit) is not int or limit < 0):
            raise GraphError(f"limit must be a whole number of at least 0, or None, not {limit!r}.")
        self._next_page = next_page
        self._left = float("inf") if limit is None else limit
        self._page: deque[T] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if self._left and not self._page:
            self._page.extend(await self._next_page())
        if not self._left or not self._page:
            self._left = 0
            raise StopAsyncIteration
        self._left -= 1
        return self._page.popleft()

    async def next_batch(self) -> list[T]:
        """Read on to the end of a page.

        Returns:
            The next items. There are none only at the end.
        """
        batch = []
        async for item in self:
            batch.append(item)
            if not self._page:
                break
        return batch

    def __await__(self) -> Generator[Any, None, list[T]]:
        async def collect() -> list[T]:
            return [item async for item in self]

        return collect().__await__()
