"""Due times, above all on the nights when the clocks change."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from stepstream.runs.schedules.timetable import Timetable

# Each change of 2024, by the moment in UTC at which it came.
CHANGES = [
    ("America/New_York", "03-10 07:00"), ("America/New_York", "11-03 06:00"),
    ("Europe/Dublin", "03-31 01:00"), ("Europe/Dublin", "10-27 01:00"),  # its winter is the shift
    ("America/Santiago", "09-08 04:00"), ("America/Santiago", "04-07 03:00"),  # at midnight
    ("America/Havana", "03-10 05:00"), ("America/Havana", "11-03 05:00"),  # midnight comes twice
    ("Australia/Lord_Howe", "10-05 15:30"), ("Australia/Lord_Howe", "04-06 15:00"),  # half an hour
    ("Antarctica/Troll", "03-31 01:00"), ("Antarctica/Troll", "10-27 01:00"),  # two hours
]  # fmt: skip
LINES = {
    "0 0 * * *": ([0], [0]),
    "30 1 * * *": ([30], [1]),
    "15 2 * * *": ([15], [2]),
    "45 23 * * *": ([45], [23]),
    "0,30 0-3 * * *": ([0, 30], range(4)),
    "0 */3 * * *": ([0], range(0, 24, 3)),
    "0 * * * *": ([0], range(24)),
    "*/20 * * * *": ([0, 20, 40], range(24)),
}


def following(tz, start, count, cron=None, every=None):
    timetable, zone = Timetable.checked(cron, every, tz, 1), ZoneInfo(tz)
    moment = since = datetime.fromisoformat(start).replace(tzinfo=zone).timestamp()
    times = []
    for _ in range(count):
        moment = timetable.next_after(moment, since)
        times.append(f"{datetime.fromtimestamp(moment, zone):%d %H:%M%z}")
    return ", ".join(times)


@pytest.mark.parametrize(
    ("tz", "start", "cron", "expected"),
    [
        ("America/New_York", "2024-03-10 00:00", "30 2 * * *", "10 03:00-0400, 11 02:30-0400"),
        ("America/New_York", "2024-11-03 00:00", "30 1 * * *", "03 01:30-0400, 04 01:30-0500"),
        ("America/New_York", "2024-03-10 01:00", "30 * * * *", "10 01:30-0500, 10 03:30-0400"),
        ("America/New_York", "2024-11-03 01:00", "30 * * * *", "03 01:30-0400, 03 01:30-0500"),
        ("America/Santiago", "2024-09-07 12:00", "@daily", "08 01:00-0300, 09 00:00-0300"),
        ("Australia/Lord_Howe", "2024-10-06 01:00", "0 */3 * * *", "06 03:00+1100, 06 06:00+1100"),
        ("Pacific/Apia", "2011-12-29 12:00", "0 9 * * *", "31 00:00+1400, 31 09:00+1400"),
        ("Asia/Kathmandu", "2024-01-31 12:00", "0 9 L * *", "29 09:00+0545, 31 09:00+0545"),
        ("UTC", "2024-01-01 00:00", " 0  9 * * mon#2", "08 09:00+0000, 12 09:00+0000"),
    ],
)
def test_known_nights(tz, start, cron, expected):
    assert following(tz, start, 2, cron) == expected


@pytest.mark.parametrize(("tz", "change"), CHANGES)
def test_every_line_agrees_with_someone_who_watches_the_clock(tz, change):
    middle = datetime.fromisoformat(f"2024-{change}").replace(tzinfo=UTC).timestamp()
    moments = [middle + 60 * minute for minute in range(-300, 1800)]
    walls = [datetime.fromtimestamp(each, ZoneInfo(tz)).replace(tzinfo=None) for each in moments]
    minute = timedelta(minutes=1)
    assert walls[300] - walls[299] != minute
    for line, (minutes, hours) in LINES.items():
        expected, reached = [], walls[0]
        for moment, wall in zip(moments, walls, strict=True):
            passed = [reached + minute * (n + 1) for n in range((wall - reached) // minute)]
            reached = max(reached, wall)
            seen = [wall] if len(hours) == 24 else passed
            if any(each.minute in minutes and each.hour in hours for each in seen):
                expected.append(moment)
        timetable = Timetable.checked(line, None, tz, 1)
        for moment in moments[:500:5]:  # as a server would ask that started at any of these
            for asked in (moment, moment + 59.5):
                due = next(each for each in expected if each > asked)
                assert timetable.next_after(asked, 0) == due, (line, asked - middle)


@pytest.mark.parametrize(
    ("start", "hours", "expected"),
    [
        ("2024-03-30 02:30", 24, "31 03:00+0200, 01 02:30+0200, 02 02:30+0200"),
        ("2024-10-26 02:30", 24, "27 02:30+0200, 28 02:30+0100, 29 02:30+0100"),
        ("2024-10-20 09:00", 168, "27 09:00+0100, 03 09:00+0100, 10 09:00+0100"),
        ("2024-03-31 00:30", 1, "31 01:30+0100, 31 03:30+0200, 31 04:30+0200"),
        ("2024-10-27 01:30", 1, "27 02:30+0200, 27 02:30+0100, 27 03:30+0100"),
    ],
)
def test_whole_days_keep_their_time_and_other_intervals_their_length(start, hours, expected):
    assert following("Europe/Paris", start, 3, every=timedelta(hours=hours)) == expected


@pytest.mark.parametrize("seconds", [1.1, 86400])
def test_an_interval_neither_drifts_nor_repeats_a_time(seconds):
    timetable, times = Timetable(None, seconds, "UTC"), [1_700_000_000.1234567]
    for _ in range(500):
        times.append(timetable.next_after(times[-1], times[0]))
    assert all(abs(later - earlier - seconds) < 1e-4 for earlier, later in pairwise(times))
    assert timetable.next_after(times[400] + seconds / 2, times[0]) == times[401]
