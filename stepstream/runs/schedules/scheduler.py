"""The loop with which an open `Runs` starts the scheduled runs of its graphs.

With nothing due, it makes one indexed read a second, and writes nothing.
"""

import time
from functools import partial

from anyio import sleep

from stepstream.errors import StoreError
from stepstream.runs.ending import log
from stepstream.runs.launcher import Launcher
from stepstream.runs.runner import Runner
from stepstream.runs.schedules import rows
from stepstream.runs.schedules.rows import ScheduleRow

_POLL_SECONDS = 1.0
_SCHEDULES_PER_COMMIT = 32


async def keep_schedules(runner: Runner, launcher: Launcher) -> None:
    """Start the runs that fall due, until this is cancelled."""
    while runner.graphs:
        try:
            pause = await _start_due(runner, launcher)
        except Exception as error:
            pause, is_ours = _POLL_SECONDS, not isinstance(error, StoreError)
            log.error("Schedules could not be seen to: %s", error, exc_info=is_ours)
        await sleep(pause)


async def _start_due(runner: Runner, launcher: Launcher) -> float:
    """Start some of the runs that are due. Returns the seconds until it is worth looking again."""
    now = time.time()
    upcoming = await runner.store.read(
        partial(rows.upcoming, runner.graphs, now, _SCHEDULES_PER_COMMIT)
    )
    due = [schedule for schedule in upcoming if schedule.next_try <= now]
    if due:
        await _start(runner, launcher, due)
    if not upcoming:
        return _POLL_SECONDS
    return min(max(upcoming[0].next_try - time.time(), 0), _POLL_SECONDS)


async def _start(runner: Runner, launcher: Launcher, due: list[ScheduleRow]) -> None:
    # This imports the cron library and the time zones, which a store with no schedules never needs.
    from stepstream.runs.schedules import firing

    backend = launcher.backend
    firings = [await firing.prepare(runner, each, launcher.limits, backend.name) for each in due]
    with launcher.launching(runner, [run.id for run in firing.runs_in(firings)]):
        outcome = await runner.store.write(partial(firing.fire, firings))
        outcome.log_refusals()
        # If this fails, the runs are stored all the same, and the back end's `tend` finds them.
        for run in outcome.added:
            await backend.launch(run, None)
