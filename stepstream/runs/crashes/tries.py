"""Counts the deaths of a run, or of one of its queued tasks, in the store.

A process that dies cannot say so. So it notes a *try* in the column `tries` before it runs any of
the user's code, and takes the note back if it stops for a reason of its own, such as a hand-over
or a store that is away. A note that is left behind by a process that is gone is a *death*. So is
one that names a `BaseException`, which ends a try without ending its run.

`stepstream.runs.crashes.suspects` decides what follows from the deaths.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, TypeVar

from msgspec import Struct, json
from msgspec.structs import replace

from stepstream.checkpoint import Transaction
from stepstream.runs import tables

T = TypeVar("T")

MOST_DEATHS = 3
MOST_DEATHS_IN_A_STEP = 10
"""Whatever the progress inside it. A node may call a graph with new input on every try."""

RUNS, TASKS = tables.RUNS.name, tables.MAILBOXES.name
FIRST = "first"
"""The id of the try that is stored with the row of a run that starts at once."""

Company = Literal["unknown", "alone", "joined", "followed"]
"""How a try stood to the other suspects in its process: there were none as likely to be the
cause, it was taken up after such a one, or another was taken up after it."""


class Work(NamedTuple):
    """What is tried: the row of a run, or that of the order for one of its queued tasks."""

    table: str
    id: str


class WorkProgress(NamedTuple):
    """How far some work has come."""

    step: str
    """Changes when the work has finished a step of the root graph, or begins again."""
    records: int
    """Changes with each record that the work stores."""


class Note(Struct, frozen=True):
    """What a process has to say about a try of its own."""

    company: Company = "unknown"
    error: str | None = None
    """The class of the `BaseException` that ended the try."""


Changes = Mapping[str, Note | None]
"""For the id of each try that has changed, its note, or None to take the try back."""


class Try(Struct):
    """One process's try at some work, as the column `tries` holds it."""

    id: str
    owner: str
    """The open store of the process that made it."""
    began: float
    note: Note = Note()
    reached: WorkProgress | None = None
    """Where it left the work. The process that comes next fills this in."""


class Deaths(Struct, frozen=True):
    """The tries that some work has not survived since it last made progress."""

    count: int
    unconfirmed: int
    """How many of those are of processes that seem alive, perhaps until a lease runs out."""
    last: Try
    has_other_cause: bool = False
    """Whether a run that was no suspect at the time may have caused the last."""

    @property
    def are_too_many(self) -> bool:
        """Whether there are enough to fail the run, and no other suspect explains the last."""
        note = self.last.note
        return self.count >= MOST_DEATHS and (note.error is not None or note.company == "alone")

    @property
    def fail_the_run(self) -> bool:
        return self.are_too_many and not self.unconfirmed and not self.has_other_cause


def first_try(owner: str) -> bytes:
    """The column's value for a new run that `owner` is about to start."""
    return json.encode([Try(FIRST, owner, time.time())])


def review(
    run: str,
    work: Work,
    at: WorkProgress,
    id: str,
    changes: Changes,
    may_wait: bool,
    sql: Transaction,
) -> Deaths | None:
    """Count the deaths of `work`, which is or belongs to `run`, once `changes` are made.

    If it has none, the new try `id` is noted in the same transaction. While the caller `may_wait`
    for them to be tried again, all the runs that were new at the last death are possible causes.
    """
    tries = _changed(_load(sql, work), changes, sql)
    # An earlier try of this store's, with no error, was not a death, or it would not be here now.
    tries = [each for each in tries if each.owner != sql.owner or each.note.error]
    for each in tries:
        each.reached = each.reached or at
    tries = [each for each in tries if each.reached and each.reached.step == at.step]
    deaths = _deaths(tries, at, sql)
    if deaths is None:
        tries = _changed(tries, {id: Note()}, sql)
    elif deaths.fail_the_run:
        others = dict(_tries_of_others(sql, run))
        if not deaths.last.note.error and any(
            _may_have_caused(deaths.last, theirs, may_wait, sql) for theirs in others.values()
        ):
            deaths = replace(deaths, has_other_cause=True)
        else:
            _acquit(others, {each.owner for each in tries if not each.note.error}, sql)
    _store(sql, work, tries)
    return deaths


def _deaths(tries: list[Try], at: WorkProgress, sql: Transaction) -> Deaths | None:
    def count(among: list[Try]) -> int:
        stuck = sum(each.reached == at for each in among)
        return max(stuck, len(among) - MOST_DEATHS_IN_A_STEP + MOST_DEATHS)

    if not count(tries):
        return None
    confirmed = [each for each in tries if each.note.error or not sql.is_alive(each.owner)]
    return Deaths(count(tries), count(tries) - count(confirmed), tries[-1])


def save(changes: Mapping[Work, Changes], sql: Transaction) -> None:
    """Store what this process has to say about its own tries."""
    for work in sorted(changes):
        _store(sql, work, _changed(_load(sql, work), changes[work], sql))


def _changed(tries: list[Try], changes: Changes, sql: Transaction) -> list[Try]:
    by_id = {each.id: each for each in tries}
    for id, note in changes.items():
        if note is None:
            by_id.pop(id, None)
        elif id in by_id:
            by_id[id].note = note
        else:
            sql.stay_alive()
            by_id[id] = Try(id, sql.owner, time.time(), note)
    return list(by_id.values())


def _tries_of_others(sql: Transaction, run: str) -> Iterator[tuple[Work, list[Try]]]:
    for table, others in ((RUNS, "ended IS NULL AND id <> ?"), (TASKS, "run <> ?")):
        statement = f"SELECT id, tries FROM {table} WHERE tries IS NOT NULL AND {others}"
        for id, column in sql.run(statement, run):
            yield Work(table, id), _decode(column)


def _may_have_caused(death: Try, theirs: list[Try], may_wait: bool, sql: Transaction) -> bool:
    """Whether other work met `death` as no suspect, and has died since or may be about to.

    New runs are not kept apart from suspects, and a client may well send a deadly one again.
    """
    for index, each in enumerate(theirs):
        if each.owner == death.owner and each.note == Note():
            since = (later.owner for later in theirs[index + 1 :] if later.owner != sql.owner)
            return may_wait or not all(map(sql.is_alive, since))
    return False


def _acquit(others: Mapping[Work, list[Try]], killed: set[str], sql: Transaction) -> None:
    """A culprit explains the deaths of the owners in `killed`, so they count against no other."""
    for work, theirs in others.items():
        explained = [each.id for each in theirs if each.owner in killed and not each.note.error]
        if explained:
            save({work: dict.fromkeys(explained)}, sql)


_decode = json.Decoder(list[Try]).decode


def _load(sql: Transaction, work: Work) -> list[Try]:
    # The update locks the row, on a database that has several writers at once.
    sql.run(f"UPDATE {work.table} SET tries = tries WHERE id = ?", work.id)
    found = sql.run(f"SELECT tries FROM {work.table} WHERE id = ? AND tries IS NOT NULL", work.id)
    return _decode(found[0][0]) if found else []


def _store(sql: Transaction, work: Work, tries: list[Try]) -> None:
    column = json.encode(tries) if tries else None
    sql.run(f"UPDATE {work.table} SET tries = ? WHERE id = ?", column, work.id)


def edit_together(sql: Transaction, edits: Sequence[Callable[[Transaction], T]]) -> list[T]:
    """Make calls of `review` and `save`. Runs are taken up in crowds, which share a disk sync."""
    return [edit(sql) for edit in edits]
