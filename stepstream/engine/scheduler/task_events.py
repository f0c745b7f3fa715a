"""Tells, in the tasks mode, when a task starts, is tried again, and ends."""

import time
from typing import Literal

from stepstream.engine.scheduler.attempt import Attempt
from stepstream.modes.parts import Failure, TaskEvent, TasksPart

EventName = Literal["start", "retry", "finish", "fail", "interrupt", "cancel"]


class TaskEvents:
    """Emits the parts of one task, beginning with its start."""

    __slots__ = ("_started",)

    def __init__(self, attempt: Attempt) -> None:
        self._started = time.monotonic()
        self.tell(attempt, "start")

    def tell(self, attempt: Attempt, event: EventName, error: Exception | None = None) -> None:
        frame = attempt.frame
        failure = None if error is None else Failure.of(error, attempt.task.node.name)
        duration = 0.0 if event == "start" else time.monotonic() - self._started
        total = len(frame.progress.at.tasks)
        data = TaskEvent(
            event, attempt.index, total, time.time(), duration, failure, attempt.is_cached
        )
        frame.put(attempt.part(TasksPart, data))
