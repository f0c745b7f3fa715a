"""`stepstream schedules`. It only reads and writes the store: a server starts the runs."""

from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

import click

from stepstream.cli import params
from stepstream.cli.display.output import StandardOutput
from stepstream.cli.display.text import one_line
from stepstream.cli.loading import load_graphs
from stepstream.cli.stores import existing_store, store_option
from stepstream.errors import StepstreamError
from stepstream.extend import plain_json
from stepstream.runs import Runs, ScheduleInfo

_TITLES = ("NAME", "USER", "GRAPH", "WHEN", "NEXT RUN", "LAST RUN")

_store = store_option(required=True, help="The servers' SQLite file or PostgreSQL database.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
_owner = click.option("--user", metavar="ID", help="Whose schedule it is. By default, no user's.")


@click.group("schedules")
def command() -> None:
    """Run graphs on a timetable. Any server that has the graph and the store starts the runs."""


@command.command("add")
@click.argument("name", metavar="SCHEDULE")
@click.argument("target", metavar="FILE:NAME")
@click.option("--cron", metavar="LINE", help='A cron line, such as "30 9 * * MON-FRI".')
@click.option("--every", metavar="DURATION", callback=params.duration, help="Such as 6h or 1d.")
@click.option("--tz", metavar="ZONE", default="UTC", show_default=True, help="The time zone.")
@click.option(
    "--input",
    metavar="JSON|@FILE|-",
    default="{}",
    callback=params.json_object,
    help="Each run's input, a JSON object. The default is {}.",
)
@click.option("--thread", metavar="ID", help="The thread of all the runs. By default, new ones.")
@click.option(
    "--modes",
    metavar="MODE,...",
    default="updates",
    show_default=True,
    callback=params.mode_list,
    help="The kinds of part that each run keeps.",
)
@click.option(
    "--metadata", metavar="JSON", callback=params.json_object, help="Added to the threads' own."
)
@_owner
@_store
@_json
def add(name: str, target: str, store: str, as_json: bool, metadata: Any, **options: Any) -> None:
    """Make a schedule, or change the one of that name. The graph must be served under NAME."""
    if (options["cron"] is None) == (options["every"] is None):
        raise click.UsageError('Pass one of --cron and --every, such as --cron "0 9 * * *".')
    graphs = load_graphs([target])
    [graph] = graphs
    opened = existing_store(store)
    with opened.sync:
        runs = Runs(graphs, opened)
        schedule = runs.sync.schedule(name, graph, metadata=plain_json(metadata), **options)
    if as_json:
        StandardOutput().json(schedule)
    else:
        due = _time(schedule.next_run, schedule)
        StandardOutput().lines([f"Scheduled {name!r}. Its next run is due at {due}."])


@command.command("list")
@click.option("--user", metavar="ID", help="Only this user's.")
@_store
@_json
def list_schedules(user: str | None, store: str, as_json: bool) -> None:
    """List the schedules, each with its next and its last run, in its own time zone."""
    opened, output = existing_store(store), StandardOutput()
    with opened.sync:
        schedules = Runs({}, opened).sync.schedules(user)
    if as_json:
        for schedule in schedules:
            output.json(schedule)
        return
    table = [_TITLES, *map(_cells, schedules)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    titles, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    output.lines([titles])
    for schedule, line in zip(schedules, lines, strict=True):
        output.lines([line, *_troubles(schedule)])


@command.command("remove")
@click.argument("name", metavar="SCHEDULE")
@_owner
@_store
@_json
def remove(name: str, user: str | None, store: str, as_json: bool) -> None:
    """Remove a schedule. A run that it has started goes on."""
    opened = existing_store(store)
    with opened.sync:
        if not Runs({}, opened).sync.unschedule(name, user):
            whose = ". For a user's, pass --user" if user is None else f" of the user {user!r}"
            raise StepstreamError(f"The store has no schedule {name!r}{whose}.")
    if as_json:
        StandardOutput().json({"name": name, "user": user, "removed": True})
    else:
        StandardOutput().lines([f"Removed schedule {name!r}."])


def _cells(schedule: ScheduleInfo) -> tuple[str, ...]:
    last = schedule.last_run
    when = schedule.cron or f"every {_duration(schedule.every or 0)}"
    ran = "" if last is None else f"{_time(last.created, schedule)}  {last.status or 'deleted'}"
    names = map(one_line, (schedule.name, schedule.user or "", schedule.graph))
    return (*names, f"{when} ({schedule.tz})", _time(schedule.next_run, schedule), ran)


def _troubles(schedule: ScheduleInfo) -> list[str]:
    """A line for why the next run has not started, and one for why the last has failed."""
    last = schedule.last_run
    errors = {"Cannot start": schedule.error, "Failed": last.error if last else None}
    return [
        f"  {label}: {error.kind}: {one_line(error.message)}"
        for label, error in errors.items()
        if error is not None
    ]


def _duration(seconds: float) -> str:
    """A length of time as --every takes it, in the largest unit that divides it."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds % length == 0:
            return f"{seconds / length:.0f}{unit}"
    return f"{seconds:.15g}s"


def _time(seconds: float, schedule: ScheduleInfo) -> str:
    return f"{datetime.fromtimestamp(seconds, ZoneInfo(schedule.tz)):%Y-%m-%d %H:%M:%S %Z}"
