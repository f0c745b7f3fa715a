"""The calls for schedules in blocking form. Each runs on an event loop in another thread."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from stepstream import CompiledGraph, Store
from stepstream.concurrency import block_on, shared_loop
from stepstream.runs.schedules.listing import ScheduleInfo, all_schedules, remove_schedule

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

T = TypeVar("T")


class AsyncRuns(Protocol):
    """What the blocking calls need of a `Runs`."""

    store: Store

    def graph(self, name: str) -> CompiledGraph[Any]: ...
    async def open(self) -> object: ...
    async def close(self) -> None: ...


class BlockingRuns:
    """The calls for schedules in blocking form, as `runs.sync` gives them.

    Each raises what the method of the same name on [`Runs`][stepstream.runs.Runs] raises. They only
    read and write the store, so a script that uses them takes up no run, and any thread of a server
    may call them. A `with` block opens the `Runs` in the background, and so starts what falls due.

    Args:
        runs: The `Runs` whose calls these are.

    Example:
        ```python
        with runs.sync:
            runs.sync.schedule("digest", "report", {}, cron="0 9 * * *", tz="Europe/Paris")
            signal.pause()
        ```
    """

    def __init__(self, runs: AsyncRuns) -> None:
        self._runs = runs

    def __enter__(self) -> Self:
        _block("open", self._runs.open)
        return self

    def __exit__(self, *_: object) -> None:
        _block("close", self._runs.close)

    def schedule(
        self,
        name: str,
        graph: str,
        input: dict[str, Any],
        *,
        cron: str | None = None,
        every: timedelta | None = None,
        tz: "str | ZoneInfo" = "UTC",
        thread: str | None = None,
        modes: str | Iterable[str] = "updates",
        metadata: Mapping[str, Any] | None = None,
        user: str | None = None,
    ) -> ScheduleInfo:
        """Run a graph on a timetable, or change the schedule of this name.

        Args:
            name: Tells the schedule from its user's others.
            graph: The graph's name.
            input: Each run's input, as JSON values.
            cron: A cron line of five fields.
            every: An interval, in place of `cron`.
            tz: The time zone.
            thread: The thread of all the runs. By default, each has a new one.
            modes: The kinds of part that each run's journal keeps.
            metadata: JSON values that each run adds to its thread's metadata.
            user: Whose schedule it is.

        Returns:
            The schedule as it now stands.
        """
        from stepstream.runs.schedules.declaring import declare

        work = partial(
            declare, self._runs.store, self._runs.graph(graph).plan, name, graph, input, cron=cron,
            every=every, tz=tz, thread=thread, modes=modes, metadata=metadata or {}, user=user,
        )  # fmt: skip
        return _block("schedule", work)

    def schedules(self, user: str | None = None) -> list[ScheduleInfo]:
        """List the store's schedules, whatever their graphs.

        Args:
            user: Whose schedules to list. By default, everyone's.

        Returns:
            The schedules, by user and name.
        """
        return _block("schedules", partial(all_schedules, self._runs.store, user))

    def unschedule(self, name: str, user: str | None = None) -> bool:
        """Remove a schedule. A run that it has started goes on.

        Args:
            name: The schedule's name.
            user: Whose it is. By default, it is one that was made for no user.

        Returns:
            Whether there was such a schedule.
        """
        return _block("unschedule", partial(remove_schedule, self._runs.store, name, user))


def _block(name: str, work: Callable[[], Awaitable[T]]) -> T:
    return block_on(shared_loop(f"runs.{name}"), work)
