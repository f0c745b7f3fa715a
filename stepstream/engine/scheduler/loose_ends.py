"""What a node's code has begun, or has been refused, that must be seen to when the node ends."""

from collections.abc import Iterable, Mapping
from inspect import CORO_CREATED, getcoroutinestate
from typing import Any, TypeVar

from stepstream.channels.values.frozen import InPlaceError
from stepstream.concurrency.background import Stoppable, stop_all
from stepstream.concurrency.loops import Loop
from stepstream.engine.scheduler.in_place import holds
from stepstream.engine.scheduler.work_in_progress import WorkInProgress
from stepstream.errors import add_note

T = TypeVar("T")


class LooseEnds:
    """Those of one attempt. The node's own tasks and threads add to them too."""

    __slots__ = ("_coroutines", "_refusals", "last_coroutine", "to_stop", "work")

    def __init__(self, loop: Loop) -> None:
        self.to_stop: set[Stoppable] = set()
        """The graphs that the node is calling, and the calls that its threads are waiting for."""
        self.work = WorkInProgress(loop)
        self.last_coroutine: Any = None
        """What the latest call of `rt.emit`, `rt.once` or `rt.interrupt` returned."""
        self._coroutines: list[Any] = []
        """The earlier ones that had not finished when the next was made."""
        self._refusals: list[tuple[object, InPlaceError]] = []

    def expect_await(self, coroutine: T) -> T:
        """Note a coroutine that the node is being given, and give it back."""
        last, self.last_coroutine = self.last_coroutine, coroutine
        if last is not None and last.cr_frame is not None:
            unfinished = self._coroutines
            unfinished.append(last)
            if len(unfinished).bit_count() == 1:  # so, ever more rarely as it grows
                unfinished[:] = [each for each in unfinished if each.cr_frame is not None]
        return coroutine

    @property
    def may_fail_task(self) -> bool:
        """Whether the node has done something for which its result may yet be refused."""
        return bool(self._refusals or self._unawaited())

    def _unawaited(self) -> list[Any]:
        made = filter(None, [*self._coroutines, self.last_coroutine])
        return [each for each in made if getcoroutinestate(each) == CORO_CREATED]

    def close_unawaited(self) -> str | None:
        """Close the coroutines that were never started. Returns the call that made the first."""
        idle = self._unawaited()
        for coroutine in idle:
            coroutine.close()
        return str(idle[0].__name__) if idle else None

    def note_refusal(self, container: object, error: InPlaceError) -> None:
        """The node was refused a change to `container`, and may go on to catch the error.

        With no container, a graph that the node called has failed of such a change.
        """
        self._refusals.append((container, error))

    def refusal_among(
        self, values: Mapping[str, Any], inputs: Iterable[Any]
    ) -> InPlaceError | None:
        """The first refused change to the node's own data, and not to a part that it has read.

        `values` are the state's fields, and `inputs` whatever else the node was given.
        """
        for container, error in self._refusals:
            for name, value in values.items():
                if container is not None and holds([value], container):
                    add_note(error, f"It is in the field {name!r}.")
                    return error
            if container is None or holds(inputs, container):
                return error
        return None

    async def stop(self) -> None:
        """Cancel all that the node has left running, and wait for its end."""
        if self.to_stop:
            await stop_all(list(self.to_stop))
