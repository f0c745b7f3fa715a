"""Works out when a schedule is due. This does no I/O, and reads no clock.

cronsim matches cron lines against the wall clock, and is never told the time zone. Given one, it
can answer with a time in the past during a repeated hour, and it skips runs where the clocks move
by half an hour. So the step from a wall-clock time to a moment is made here, by two rules:

- A timetable that names times of day runs once for each. If the clocks repeat one, it runs the
  first time. If they skip one, it runs as they jump.
- One that runs in every hour follows elapsed time. It runs in both copies of a repeated hour, and
  makes nothing up for a skipped one.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cache
from itertools import count
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError
from msgspec import Struct

from stepstream.runs.errors import InputError

_DAY_SECONDS = 24 * 3600
_LONGEST_INTERVAL = timedelta(days=3660)
_LONGEST_LINE = 500
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


class Timetable(Struct, frozen=True):
    """A cron line or else an interval in `seconds`, and the name of a time zone."""

    cron: str | None
    seconds: float | None
    tz: str

    @classmethod
    def checked(cls, cron: object, every: object, tz: object, shortest: float) -> "Timetable":
        """The timetable that a caller asks for. Raises `InputError` if it is wrong.

        `shortest` is the fewest seconds that an interval may have.
        """
        if (cron is None) == (every is None):
            raise InputError(
                'A schedule takes either `cron`, such as "0 9 * * *", or `every`, an interval.'
            )
        if cron is None:
            return cls(None, _checked_interval(every, shortest), _checked_zone(tz))
        return cls(_checked_line(cron), None, _checked_zone(tz))

    def next_after(self, moment: float, since: float) -> float:
        """The first due time later than `moment`. An interval is counted from `since`.

        All three are in seconds since 1970. Raises `InputError` if there is no such time.
        """
        zone = ZoneInfo(self.tz)
        if self.cron is not None:
            matches = CronSim(_NICKNAMES.get(self.cron, self.cron), _search_start(moment, zone))
            due = _first_after(moment, matches, zone, is_hourly=len(matches.hours) == 24)
        else:
            assert self.seconds is not None
            due = _next_interval(moment, since, self.seconds, zone)
        if due is None:
            raise _bad_line(self.cron, "No date fits it")
        return due


def _next_interval(moment: float, since: float, seconds: float, zone: ZoneInfo) -> float | None:
    """An interval of whole days keeps its time of day. Any other is elapsed time."""
    passed = max(int((moment - since) // seconds), 0)
    if seconds % _DAY_SECONDS:
        times = (since + number * seconds for number in count(passed + 1))
        return next(time for time in times if time > moment)  # rounding may cost one more step
    start = _wall_clock(since, zone)
    walls = (start + timedelta(seconds=number * seconds) for number in count(max(passed, 1)))
    return _first_after(moment, walls, zone, is_hourly=False)


def _wall_clock(moment: float, zone: ZoneInfo) -> datetime:
    return datetime.fromtimestamp(moment, zone).replace(tzinfo=None, fold=0)


def _readings(wall: datetime, zone: ZoneInfo) -> list[float]:
    """The moments at which the zone's clocks show `wall`: one as a rule, or else none or two."""
    moments = {wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)}
    return sorted(moment for moment in moments if _wall_clock(moment, zone) == wall)


def _search_start(moment: float, zone: ZoneInfo) -> datetime:
    """A wall-clock time before all that are still to come, even if the clocks are to go back."""
    wall = _wall_clock(moment, zone)
    readings = _readings(wall, zone)
    return wall - timedelta(seconds=readings[-1] - readings[0])


def _first_after(
    moment: float, walls: Iterable[datetime], zone: ZoneInfo, is_hourly: bool
) -> float | None:
    """The earliest moment after `moment` that one of the rising wall-clock times stands for."""
    later: list[float] = []
    for wall in walls:
        moments = _readings(wall, zone) if is_hourly else [_first_at_or_past(wall, zone)]
        later += [each for each in moments if each > moment]
        if moments and moments[0] > moment:  # no later wall-clock time can come before this one
            break
    return min(later, default=None)


def _first_at_or_past(wall: datetime, zone: ZoneInfo) -> float:
    """When the zone's clocks first show `wall`, or jump over it."""
    while not _readings(wall, zone):
        wall = wall.replace(second=0, microsecond=0) + timedelta(minutes=1)
    return _readings(wall, zone)[0]


def _checked_line(cron: object) -> str:
    if not isinstance(cron, str) or len(cron) > _LONGEST_LINE:
        raise _bad_line(cron, f"It must be text of up to {_LONGEST_LINE} characters")
    line = " ".join(cron.split())
    if line in _NICKNAMES:
        return line
    if len(line.split()) != 5:  # libraries disagree on whether a sixth is seconds or years
        raise _bad_line(cron, "It must have five fields")
    try:
        CronSim(line, datetime.min)
    except CronSimError as error:
        raise _bad_line(cron, str(error)) from None
    return line


def _bad_line(cron: object, reason: str) -> InputError:
    return InputError(
        f"{cron!r:.80} is not a cron line. {reason}. Write minute, hour, day of the month, month "
        'and day of the week, such as "30 9 * * MON-FRI".'
    )


def _checked_interval(every: object, shortest: float) -> float:
    if not isinstance(every, timedelta):
        raise InputError(
            f"every must be a timedelta, such as timedelta(hours=6), not {every!r:.80}."
        )
    if not timedelta(seconds=shortest) <= every <= _LONGEST_INTERVAL:
        raise InputError(
            f"every must be from {shortest:g} s to {_LONGEST_INTERVAL.days:,} days, such as 6 "
            f"hours, not {every.total_seconds():g} s."
        )
    return every.total_seconds()


def _checked_zone(tz: object) -> str:
    name = tz.key if isinstance(tz, ZoneInfo) else tz
    if isinstance(name, str) and (name == "UTC" or name in _zone_names()):
        return name
    example = [*get_close_matches(f"{name!s:.80}", _zone_names(), n=1), "Europe/Paris"][0]
    raise InputError(f"{tz!r:.80} is not a time zone. Give an IANA name, such as {example!r}.")


@cache
def _zone_names() -> frozenset[str]:
    """The zones that mean the same on every machine."""
    return frozenset(available_timezones() - {"localtime"})
