"""What a node needs to run another library's graph as if that were a subgraph.

The library schedules that graph's tasks itself. The node tells the engine of them, and puts the
library's checkpoints in the thread's log.
"""

from collections.abc import Collection, Mapping
from typing import Any

from msgspec.structs import replace

from stepstream.channels.values.thawing import thaw
from stepstream.checkpoint.format.bodies import Body, Once
from stepstream.checkpoint.format.records import Kind
from stepstream.checkpoint.format.rewinds import OUTLASTS_REWIND
from stepstream.checkpoint.store import Store
from stepstream.engine.durable.interrupts import take_answers
from stepstream.engine.durable.past_calls import note_effect
from stepstream.engine.durable.recorder import replay_id
from stepstream.engine.graph.plan import Task
from stepstream.engine.graph.step import Checkpoint, GraphProgress
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.frame import Frame
from stepstream.engine.scheduler.lost_users import LOST_USER, may_have_lost_user
from stepstream.engine.scheduler.run import PAUSING
from stepstream.engine.scheduler.signals import Suspended
from stepstream.engine.scheduler.task_handle import TaskHandle
from stepstream.modes.parts import UpdatesPart


class OuterTask(TaskHandle):
    """The handle of a task whose node runs another library's graph.

    Args:
        task: What `current_task` gives in the node.

    Attributes:
        key: Tells the task from the thread's others. It is the same each time that the task runs,
            in any process, and in a fork of the thread.
    """

    __slots__ = ("_recorder", "key")

    def __init__(self, task: TaskHandle) -> None:
        super().__init__(task._attempt)
        self._recorder = self._attempt.frame.run.recorder
        self.key = replay_id(self._recorder, self._attempt.identity)

    @property
    def doubt_about_user(self) -> str | None:
        """Why the run may be a user's though `user` is None, as a message. None if it is not so."""
        is_lost = self.store is not None and may_have_lost_user(self._attempt.frame.run, self.store)
        return LOST_USER if is_lost else None

    @property
    def root_cache(self) -> Mapping[Any, Any]:
        """What has been put in the plan cache of the outermost graph above the task."""
        frame = self._attempt.frame
        while frame.owner is not None:
            frame = frame.owner.frame
        return frame.plan.cache

    @property
    def store(self) -> Store | None:
        """The run's store, if it has one."""
        return None if self._recorder is None else self._recorder.store

    @property
    def is_queued(self) -> bool:
        """Whether the task is on a queue's worker, which leaves its records to the run to write."""
        return self._recorder is not None and not self._recorder.holds_thread

    @property
    def stores_parts(self) -> bool:
        """Whether the run keeps its parts in a journal, so that they outlast a crash."""
        return self._recorder is not None and (self._recorder.sink_stores_parts or self.is_queued)

    @property
    def step_digest(self) -> str:
        """The digest of the record that began the root graph's step, or "" with no store."""
        return "" if self._recorder is None else self._recorder.salt

    async def record(self, kind: Kind, body: Body, marks: Collection[str] = ()) -> None:
        """Add a record that is no part of the thread's head, and wait until it is stored.

        Call this on the run's event loop. On a queue's worker, the record is then sure to reach
        the log, but may not be there yet.

        Args:
            kind: The record's kind.
            body: Its body.
            marks: Names for `has_mark`, which are stored in the same commit.

        Raises:
            StepstreamError: If the task is no longer live.
            StoreError: If the store has failed.
        """
        attempt, recorder = self._attempt, self._recorder
        assert recorder is not None
        if attempt.is_over:
            raise attempt.over()
        note_effect(attempt)
        recorder.add(attempt.frame, kind, body)
        for mark in marks:
            recorder.remember(attempt.frame, Once(self._id_of(mark), None, attempt.frame.address))
        if marks:
            recorder.remember(attempt.frame, Once(self._place, [self.key], attempt.frame.address))
        await recorder.commit()

    @property
    def _place(self) -> str:
        """Like `key`, but without the root's step, which a rewind gives a new number and digest."""
        return OUTLASTS_REWIND + replay_id(None, self._attempt.identity[1:])

    @property
    def rewound_from(self) -> tuple[str, int] | None:
        """The `key` of the task whose place this one has taken, and the position rewound to.

        It is None unless the thread was rewound to a position where that task had stored a mark.
        """
        left = None if self._recorder is None else self._recorder.replay.done.get(self._place)
        return None if left is None or len(left.value) == 1 else (left.value[0], left.value[1])

    def has_mark(self, mark: str) -> bool:
        """Whether an earlier attempt of the task has stored a mark with a record.

        Args:
            mark: Its name.
        """
        return self._recorder is not None and self._id_of(mark) in self._recorder.replay.done

    def _id_of(self, mark: str) -> str:
        return replay_id(self._recorder, self._attempt.identity, "mark", mark)

    def take_answers(self) -> dict[str, Any]:
        """The latest answer to each key of `rt.interrupt`. A further use of one asks anew."""
        return take_answers(self._attempt)

    @property
    def should_pause(self) -> bool:
        """Whether the run is to stop at its next barrier, as when its process shuts down."""
        frame = self._attempt.frame
        return frame.run.state is PAUSING and frame.can_pause

    def pause(self) -> Suspended:
        """What the node is to raise once its graph has stopped for `should_pause`."""
        self._attempt.frame.run.pause_for("requested")
        return self._attempt.suspend()

    async def drain(self) -> None:
        """Wait, on any event loop, for the reader to catch up if the stream's buffer is full."""
        sink = self._attempt.frame.sink
        if sink is not None and sink.is_full:
            await self.on_loop(self._wait_for_room)

    async def _wait_for_room(self) -> None:
        frame = self._attempt.frame
        assert frame.sink is not None
        await frame.room(self._attempt.deadlines)
        frame.sink.admit()

    def inner(self, path: tuple[str, ...], node: str, label: str, step: int) -> "InnerTask":
        """Begin a task of the other graph, from any thread. End it before the node ends.

        Args:
            path: The tasks that lead to its graph, below this one.
            node: The name of its node.
            label: What tells it from the other tasks of its graph.
            step: Its step in its graph.
        """
        outer, above = self._attempt, self._attempt.frame
        modes = above.inner_modes
        frame = Frame(above.run, above.plan, above.sink, modes, modes, None, above.packer, outer)
        frame.namespace += path
        frame.prefix += "".join(f"{each}/" for each in path)
        frame.may_run_again = False
        frame.start_from(GraphProgress(Checkpoint(step - 1, above.progress.at.values)))
        task = Task(replace(outer.task.node, name=node, retry=None), label)
        attempt = Attempt(frame, task, 0, outer.number)
        attempt.ends = outer.loose_ends()
        return InnerTask(attempt)


class InnerTask(TaskHandle):
    """The handle of a task of another library's graph. End it on the run's event loop.

    Args:
        attempt: The engine's record of the attempt, which `OuterTask.inner` passes.
    """

    __slots__ = ()

    def finish(self, update: Mapping[str, Any] | None) -> None:
        """End the task with its messages standing, as they then do after a crash too.

        Args:
            update: What its `updates` part shows, less the outer graph's `Private` fields. None
                if the task has no result, because it waits for an answer.
        """
        attempt, frame = self._attempt, self._attempt.frame
        attempt.finish()
        attempt.keep_messages()
        if update is not None and "updates" in frame.modes:
            private = frame.plan.schema.private
            shown = {name: thaw(value) for name, value in update.items() if name not in private}
            frame.report(attempt.part(UpdatesPart, {attempt.task.node.name: shown}))

    def fail(self) -> None:
        """End the task, and withdraw its messages."""
        self._attempt.abandon()
        self._attempt.messages().discard_own()
