"""The few things that workloads need from an event loop.

These are native calls and not anyio's, whose cost per task would be added to every contender and
pull the ratios toward one.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from typing import Any, Protocol, TypeVar

A = TypeVar("A")
T = TypeVar("T")


class Loop(Protocol):
    def run(self, main: Callable[[], Coroutine[Any, Any, T]]) -> T: ...

    def sleep(self, seconds: float) -> Awaitable[None]: ...

    def event(self) -> Any:
        """An object with `set()` and `await wait()`."""

    async def map(self, function: Callable[[A], Awaitable[T]], items: Iterable[A]) -> list[T]:
        """Call `function` on all items at once, and return the results in their order."""


class Asyncio:
    def run(self, main: Callable[[], Coroutine[Any, Any, T]]) -> T:
        return asyncio.run(main())

    def sleep(self, seconds: float) -> Awaitable[None]:
        return asyncio.sleep(seconds)

    def event(self) -> Any:
        return asyncio.Event()

    async def map(self, function: Callable[[A], Awaitable[T]], items: Iterable[A]) -> list[T]:
        return await asyncio.gather(*map(function, items))


class Trio:
    def run(self, main: Callable[[], Coroutine[Any, Any, T]]) -> T:
        import trio  # Late, so that it is absent from the processes of asyncio trials.

        self._trio = trio
        return trio.run(main)

    def sleep(self, seconds: float) -> Awaitable[None]:
        return self._trio.sleep(seconds)

    def event(self) -> Any:
        return self._trio.Event()

    async def map(self, function: Callable[[A], Awaitable[T]], items: Iterable[A]) -> list[T]:
        results: dict[int, T] = {}

        async def call(index: int, item: A) -> None:
            results[index] = await function(item)

        async with self._trio.open_nursery() as nursery:
            for index, item in enumerate(items):
                nursery.start_soon(call, index, item)
        return [results[index] for index in range(len(results))]
