"""Where a run, or a thread, stands."""

from collections.abc import Callable, Container
from typing import Generic, TypeVar

from stepstream.control import Interrupt, Status

StateT = TypeVar("StateT")


class Result(Generic[StateT]):
    """What `invoke`, `get_state`, `history` and a finished stream give."""

    __slots__ = (
        "_make_state", "_state", "checkpoint_id", "interrupts", "next", "reason",
        "status", "step", "thread",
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
    ) -> None:
        self._make_state: Callable[[], StateT] | None = make_state
        self.status = status
        self.step = step
        self.thread = thread
        self.checkpoint_id = checkpoint_id
        self.next = next
        """The node of each task that has yet to finish."""
        self.interrupts = interrupts
        self.reason = reason
        """Why the status is "paused"."""

    @property
    def state(self) -> StateT:
        """The state, as a plain copy that is yours to change. It is made when first read."""
        if self._make_state is not None:
            self._state, self._make_state = self._make_state(), None
        return self._state

    def __repr__(self) -> str:
        names = ("status", "reason", "next", "interrupts", "thread", "checkpoint_id", "state")
        shown = (f"{name}={getattr(self, name)!r}" for name in names if getattr(self, name))
        return f"Result({', '.join(shown)})"


def unfinished(nodes: list[str], finished: Container[int]) -> tuple[str, ...]:
    """The nodes of a step's tasks that have no result. If all have, the barrier is what remains."""
    return tuple(node for index, node in enumerate(nodes) if index not in finished) or tuple(nodes)
