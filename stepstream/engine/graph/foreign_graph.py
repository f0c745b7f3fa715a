"""`ForeignGraph`: a node that runs a graph of another library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


class ForeignGraph(ABC):
    """A graph with a scheduler and checkpoints of its own, which `add_node` can take.

    A type plugin's `adapt` makes one of the library's own object. Like a subgraph, such a node goes
    on from where it was when it is tried again, so the messages of its finished tasks stand.
    """

    @abstractmethod
    def as_node(self, state: type) -> Callable[..., Any]:
        """Make the node's function. `add_node` calls this.

        Args:
            state: The state class of the graph that is to have the node.

        Raises:
            GraphError: The graph cannot be a node.
        """
