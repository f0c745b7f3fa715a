"""What passes between a run and one of its queued tasks, as rows of `stepstream_tasks`.

The run writes an *order*, in its thread's commits. The task's worker writes numbered *groups* of
entries to the order's *box*. Numbers are unique, so of two workers that both think that they have
the task, only one can go on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct, msgpack

from stepstream.checkpoint.format.bodies import Address, TaskResult
from stepstream.checkpoint.format.records import Kind
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.checkpoint.sql.inserts import InsertTarget
from stepstream.engine.remote.exceptions import Raised
from stepstream.runs.tables import MAILBOXES

TASKS = InsertTarget(MAILBOXES, ("id", "run", "body"), "id")
# With no key, so that a group whose number is taken is refused.
_GROUPS = InsertTarget(MAILBOXES, TASKS.columns)
WINDOW = 8
"""How many groups a task may be ahead of its run."""

_IDS_PER_QUERY = 512


@dataclass(frozen=True)
class TaskRef:
    """All that Temporal is told of a task. The ids are random or hashed."""

    run: str
    order: str
    box: str


class Order(Struct, array_like=True):
    """One attempt of a task. Its input is not here, since the thread's log has that."""

    box: str
    route: list[tuple[int, str]]
    """The index and label of each task from the root down to this one, as `to_column` gives it."""
    attempt: int
    modes: frozenset[str]
    inner_modes: frozenset[str]
    taken: int
    blocked: list[Address]
    cursor: tuple[int, int] = (1, 0)
    """The group, and the entry in it, that the run will take in next."""
    is_dropped: bool = False


class _Entry(Struct, array_like=True, tag_field="entry"):
    pass


class Begun(_Entry, tag=0):
    """A worker has taken the task. If another had it before, that one is lost."""


class Said(_Entry, tag=1):
    """A part."""

    json: bytes


class Recorded(_Entry, tag=2):
    """A record for the thread's log. `call` numbers the graph under the task that it is from."""

    kind: Kind
    body: bytes
    call: int | None
    withdrawn: list[str]


class Returned(_Entry, tag=3):
    """The task has finished, with this result."""

    result: TaskResult


class Failed(_Entry, tag=4):
    """The task has raised an error."""

    error: Raised
    where: Any
    """Packed: the namespace, node, task, attempt and step that it came from, or None."""
    occurrences: Any
    """Packed: how often the node used each key of `rt.once`, from where `on_failure` counts on."""


class Stopped(_Entry, tag=5):
    """The task waits for an answer, or one of its graphs has paused."""

    reason: str | None
    refusal: str | None


class Died(_Entry, tag=6):
    """The task has died too often to be tried again, so its run fails with this message."""

    message: str


End = Returned | Failed | Stopped | Died
Entry = Begun | Said | Recorded | End

_decode_group = msgpack.Decoder(list[Entry]).decode


def group_id(box: str, number: int) -> str:
    """The id of the row that holds a box's group with this number."""
    return f"{box}/{number}"


def order_row(task: TaskRef, order: Order) -> Row:
    """The values that store `order`, for the target `TASKS`."""
    return (task.order, task.run, msgpack.encode(order))


def find_order(run: str, order: str, sql: Transaction) -> Order | None:
    """The order, unless its run has ended."""
    found = sql.run(
        "SELECT body FROM stepstream_tasks WHERE id = ? "
        "AND EXISTS (SELECT 1 FROM stepstream_runs WHERE id = ? AND ended IS NULL)",
        *(order, run),
    )
    return msgpack.decode(sql.codec.decode(found[0][0]), type=Order) if found else None


def add_group(task: TaskRef, number: int, entries: Sequence[Entry], sql: Transaction) -> None:
    """Store a task's next group. The database refuses it if another worker has used the number."""
    row = (group_id(task.box, number), task.run, msgpack.encode(entries))
    _GROUPS.insert(sql, [row])


def read_groups(box: str, first: int, sql: Transaction) -> list[list[Entry]]:
    """Up to `WINDOW` groups in a row, from number `first` on."""
    ids = [group_id(box, number) for number in range(first, first + WINDOW)]
    bodies = dict[str, bytes](_select(sql, "id, body", ids))
    return [_decode_group(sql.codec.decode(bodies[id])) for id in ids if id in bodies]


def count_records(box: str, sql: Transaction) -> int:
    """How many records for the thread's log the task has sent, from whichever worker."""
    count, number = 0, 1
    while groups := read_groups(box, number, sql):
        count += sum(isinstance(entry, Recorded) for group in groups for entry in group)
        number += len(groups)
    return count


def existing(ids: Sequence[str], sql: Transaction) -> list[str]:
    """Those of `ids` that have a row."""
    pages = (ids[start : start + _IDS_PER_QUERY] for start in range(0, len(ids), _IDS_PER_QUERY))
    return [id for page in pages for (id,) in _select(sql, "id", page)]


def _select(sql: Transaction, columns: str, ids: Sequence[str]) -> Sequence[Any]:
    size = 1 << (len(ids) - 1).bit_length()  # so that there are few statements to prepare
    statement = f"SELECT {columns} FROM stepstream_tasks WHERE id IN ({', '.join('?' * size)})"
    return sql.run(statement, *ids, *[""] * (size - len(ids)))


def clear(run: str, sql: Transaction) -> None:
    """Remove all the rows of a run, if it has ended."""
    sql.run(
        "DELETE FROM stepstream_tasks WHERE run = ? "
        "AND EXISTS (SELECT 1 FROM stepstream_runs WHERE id = ? AND ended IS NOT NULL)",
        *(run, run),
    )
