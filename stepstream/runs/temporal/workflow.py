"""The workflow of one run, and all that Temporal is told of it.

Temporal replays open workflows against this code, so a change to the order of its commands needs
`workflow.patched`.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError

from stepstream.runs.rows import RunRow

ACTIVITY = "stepstream.continue"

FOREVER = timedelta(days=3650)  # an activity must have a limit, but heartbeats are what count
RETRY = RetryPolicy(timedelta(seconds=0.5), maximum_interval=timedelta(seconds=5))


@dataclass(frozen=True)
class Ticket:
    """A workflow's input. Both ids are random or hashed, and say nothing of the run."""

    store: str
    run: str
    lost_after: float


class Verdict(StrEnum):
    """What came of one activity."""

    ENDED = "ended"
    HANDED_OVER = "handed over"
    BEHIND = "behind another run"
    HELD = "held by an earlier attempt"
    BUSY = "thread in use"
    OTHER_STORE = "other store"


# The first and the longest wait, in seconds. A run that is behind another is woken when that ends,
# so its timer is only a net. Nobody says when a claim lapses, so that is polled, though slowly:
# after an outage of Temporal, every run that went on meanwhile is held.
_WAITS = {Verdict.BEHIND: (5.0, 60.0), Verdict.HELD: (3.0, 15.0), Verdict.BUSY: (0.25, 4.0)}


def workflow_id(row: RunRow) -> str:
    """With the time, because an idempotency key that outlives its run gives the same id again."""
    return f"stepstream-{row.id}-{round(row.created * 1e6):x}"


@workflow.defn(name="stepstream.run", sandboxed=False)
class RunWorkflow:
    """Has workers continue a run until it ends. While the run waits, it holds none of them."""

    def __init__(self) -> None:
        self._is_woken = False

    @workflow.signal
    def wake(self) -> None:
        self._is_woken = True

    @workflow.run
    async def run(self, ticket: Ticket) -> None:
        waited = 0.0
        while (verdict := await self._continue(ticket)) != Verdict.ENDED:
            if verdict == Verdict.OTHER_STORE:
                raise ApplicationError("The worker has another store.", type="WorkerError")
            first, longest = _WAITS.get(verdict, (0.0, 0.0))
            if waited := min(max(2 * waited, first), longest):
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._is_woken, timeout=waited)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(ticket)

    async def _continue(self, ticket: Ticket) -> Verdict:
        self._is_woken = False  # before the look, so that a signal during it is not lost
        verdict = await workflow.execute_activity(
            ACTIVITY,
            ticket,
            start_to_close_timeout=FOREVER,
            heartbeat_timeout=timedelta(seconds=ticket.lost_after),
            retry_policy=RETRY,
        )
        return Verdict(verdict)
