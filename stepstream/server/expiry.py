"""Expires a server's store in the background, for as long as the server runs."""

from contextvars import Context
from datetime import timedelta

from anyio import sleep

from stepstream import Store
from stepstream.concurrency import Background, current_loop
from stepstream.errors import GraphError, StoreError
from stepstream.extend import check_duration
from stepstream.server.http.problems import log

_SHORTEST_PERIOD, _LONGEST_PERIOD = 1.0, 3600.0
_PASSES_PER_IDLE_TIME = 10


class Expirer:
    """Calls `store.expire` when it is started, and again from time to time. With None, never.

    Any number of servers may do so on one store, so none has to be chosen.
    """

    def __init__(self, store: Store, idle: timedelta | None, waiting: bool) -> None:
        if type(waiting) is not bool:
            raise GraphError(f"expire_waiting must be True or False, not {waiting!r}.")
        if idle is not None:
            check_duration(idle, "expire")
        elif waiting:
            raise GraphError("Waiting threads can be expired only if a time is given to expire.")
        self._store, self._idle, self._waiting = store, idle, waiting
        self._task: Background | None = None

    def start(self) -> None:
        """Begin on this event loop, unless that has been done."""
        if self._idle is not None and self._task is None:
            self._task = Background(current_loop(), self._repeat, self._note_end, Context())

    async def stop(self) -> None:
        if self._task is not None:
            await self._task.stop()

    def _note_end(self, _: BaseException | None) -> None:
        self._task = None

    async def _repeat(self) -> None:
        assert self._idle is not None
        period = self._idle.total_seconds() / _PASSES_PER_IDLE_TIME
        while True:
            try:
                if count := await self._store.expire(self._idle, waiting=self._waiting):
                    log.info("Idle threads expired: %d", count)
            except Exception as error:
                is_unexpected = not isinstance(error, StoreError)
                log.error("Idle threads could not be expired: %s", error, exc_info=is_unexpected)
            await sleep(min(max(period, _SHORTEST_PERIOD), _LONGEST_PERIOD))
