"""A clock that tests set, and ways to wait for what a schedule does."""

from datetime import UTC, datetime, timedelta

import pytest

from stepstream.runs.schedules import declaring, firing, listing, scheduler
from tests.runs.kit import until

HOUR = timedelta(hours=1)


class Clock:
    """Stands for the `time` module in the code of schedules. It moves only when it is told to."""

    def __init__(self):
        self.now = datetime(2040, 1, 2, 12, tzinfo=UTC).timestamp()
        self.reads = 0

    def time(self):
        self.reads += 1
        return self.now

    def advance(self, **length):
        self.now += timedelta(**length).total_seconds()

    async def looked_at(self):
        """Wait until the schedulers have had several chances to do what they should not."""
        enough = self.reads + 12

        async def is_enough():
            return self.reads >= enough

        await until(is_enough)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (declaring, firing, listing, scheduler):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(scheduler, "_POLL_SECONDS", 0.005)
    return clock


def hourly(runs, *words, name="job", **options):
    return runs.schedule(name, "play", {"todo": list(words)}, **{"every": HOUR} | options)


async def once(runs, condition):
    """The only schedule, once it meets `condition`."""
    found = []

    async def is_met():
        found[:] = await runs.schedules()
        return condition(*found)

    await until(is_met)
    return found[0]


def ended(runs, due):
    """The only schedule, once its run for the time `due` has ended."""
    return once(runs, lambda s: s.last_run and s.last_run.due == due and s.last_run.ended)
