"""`FanOutNode`: a ready-made node that splits its work into tasks of its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from stepstream.engine.graph.retry import Retry


class FanOutNode(ABC):
    """A node that is given the state, and sends itself a task for each piece of its work.

    A subclass is callable, like any node. Given the state, it returns
    `Command(goto=[Send(rt.node, piece), ...], follow_edges=False)`, and writes nothing. The pieces
    run in the next step, each with a stored result of its own, and the node's edges lead on from
    them. To the graph's user the two steps are one node: the first sends no `updates` part,
    `pause_before` stops before the first alone, and `pause_after` after the second alone.

    Attributes:
        retry: The node's policy if `add_node` is given none. It comes before that of `compile`.
        on_failure: The node's fallback if `add_node` is given none.
    """

    retry: Retry | None = None
    on_failure: Callable[..., Any] | None = None

    @abstractmethod
    def check_state(self, state: type) -> None:
        """Refuse a graph in which the node cannot work. `add_node` calls this.

        Args:
            state: The graph's state class.

        Raises:
            GraphError: The class lacks something that the node needs.
        """
