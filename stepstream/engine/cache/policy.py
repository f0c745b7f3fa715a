"""`Cache`: how a node's results are reused."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from msgspec import Struct

from stepstream.durations import check_duration
from stepstream.errors import GraphError


class Cache(Struct, frozen=True, kw_only=True):
    """Reuses a node's result for the same input. Pass it to `add_node` as `cache`.

    Results are kept in the run's store, for all threads and processes. With no store they are kept
    in this process. A result is found by the graph, the node, its code and settings, the run's
    user, and the input.

    Attributes:
        ttl: How long a result is good for. With None, until newer ones need its room.
        key: A function of the node's input, and perhaps the `Runtime`, plain or async. Its result
            is used in place of the input. A node that reads its context or memory needs one.
        shared: Whether one user's result may be given to another.
        max_bytes: The most that the node's results may take. The oldest go first.

    Raises:
        GraphError: An argument has a wrong value.

    Example:
        ```python
        graph.add_node(search, cache=Cache(ttl=timedelta(hours=1), key=lambda state: state.query))
        ```
    """

    ttl: timedelta | None = timedelta(days=7)
    key: Callable[..., Any] | None = None
    shared: bool = False
    max_bytes: int = 64 * 1024 * 1024

    def __post_init__(self) -> None:
        if self.ttl is not None:
            check_duration(self.ttl, "ttl")
        if self.key is not None and not callable(self.key):
            raise GraphError(
                f"key must be a function, such as `lambda state: state.query`, not {self.key!r}."
            )
        if type(self.shared) is not bool:
            raise GraphError(f"shared must be True or False, not {self.shared!r}.")
        if type(self.max_bytes) is not int or not 0 < self.max_bytes < 2**62:
            raise GraphError(f"max_bytes must be a whole number above 0, not {self.max_bytes!r}.")
