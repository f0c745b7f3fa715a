"""The limits on unfinished runs: in the whole store, and for one user."""

from msgspec import Struct

from stepstream.checkpoint import Transaction
from stepstream.engine import check_count
from stepstream.errors import GraphError
from stepstream.runs import rows
from stepstream.runs.errors import TooManyRunsError


class Limits(Struct, frozen=True):
    """A user may take `user_share` of the places that others leave free, and at least one.

    So a lone user has nearly all of `max_runs`, and the next one still finds room. A fixed number
    for each user would be too small for the first case, or let two users fill the store.
    """

    max_runs: int
    user_share: float

    def __post_init__(self) -> None:
        check_count("max_runs", self.max_runs, least=1)
        if type(self.user_share) not in (int, float) or not 0 < self.user_share <= 1:
            raise GraphError(
                f"user_share must be a number above 0 and at most 1, not {self.user_share!r}."
            )

    def for_user(self, others: int) -> int:
        """The most runs that a user may have, while everyone else has `others`."""
        return max(int(round(self.user_share * (self.max_runs - others), 6)), 1)


class RunCounts:
    """The numbers of unfinished runs, for all the admissions of one transaction."""

    def __init__(self, sql: Transaction, total: int) -> None:
        self._sql, self._total = sql, total
        self._by_user: dict[str, int] = {}

    def take_place(self, limits: Limits, user: str | None) -> None:
        """Count one more run, which the caller then inserts, or raise `TooManyRunsError`."""
        total = self._total
        if total >= limits.max_runs:
            raise TooManyRunsError(f"There are {limits.max_runs} unfinished runs. Try again later.")
        # A user's own runs are counted only if the store is so full that they could be too many.
        if user is not None and total >= limits.for_user(0):
            own = self._count(user)
            if own >= limits.for_user(total - own):
                raise TooManyRunsError(
                    f"This user has {own} unfinished runs, which is all that one user may have "
                    "now. Try again when some have ended."
                )
        self._total += 1
        if user is not None and user in self._by_user:
            self._by_user[user] += 1

    def _count(self, user: str) -> int:
        if user not in self._by_user:
            self._by_user[user] = rows.count_unfinished(self._sql, user)
        return self._by_user[user]
