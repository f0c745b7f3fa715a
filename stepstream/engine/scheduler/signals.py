"""The exceptions with which the engine unwinds a node that has not failed.

They derive from `BaseException`, so that a node's `except Exception` lets them through.
"""

from stepstream.channels.types.checks import NOTHING
from stepstream.control import Command, Send
from stepstream.engine.graph.plan import Outcome


class Suspended(BaseException):
    """Unwinds a task that has to wait, for an answer or for the end of a pause."""


class ParentCommand(BaseException):
    """Ends a node with the `Command(parent=True)` of a graph that it called."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome

    @property
    def command(self) -> Command[str]:
        """What the node would have to return to the same effect, for code that catches this."""
        outcome = self.outcome
        goto = [
            task.node.name if task.arg is NOTHING else Send(task.node.name, task.arg, task.key)
            for task in outcome.goto
        ]
        return Command(
            update=outcome.update, goto=goto, follow_edges=outcome.follow_edges, pause=outcome.pause
        )
