"""`stepstream schedules`."""

import pytest

from tests.runs.schedules.kit import clock as clock

STORE = ("--store", "runs.db")
ADD = ("schedules", "add", "news", "flows.py:letter", *STORE)


@pytest.fixture(autouse=True)
def made(cli, clock):
    cli("run", "flows.py:letter", *STORE)


def test_add_list_and_remove(cli, clock):
    added = cli(*ADD, "--cron", "30 9 * * *", "--tz", "Europe/Paris")
    assert added.out == "Scheduled 'news'. Its next run is due at 2040-01-03 09:30:00 CET.\n"
    options = ("--every", "90m", "--user", "ada", "--input", '{"name": "Ada"}', "--json")
    [hers] = cli(*ADD, *options).json
    assert (hers["every"], hers["input"], hers["graph"]) == (5400, {"name": "Ada"}, "letter")
    assert cli("schedules", "list", *STORE, "--user", "ada", "--json").json == [hers]
    clock.advance(hours=2)
    assert cli("schedules", "list", *STORE).out.splitlines() == [
        "NAME  USER  GRAPH   WHEN                       NEXT RUN                 LAST RUN",
        "news        letter  30 9 * * * (Europe/Paris)  2040-01-03 09:30:00 CET",
        "news  ada   letter  every 90m (UTC)            2040-01-02 13:30:00 UTC",
        "  Cannot start: NotFoundError: No process that serves the graph 'letter' has started "
        "this run.",
    ]
    assert cli("schedules", "remove", "news", *STORE).out == "Removed schedule 'news'.\n"
    again = cli("schedules", "remove", "news", *STORE)
    assert (again.status, "pass --user" in again.err) == (1, True)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ((), 2, "one of --cron and --every"),
        (("--every", "5"), 2, "such as 30d"),
        (("--cron", "9am"), 1, "MON-FRI"),
        (("--every", "1d", "--input", '{"nmae": "x"}'), 1, "nmae"),
        (("--every", "1d", "--store", "mistyped.db"), 1, "no store at mistyped.db"),
    ],
)
def test_bad_input_makes_nothing(cli, flags, status, words):
    refused = cli(*ADD, *flags)
    assert (refused.status, words in refused.err) == (status, True), refused.err
    assert cli("schedules", "list", *STORE, "--json").json == []
