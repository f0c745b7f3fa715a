"""`Backend`: what `Runs` asks of whatever carries its runs out."""

from collections.abc import Container
from typing import Protocol

from stepstream.runs.rows import Given, RunRow
from stepstream.runs.runner import Runner


class Backend(Protocol):
    """Decides where and when stored runs are carried out, each as a `Job` of some `Runner`.

    It may start several jobs for one run, since only one that is up to date can write.

    Attributes:
        name: Marks the runs that it has accepted, which other back ends leave alone.
    """

    name: str

    async def open(self, runner: Runner) -> None:
        """Get ready. Other calls may come before this returns, so connect on first use, not here.

        Args:
            runner: What this process's jobs share: the graphs, the store and the event loop.
        """

    async def launch(self, row: RunRow, given: Given | None) -> None:
        """Have a new run carried out. If this raises, the run is removed.

        Args:
            row: The run, which is stored already.
            given: Its input if its thread is free, so that it could start at once. Otherwise None.
        """

    async def tend(self, launching: Container[str]) -> None:
        """See to the runs that were left unfinished. This is called about once a second.

        Args:
            launching: The ids of the runs that this process is still starting. Leave those alone.
        """

    async def close(self, grace: float) -> None:
        """Hand this process's runs over to others.

        Args:
            grace: How many seconds to wait for their steps in progress to end.
        """
