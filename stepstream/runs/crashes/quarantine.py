"""Lets the suspects of a death into a process one at a time, so that the next death tells.

When a process dies, every run in it is a suspect. Each gets a while to itself before the next is
let in. That while is short at first, so that an ordinary crash delays nobody for long and a slow
run holds up no other. It grows with each further death, until it is long enough for even a slow
culprit to strike alone. The suspect that came last before a death goes first after it.

A run's queued tasks count as that run, since it is the run that fails.
"""

from bisect import insort
from collections import Counter
from collections.abc import Callable
from time import monotonic

from anyio import Event, sleep

from stepstream.runs.crashes.tries import Company, Deaths

_FIRST_SECONDS = 1.0
_GROWTH = 4
_MOST_FULL_TURNS = 5  # more suspects than this share as much time among them
_ARRIVAL_SECONDS = 5.0
_POLL_SECONDS = 0.025


class Suspect:
    """One try at work that has died before. `tell` is called whenever its company changes."""

    def __init__(
        self,
        run: str,
        deaths: Deaths,
        has_progressed: Callable[[], bool],
        tell: Callable[[Company], None],
    ) -> None:
        self.run, self.has_progressed, self._tell = run, has_progressed, tell
        self.deaths = max(deaths.count - deaths.unconfirmed, 1)
        self.rank = (-self.deaths, -deaths.last.began)
        self.seconds: float = _FIRST_SECONDS * _GROWTH ** (self.deaths - 1)
        self.is_likeliest = self.deaths > 1 and deaths.last.note.company != "followed"
        # Suspects come back in any order, so the others leave the likeliest some time to arrive.
        waits = self.deaths > 1 and not self.is_likeliest
        self.not_before = monotonic() + (min(self.seconds, _ARRIVAL_SECONDS) if waits else 0)
        self.entered = 0.0
        self.is_first_in_line = Event()
        self._company: Company = "unknown"

    def set_company(self, company: Company) -> None:
        if company != self._company:
            self._company = company
            self._tell(company)


class Isolation:
    """The suspects of one process: those that wait, and those that run."""

    def __init__(self) -> None:
        self._line: list[Suspect] = []
        self._arrivals = Counter[int]()
        """How many have joined the line since it was last empty, by their number of deaths."""
        self._inside: dict[str, list[Suspect]] = {}
        """By run, with the latest to enter last."""
        self._on_trial: Suspect | None = None

    async def enter(self, suspect: Suspect) -> None:
        """Wait until `suspect` may run. Call `leave` when it has stopped."""
        if self._on_trial is None or self._on_trial.run != suspect.run:
            await self._wait_in_line(suspect)
        for latest in self._latest():
            if latest.run != suspect.run:
                latest.set_company("followed")
        self._inside[suspect.run] = [*self._inside.pop(suspect.run, ()), suspect]
        self._on_trial, suspect.entered = suspect, monotonic()
        self._update_latest()

    def leave(self, suspect: Suspect) -> None:
        of_its_run = self._inside.get(suspect.run, [])
        if suspect not in of_its_run:
            return
        of_its_run.remove(suspect)
        if self._on_trial is suspect:
            self._on_trial = of_its_run[-1] if of_its_run else None
        if not of_its_run:
            del self._inside[suspect.run]
            self._update_latest()

    def _latest(self) -> list[Suspect]:
        return next(reversed(self._inside.values()), [])

    def _update_latest(self) -> None:
        """A culprit was at every death, so a run that has had fewer is no likely cause."""
        latest = self._latest()
        if latest:
            deaths = max(suspect.deaths for suspect in latest)
            others = (each for run in self._inside.values() if run is not latest for each in run)
            has_rival = any(other.deaths >= deaths for other in others)
            for suspect in latest:
                suspect.set_company("joined" if has_rival else "alone")

    async def _wait_in_line(self, suspect: Suspect) -> None:
        """Only the first in line looks at the clock. It wakes the next as it goes."""
        line = self._line
        insort(line, suspect, key=lambda each: each.rank)
        self._arrivals[suspect.deaths] += 1
        try:
            while line[0] is not suspect or self._seconds_to_wait(suspect) > 0:
                if line[0] is suspect:
                    await sleep(min(max(self._seconds_to_wait(suspect), 0), _POLL_SECONDS))
                else:
                    suspect.is_first_in_line = Event()
                    await suspect.is_first_in_line.wait()
        finally:
            line.remove(suspect)
            if line:
                line[0].is_first_in_line.set()
            else:
                self._arrivals.clear()

    def _seconds_to_wait(self, suspect: Suspect) -> float:
        ahead = self._on_trial
        if ahead is not None and ahead.run == suspect.run:
            return 0.0
        until = suspect.not_before
        if ahead is not None and not (ahead.deaths == 1 and ahead.has_progressed()):
            crowd = 0 if ahead.is_likeliest else self._arrivals[ahead.deaths]
            share = _MOST_FULL_TURNS / max(crowd, _MOST_FULL_TURNS)
            until = max(until, ahead.entered + ahead.seconds * share)
        return until - monotonic()
