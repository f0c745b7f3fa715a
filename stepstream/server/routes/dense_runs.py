"""Limits the memory of the runs that dense request bodies have started.

A run holds its input, as a state, long after its request has been answered. `max_runs` counts runs
and not their size, and a dense body grows to many times its size. So these runs have a budget.
"""

from typing import NamedTuple

from starlette.exceptions import HTTPException

from stepstream.runs import RunInfo, Runs
from stepstream.server.http import limits


class _DenseRun(NamedTuple):
    thread: str
    user: str | None
    size: int


class DenseRuns:
    """The runs in this process that began on a dense body, with the bodies' parsed sizes.

    Only one dense body is worked on at a time, so nothing comes between `check_room` and `add`.
    """

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._counted: dict[str, _DenseRun] = {}

    def check_room(self, user: str | None, size: int) -> None:
        """Raise a 429 unless `user` may start a run on a body that takes `size` bytes parsed.

        A user's first such run may take all the room that is free. A further one must leave as
        much again, so that one user cannot keep the others out. A lone run is never refused.
        """
        self._release_ended()
        free = limits.DENSE_RUNS_BYTES - sum(run.size for run in self._counted.values())
        has_one = any(run.user == user for run in self._counted.values())
        if self._counted and free < (2 * size if has_one else size):
            raise HTTPException(
                429, "Too many runs on very large inputs are under way. Try again shortly."
            )

    def add(self, run: RunInfo, size: int) -> None:
        """Count a run until it ends, or leaves this process."""
        self._counted[run.run] = _DenseRun(run.thread, run.user, size)

    def _release_ended(self) -> None:
        for run in [run for run in self._counted if not self._runs.is_here(run)]:
            # The store's cache goes by stored size, which is far less than such a state takes.
            self._runs.store.uncache(self._counted.pop(run).thread)
