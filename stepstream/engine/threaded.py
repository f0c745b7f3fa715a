"""The Runtime that a plain `def` node is given."""

import inspect
from threading import get_ident
from typing import Any

from stepstream.engine import runtime
from stepstream.engine.attempt import Attempt
from stepstream.errors import GraphError


class Runtime(runtime.Runtime[Any]):
    """Notices a call without `.sync`, which in a worker thread would quietly do nothing."""

    __slots__ = ("_made",)

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self._made: list[Any] = []

    def _noted(self, coroutine: Any) -> Any:
        if get_ident() != self._attempt.frame.run.thread_id:
            self._made[1:] = [coroutine]
        return coroutine

    def emit(self, *args: Any, **kwargs: Any) -> Any:
        return self._noted(super().emit(*args, **kwargs))

    def once(self, *args: Any, **kwargs: Any) -> Any:
        return self._noted(super().once(*args, **kwargs))

    def check_awaited(self) -> None:
        idle = [c for c in self._made if inspect.getcoroutinestate(c) == inspect.CORO_CREATED]
        for coroutine in idle:
            coroutine.close()
        if idle:
            who, call = self._attempt.task.node.who, idle[0].__name__
            raise GraphError(
                f"{who} is a plain function, so rt.{call} did nothing. Call rt.sync.{call}."
            )
