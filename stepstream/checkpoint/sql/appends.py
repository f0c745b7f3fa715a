"""The commonest commit, in a form that a database can check and store with one statement.

Most commits add one record to a thread that nobody else has touched since its writer last did. The
writer need not read the thread's row for that: it says what the row must hold, and the database
refuses if that is not so. A refused commit, like any other kind, takes a whole transaction.
"""

from typing import NamedTuple

from stepstream.checkpoint.format.records import FORMAT


class Append(NamedTuple):
    """One record for a thread's log, with what it needs of the thread's row and does to it.

    Attributes:
        thread: The thread's id, as the column `thread` holds it.
        position: The record's position, which becomes the row's.
        kind: The record's kind.
        status: Its status, which becomes the row's.
        time: Its time, which becomes the row's `updated`.
        origin: Its origin, which the row must have.
        digest: Its digest, which becomes the row's.
        body: Its body, as it is to be stored.
        previous: The digest that the row must have, or `""` if there must be no row yet.
        epoch: The epoch of the writer's claim.
        is_first: 1 if this takes the claim, which nobody may then have. With 0, the row must name
            this store and `epoch`.
        is_last: 1 if this gives up the claim.
        reason: The row's new `reason`.
        cost: What to add to the row's `backlog`.
    """

    thread: str
    position: int
    kind: str
    status: str
    time: float
    origin: str
    digest: str
    body: bytes
    previous: str
    epoch: int
    is_first: int
    is_last: int
    reason: str | None
    cost: int


def row_creation(new: dict[str, str]) -> dict[str, str]:
    """The columns of a new thread's row, in SQL. `new` has the SQL for each field, and `owner`."""
    constants = {"metadata": "'{}'", "floor": "0", "snapshot_size": "0"}
    own = {"thread": new["thread"], "origin": new["origin"], "created": new["time"]}
    return own | constants | _changed_columns(new)


def row_update(new: dict[str, str], key: str) -> str:
    """The statement that moves a row on, if it is as expected. `key` is the SQL that finds it."""
    columns = _changed_columns(new) | {"backlog": f"backlog + {new['cost']}"}
    is_claimable = (
        "CASE {is_first} WHEN 1 THEN owner IS NULL ELSE owner = {owner} AND epoch = {epoch} END"
    )
    return (
        f"UPDATE stepstream_threads SET {', '.join(map(' = '.join, columns.items()))} "
        f"WHERE {key} AND origin = {new['origin']} AND digest = {new['previous']} "
        f"AND {is_claimable.format_map(new)}"
    )


def insertion(table: str, columns: dict[str, str]) -> str:
    """An INSERT of one row, to which a FROM or a WHERE may be added."""
    return f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(columns.values())}"


def _changed_columns(new: dict[str, str]) -> dict[str, str]:
    return {name: new[name] for name in ("position", "digest", "status", "reason", "epoch")} | {
        "updated": new["time"],
        "owner": "CASE {is_last} WHEN 0 THEN {owner} END".format_map(new),
        "backlog": new["cost"],
        "copied": "0",
        "format": str(FORMAT),
    }
