"""Schedules: runs that start on a timetable.

    timetable  when a schedule is due, by a cron line or an interval, in a time zone
    rows       reads and writes their table, which `runs/tables.py` defines
    declaring  checks a schedule, and stores it
    listing    `ScheduleInfo`, which is how callers see one
    scheduler  the loop with which each open `Runs` waits for the next that is due
    firing     starts the runs of those that are due

One rule covers downtime, overlaps and refusals alike: a schedule stays due until a run of it has
been accepted, and that one run stands for every due time up to then. The run's row is added in the
transaction that moves the schedule on. So no due time gets two runs, and none is lost in a crash.
"""
