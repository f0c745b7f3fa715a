"""A queue's worker reads a task's input from the thread's own log.

It keeps the thread folded, and each graph's state unpacked, for the run's next task. So a fan-out
costs each worker the state once, and each task only the records that have come since.
"""

from collections.abc import Mapping
from typing import Any

from anyio import Lock
from msgspec.structs import replace

from stepstream.channels.schema import Values
from stepstream.channels.types.checks import NOTHING
from stepstream.channels.values.freezing import freeze
from stepstream.checkpoint.format.bodies import GraphPath, Target
from stepstream.checkpoint.format.codec import Packer, Unpacker, Unstorable
from stepstream.checkpoint.format.fold import Fold, Head, StoredGraph, value_of
from stepstream.checkpoint.sql import queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.engine.graph.plan import Task
from stepstream.engine.graph.step import Checkpoint, GraphProgress
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.frame import Frame
from stepstream.engine.scheduler.subgraph import frame_below
from stepstream.errors import GraphError, ResumeError
from stepstream.runs.queues.mailbox import Order

_MOST_STATES = 64
_SAME_CODE = "Give the run's workers and the queue's the same code."


class _Sharing(Unpacker):
    """Gives a field's value again where a `Send` or a subgraph holds the same packed object."""

    def __init__(self, packer: Packer) -> None:
        super().__init__(packer)
        self.known: dict[int, Any] = {}

    def unpack(self, packed: Any) -> Any:
        return self.known[id(packed)] if id(packed) in self.known else super().unpack(packed)


class Mirror:
    """One run's thread. Hold `lock` from `catch_up` until the head has been used."""

    def __init__(self, thread: str) -> None:
        self.lock = Lock()
        self._thread = thread
        self._fold: Fold | None = None
        self._states: dict[GraphPath, tuple[list[Target], Values, bool]] = {}

    def catch_up(self, sql: Transaction) -> Head:
        if (row := queries.find_row(sql, self._thread)) is None:
            raise queries.unknown_thread(self._thread)
        fold, self._fold = self._fold, None  # one that fails halfway is of no more use
        fold = fold or Fold(queries.nearest_head(sql, row, row.position))
        for _ in queries.replay(sql, row, fold, row.position):
            pass
        self._fold = fold
        return fold.head

    def descend(self, root: Frame, head: Head, order: Order) -> Frame:
        """A frame like the one that the ordered task has on the run's worker."""
        frame, scope, unpacker = root, head.root, _Sharing(root.packer)
        try:
            for index, label in order.route[:-1]:
                task = self._place(frame, scope, index, label, unpacker)
                if task.node.subgraph is None:
                    raise GraphError(f"{task.node.who} is no graph on this worker. {_SAME_CODE}")
                frame = frame_below(Attempt(frame, task, index, 1), task.node.subgraph, 0)
                scope = scope.children[index][0]
            index, label = order.route[-1]
            task = self._place(frame, scope, index, label, unpacker)
        except Unstorable as error:
            raise ResumeError(
                f"The input of task {order.route[-1][1]!r} does not fit the graph on its queue's "
                f"worker: {error}. {_SAME_CODE}"
            ) from None
        if calls := scope.children.get(index):
            frame.progress.children[index] = {call: child.copy() for call, child in calls.items()}
        # Retries, timeouts and fallbacks belong to the run's worker. Of the step's many tasks,
        # only this one is ever looked up.
        node = replace(task.node, queue=None, retry=None, timeout=None, on_failure=None)
        only: Any = {index: replace(task, node=node)}
        frame.progress.at = replace(frame.progress.at, tasks=only)
        return frame

    def _place(
        self, frame: Frame, scope: StoredGraph, index: int, label: str, how: _Sharing
    ) -> Task:
        """Give `frame` its state, and return its task at `index`."""
        values = self._values(frame, scope, how)
        stored = {name: values[name] for name in scope.values if name in values}
        how.known.update((id(scope.values[name]), value) for name, value in stored.items())
        target = scope.tasks[index]
        if (node := frame.plan.nodes.get(target.node)) is None:
            raise GraphError(f"The queue's worker has no node {target.node!r}. {_SAME_CODE}")
        arg = NOTHING if target.arg is None else freeze(how.unpack(value_of(target.arg)))
        frame.progress = progress = GraphProgress(Checkpoint(scope.step, values))
        progress.exact, progress.stored = how.exact, stored if how.exact else {}
        return Task(node, queries.from_column(label), arg, how.unpack(target.key))

    def _values(self, frame: Frame, scope: StoredGraph, how: _Sharing) -> Values:
        state = self._states.pop(frame.path, None)
        if state is None or state[0] is not scope.tasks:  # each barrier makes a new list
            schema = frame.plan.schema
            packed: Mapping[str, Any] = scope.values
            stored = {n: freeze(how.unpack(packed[n])) for n in schema.fields if n in packed}
            state = (scope.tasks, schema.with_defaults(stored), how.exact)
        self._states[frame.path] = state
        if len(self._states) > _MOST_STATES:
            del self._states[next(iter(self._states))]
        how.exact &= state[2]
        return state[1]
