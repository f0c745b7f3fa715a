"""Shares a fixed amount of memory among requests, so that no user can keep the others from it.

Nobody is turned away for lack of room. When the total passes the limit, the user who holds the
most loses the request that has gone longest without progress. So one user may have all of the
budget while nobody else wants it, and a user who holds little is never the one to pay.
"""

from collections import Counter, OrderedDict

import anyio
from starlette.types import Scope

USER = "stepstream.user"
"""The key, in an ASGI scope, of the user who was admitted."""

_LARGEST_FRACTION = 4


class MemoryBudget:
    """The bytes that the requests on one event loop hold, by user."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._total = 0
        self._totals: Counter[str] = Counter()
        self._reservations: dict[str, OrderedDict[Reservation, int]] = {}
        """Each user's reservations with their sizes. The longest stalled comes first."""

    def count(self, reservation: "Reservation", size: int) -> None:
        """Note that `reservation` has progressed and now has `size` bytes. Evict to make room."""
        self._remove(reservation)
        if size == 0:
            return
        # One state may be larger than the whole budget, and must still be served.
        size = min(size, self._limit // _LARGEST_FRACTION)
        self._reservations.setdefault(reservation.user, OrderedDict())[reservation] = size
        self._totals[reservation.user] += size
        self._total += size
        while self._total > self._limit:
            [(user, _)] = self._totals.most_common(1)
            stalled = next(iter(self._reservations[user]))
            self._remove(stalled)
            stalled.evict()

    def _remove(self, reservation: "Reservation") -> None:
        reservations = self._reservations.get(reservation.user)
        if reservations is None or reservation not in reservations:
            return
        size = reservations.pop(reservation)
        self._total -= size
        self._totals[reservation.user] -= size
        if not reservations:
            del self._reservations[reservation.user], self._totals[reservation.user]


class Reservation:
    """One request's part of a budget. Use it with `with`: an eviction cancels that block."""

    def __init__(self, budget: MemoryBudget, request: Scope) -> None:
        # Where there are no users, each address counts as one.
        self.user: str = request.get(USER) or str((request.get("client") or [""])[0])
        self.scope = anyio.CancelScope()
        self.is_evicted = False
        self._budget = budget

    def __enter__(self) -> "Reservation":
        self.scope.__enter__()
        return self

    def __exit__(self, *error: object) -> bool | None:
        self._budget.count(self, 0)
        return self.scope.__exit__(*error)  # type: ignore[arg-type]

    def resize(self, size: int) -> None:
        if not self.is_evicted:
            self._budget.count(self, size)

    def evict(self) -> None:
        self.is_evicted = True
        self.scope.cancel()
