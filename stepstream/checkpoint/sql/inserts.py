"""Rows for an extension's tables, and how they join the commits of a run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from stepstream.checkpoint.sql.database import Row


class InsertTarget(NamedTuple):
    """The arguments of `Transaction.insert`, other than the rows."""

    name: str
    columns: tuple[str, ...]
    key: str = ""


class ExtraRows(NamedTuple):
    """Rows that are stored in the same transaction as a run's records, or not at all.

    Attributes:
        rows: Each row's values, after the target that says where they go.
        landed: Called on the run's event loop once the commit is over, with its error if it failed.
    """

    rows: Sequence[tuple[InsertTarget, Row]]
    landed: Callable[[BaseException | None], None] = lambda error: None
