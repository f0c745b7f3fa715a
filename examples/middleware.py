"""A circuit breaker, as node middleware.

After `limit` failed attempts in a row, across runs, a node fails fast for `cooldown` seconds.
Then one call is let through as a trial. The custom stream is told of each change.
"""

import asyncio
import time
from typing import Any, TypedDict

from stepstream import START, StateGraph
from stepstream.extend import NodeCall, Proceed


class CircuitOpenError(Exception):
    """The node was not called. `Retry` waits for `retry_after` seconds."""

    def __init__(self, node: str, retry_after: float) -> None:
        super().__init__(f"{node!r} keeps failing. Try again in {retry_after:.1f} s.")
        self.retry_after = retry_after


class CircuitBreaker:
    """Keeps a circuit for each node name, so give each graph a breaker of its own."""

    def __init__(self, limit: int = 3, cooldown: float = 30.0) -> None:
        self.limit, self.cooldown = limit, cooldown
        self.failures: dict[str, int] = {}
        self.open_until: dict[str, float] = {}

    async def __call__(self, call: NodeCall, proceed: Proceed) -> Any:
        node = call.node
        wait = self.open_until.get(node, 0) - time.monotonic()
        if wait > 0:
            await call.runtime.emit({"circuit": "refused"})
            raise CircuitOpenError(node, wait)
        is_trial = self.failures.get(node, 0) >= self.limit
        if is_trial:
            self.open_until[node] = time.monotonic() + self.cooldown  # keeps other calls out
        try:
            result = await proceed(call)
        except Exception:  # not a question or a cancellation
            self.failures[node] = self.failures.get(node, 0) + 1
            if self.failures[node] >= self.limit:
                self.open_until[node] = time.monotonic() + self.cooldown
                await call.runtime.emit({"circuit": "opened"})
            raise
        self.failures[node], self.open_until[node] = 0, 0.0
        if is_trial:
            await call.runtime.emit({"circuit": "closed"})
        return result


class Quote(TypedDict):
    price: int


async def main() -> None:
    outages = [ConnectionError("The service is down.") for _ in range(2)]

    async def fetch(state: Quote) -> Quote:
        if outages:
            raise outages.pop()
        return {"price": 42}

    graph = StateGraph(Quote).add_edge(START, "fetch")
    app = graph.add_node(fetch, middleware=CircuitBreaker(limit=2, cooldown=1.0)).compile()
    for run, pause in enumerate([0, 0, 0, 1.1], start=1):
        await asyncio.sleep(pause)
        try:
            async for part in app.stream({}, modes=["custom", "updates"]):
                print(f"run {run}: {part.type} {part.data}")
        except (ConnectionError, CircuitOpenError):
            pass  # the error part has told of it


if __name__ == "__main__":
    asyncio.run(main())
