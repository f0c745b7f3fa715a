"""The exceptions with which the engine unwinds a node that has not failed.

They derive from `BaseException`, so that a node's `except Exception` lets them through.
"""

from stepstream.control import Command
from stepstream.engine.graph.outcome import command_of
from stepstream.engine.graph.plan import Outcome


class Suspended(BaseException):
    """Unwinds a task that has to wait, for an answer or for the end of a pause."""


class ParentCommand(BaseException):
    """Ends a node with the `Command(parent=True)` of a graph that it called.

    Args:
        outcome: That command, as the engine has checked it. Read it through `command`.
    """

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome

    @property
    def command(self) -> Command[str]:
        """What the node would have to return to the same effect, for code that catches this."""
        return command_of(self.outcome)
