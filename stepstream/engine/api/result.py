"""Where a run, or a thread, stands."""

from collections.abc import Callable, Container
from typing import Generic, TypeVar

from stepstream.control import Interrupt, Status

StateT = TypeVar("StateT")


class Result(Generic[StateT]):
    """Where a run ended, or where a thread stands.

    `invoke`, `get_state`, `history`, `update_state`, `fork`, `rewind` and a finished stream all
    give one.

    Attributes:
        status: `"completed"` if nothing is left to run, `"waiting"` if a question is open,
            `"paused"` if there is other work to continue, and `"new"` if the store has no such
            thread.
        step: The number of the latest step, counted across the thread's runs.
        thread: The thread's id, or `None` without a store.
        checkpoint_id: The position of the thread's latest record, which `get_state` and `fork`
            take as `at`. It is `None` without a store.
        parent_id: The `checkpoint_id` of the item of `history` that this one follows from. That is
            the next older one, except after a `rewind`. It is `None` for a graph's first
            checkpoint, and without a store.
        next: The node of each task that has yet to finish.
        interrupts: The open questions, which a `Resume` answers.
        reason: Why the status is `"paused"`, or else `None`. A run that was asked to pause has
            `"pause_before"`, `"pause_after"`, `"steps"`, `"command"` or `"requested"`, and one
            that was cut short has `"error"` or `"cancelled"`. `"updated"` means that
            `update_state` wrote last, `"rewound"` that `rewind` did, `"running"` that a run has the
            thread now, and `"stopped"` that no reason is stored, as after a crash.

    Args:
        make_state: Builds `state` when that is first read. The other parameters are the
            attributes of the same names.
    """

    __slots__ = (
        "_make_state", "_state", "checkpoint_id", "interrupts", "next", "parent_id",
        "reason", "status", "step", "thread",
    )  # fmt: skip

    _state: StateT

    def __init__(
        self,
        make_state: Callable[[], StateT],
        status: Status,
        step: int,
        thread: str | None = None,
        checkpoint_id: int | None = None,
        next: tuple[str, ...] = (),
        interrupts: tuple[Interrupt, ...] = (),
        reason: str | None = None,
        parent_id: int | None = None,
    ) -> None:
        self._make_state: Callable[[], StateT] | None = make_state
        self.status = status
        self.step = step
        self.thread = thread
        self.checkpoint_id = checkpoint_id
        self.parent_id = parent_id
        self.next = next
        self.interrupts = interrupts
        self.reason = reason

    @property
    def state(self) -> StateT:
        """The state as of the latest finished step, as a plain copy that is yours to change.

        For a thread that is `"new"` it has the defaults, or is `None` if a field has none.
        """
        if self._make_state is not None:
            self._state, self._make_state = self._make_state(), None
        return self._state

    def __repr__(self) -> str:
        names = ("status", "reason", "next", "interrupts", "thread", "checkpoint_id", "state")
        shown = (f"{name}={getattr(self, name)!r}" for name in names if getattr(self, name))
        return f"Result({', '.join(shown)})"


def unfinished(nodes: list[str], finished: Container[int]) -> tuple[str, ...]:
    """The nodes of a step's tasks that have no result, given the indexes of those that have.

    If all have one, the step has still to be merged, so all of its nodes are given.
    """
    return tuple(node for index, node in enumerate(nodes) if index not in finished) or tuple(nodes)
