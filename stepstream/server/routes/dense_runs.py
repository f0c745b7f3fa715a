"""Limits the memory of the runs that dense request bodies have started.

A run holds its input, as a state, long after its request has been answered. `max_runs` counts runs
and not their size, and a dense body grows to many times its size. So these runs have a budget.
"""

from collections.abc import Callable

from starlette.exceptions import HTTPException

from stepstream.server.http import limits


class DenseRuns:
    """The unfinished runs in this process that began on a dense body, with their parsed sizes.

    Only one dense body is worked on at a time, so nothing comes between `check_room` and `add`.

    Args:
        is_here: Tells whether this process still has a run.
    """

    def __init__(self, is_here: Callable[[str], bool]) -> None:
        self._is_here = is_here
        self._runs: dict[str, tuple[str | None, int]] = {}

    def check_room(self, user: str | None, size: int) -> None:
        """Raise a 429 unless `user` may start a run on a body that takes `size` bytes parsed.

        A user's first such run may take all the room that is free. A further one must leave as
        much again, so that one user cannot keep the others out. A lone run is never refused.
        """
        self._runs = {run: held for run, held in self._runs.items() if self._is_here(run)}
        free = limits.DENSE_RUNS_BYTES - sum(held for _, held in self._runs.values())
        has_one = any(owner == user for owner, _ in self._runs.values())
        if self._runs and free < (2 * size if has_one else size):
            raise HTTPException(
                429, "Too many runs on very large inputs are under way. Try again shortly."
            )

    def add(self, run: str, user: str | None, size: int) -> None:
        """Count a run until it ends, or leaves this process."""
        self._runs[run] = (user, size)
