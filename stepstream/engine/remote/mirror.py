"""On a worker: reads a task's input from the thread's own log.

The thread is kept folded, and each graph's state unpacked, for the run's next task. So a fan-out
costs each worker the state once, and each task only the records that have come since.
"""

from typing import Any, NamedTuple

from anyio import Lock
from msgspec.structs import replace

from stepstream.channels.schema import Values
from stepstream.checkpoint.format.bodies import GraphPath, Target
from stepstream.checkpoint.format.fold import Fold
from stepstream.checkpoint.format.head import Head, StoredGraph
from stepstream.checkpoint.sql import heads, queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.engine.durable.restore import Restorer
from stepstream.engine.graph.plan import Task
from stepstream.engine.graph.step import Checkpoint, GraphProgress
from stepstream.engine.remote.reports import Assignment
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.frame import Frame
from stepstream.errors import GraphError, ResumeError

_MOST_STATES = 64
_SAME_CODE = "Give the run's workers and the queue's the same code."


class _UnpackedState(NamedTuple):
    """A graph's unpacked state. Each barrier makes a new list of `tasks`, which thus dates it."""

    tasks: list[Target]
    values: Values
    is_exact: bool


class ThreadMirror:
    """A worker's copy of one run's thread. Keep it from one task of that run to the next.

    Args:
        thread: The thread's id.
    """

    def __init__(self, thread: str) -> None:
        self.thread = thread
        self.lock = Lock()
        """To be held from `catch_up` until the head has been used."""
        self._fold: Fold | None = None
        self._states: dict[GraphPath, _UnpackedState] = {}

    def catch_up(self, sql: Transaction) -> Head:
        """Fold the records that have come since the last call.

        Args:
            sql: An open transaction.
        """
        row = queries.find_row(sql, self.thread)
        if row is None:
            raise queries.unknown_thread(self.thread)
        fold, self._fold = self._fold, None  # one that fails halfway is of no more use
        fold = fold or Fold(heads.nearest_head(sql, row, row.position))
        for _ in heads.replay(sql, row, fold, row.position):
            pass
        self._fold = fold
        return fold.head

    def descend(self, root: Frame, head: Head, assignment: Assignment) -> Frame:
        """A frame like the one that the assigned task has where the run is.

        Args:
            root: The root graph's frame, with no progress yet.
            head: What `catch_up` gave.
            assignment: Says which task is meant.
        """
        frame, stored, restorer = root, head.root, Restorer(self.thread, root.packer)
        for index, label in assignment.route[:-1]:
            task = self._restore(frame, stored, index, label, restorer, assignment)
            if task.node.subgraph is None:
                raise GraphError(f"{task.node.who} is no graph on this worker. {_SAME_CODE}")
            frame = Frame(
                root.run, task.node.subgraph, root.sink, root.modes, root.inner_modes,
                root.context, root.packer, Attempt(frame, task, index, 1),
            )  # fmt: skip
            stored = stored.children[index][0]
        index, label = assignment.route[-1]
        task = self._restore(frame, stored, index, label, restorer, assignment)
        if index in stored.children:
            calls = stored.children[index]
            frame.progress.children[index] = {call: child.copy() for call, child in calls.items()}
        # Retries, timeouts and fallbacks belong to the run's process. Of the step's many tasks,
        # only this one is ever looked up.
        node = replace(task.node, retry=None, timeout=None, on_failure=None)
        only: Any = {index: replace(task, node=node)}
        frame.progress.at = replace(frame.progress.at, tasks=only)
        return frame

    def _restore(
        self,
        frame: Frame,
        stored: StoredGraph,
        index: int,
        label: str,
        restorer: Restorer,
        assignment: Assignment,
    ) -> Task:
        """Give `frame` its state, and return its task at `index`."""
        target, label = stored.tasks[index], queries.from_column(label)
        if stored.version != frame.plan.version:
            # The run has migrated the thread to its own code, and could not use another's result.
            raise ResumeError(
                f"Thread {self.thread!r} has had other migrations than the graph on the queue's "
                f"worker has, so task {label!r} cannot run there. {_SAME_CODE}"
            )
        if target.node not in frame.plan.nodes:
            raise GraphError(f"The queue's worker has no node {target.node!r}. {_SAME_CODE}")
        try:
            state = self._state(frame, stored, restorer)
            [task] = restorer.tasks(frame.plan, [target])
        except ResumeError as error:
            raise ResumeError(
                f"The input of task {label!r} does not fit the graph on its queue's worker. "
                f"{error} {_SAME_CODE}"
            ) from None
        progress = GraphProgress(Checkpoint(stored.step, state.values))
        progress.exact = state.is_exact and restorer.is_exact
        if progress.exact:
            progress.stored = {n: value for n, value in state.values.items() if n in stored.values}
        frame.start_from(progress, assignment.steps_taken)
        return replace(task, label=label)

    def _state(self, frame: Frame, stored: StoredGraph, restorer: Restorer) -> _UnpackedState:
        state = self._states.pop(frame.path, None)
        if state is None or state.tasks is not stored.tasks:
            values = frame.plan.schema.with_defaults(restorer.values(frame.plan, stored))
            state = _UnpackedState(stored.tasks, values, restorer.is_exact)
        else:
            restorer.share(stored, state.values)
        self._states[frame.path] = state
        if len(self._states) > _MOST_STATES:
            del self._states[next(iter(self._states))]
        return state
