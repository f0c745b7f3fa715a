"""Reads what a `Result` leaves out of a thread: its tasks, its failure and its checkpoint's origin.

Protocols that show a thread task by task need these. Like a `Result`, they take no running.
"""

from collections import defaultdict
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from stepstream.checkpoint.format.bodies import LastFailure
from stepstream.checkpoint.format.head import Head, StoredGraph
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.control import Interrupt
from stepstream.engine.api.result import Result
from stepstream.engine.durable.left_thread import CompletedState
from stepstream.engine.durable.namespaces import Namespace, labels_of
from stepstream.engine.durable.thread_reader import ThreadReader

_NUMBERS_PER_LEVEL = 3  # in a task's address: a step, an index and a call


class PendingTask(Struct, frozen=True):
    """A task of the step that a graph has yet to finish.

    Attributes:
        id: As parts have it, such as `"2:child/1:shout"`.
        node: The name of its node.
        interrupts: The open questions that it has asked, itself or in a subgraph.
        has_failed: Whether the thread's failure came from it, or from a subgraph of it.
        subgraph: The namespace of its node's subgraph, if the node is one and has been entered.
    """

    id: str
    node: str
    interrupts: tuple[Interrupt, ...]
    has_failed: bool
    subgraph: tuple[str, ...] | None


class DetailedResult(Result[Any]):
    """A `Result` with more of what the thread's log says.

    Attributes:
        checkpoint: The position of the graph's latest checkpoint, or 0 if it has none. Unlike
            `checkpoint_id`, it stays the same while the next step is under way.
        kind: The kind of that checkpoint's record, such as `"input"`. In a subgraph, `"step"`.
        time: When the latest record was made, in seconds since 1970.
        tasks: The tasks of the unfinished step.
        failure: What the thread's latest run failed with, unless it has gone on since.

    Args:
        result: The result to add to. The other parameters are the attributes of the same names.
    """

    __slots__ = ("checkpoint", "failure", "kind", "tasks", "time")

    def __init__(
        self,
        result: Result[Any],
        checkpoint: int,
        kind: str,
        time: float,
        tasks: tuple[PendingTask, ...] = (),
        failure: LastFailure | None = None,
    ) -> None:
        super().__init__(
            lambda: result.state, result.status, result.step, result.thread, result.checkpoint_id,
            result.next, result.interrupts, result.reason, result.parent_id,
        )  # fmt: skip
        self.checkpoint, self.kind, self.time = checkpoint, kind, time
        self.tasks, self.failure = tasks, failure


class DetailReader(ThreadReader):
    """A `ThreadReader` each of whose results is a `DetailedResult`."""

    def _completed(self, row: ThreadRow, cached: CompletedState) -> DetailedResult:
        kind = "update" if row.reason == "updated" else "step"
        return DetailedResult(super()._completed(row, cached), cached.position, kind, row.updated)

    def _result(
        self,
        thread: str,
        head: Head,
        reason: str | None,
        namespace: Namespace,
        lazy: bool = False,
    ) -> DetailedResult:
        result = super()._result(thread, head, reason, namespace, lazy)
        _, root, replay = self._migrated(thread, head)
        head = replace(head, root=root, replay=replay)
        levels = namespace.levels(head.root)
        graph = levels[-1].graph if levels else head.root
        prefix = "".join(
            f"{level.above.step + 1}:{name}/"
            for level, name in zip(levels, namespace.names, strict=True)
        )
        tasks = _tasks_of(head, graph, namespace.names, prefix, result.interrupts)
        kind = "step" if levels else head.checkpoint_kind
        return DetailedResult(result, graph.checkpoint, kind, head.time, tasks, head.failure)


def _tasks_of(
    head: Head,
    graph: StoredGraph,
    namespace: tuple[str, ...],
    prefix: str,
    interrupts: tuple[Interrupt, ...],
) -> tuple[PendingTask, ...]:
    asked: defaultdict[int, list[Interrupt]] = defaultdict(list)
    for interrupt in interrupts:
        address = head.replay.open[interrupt.id].address
        asked[address[len(namespace) * _NUMBERS_PER_LEVEL + 1]].append(interrupt)
    labels = labels_of(graph.tasks)
    ids = [f"{prefix}{graph.step + 1}:{label}" for label in labels]
    failed = _index_of_failed(head.failure, graph, namespace, ids)
    return tuple(
        PendingTask(
            ids[index],
            task.node,
            tuple(asked.get(index, ())),
            has_failed=index == failed,
            subgraph=(*namespace, labels[index]) if 0 in graph.children.get(index, ()) else None,
        )
        for index, task in enumerate(graph.tasks)
    )


def _index_of_failed(
    failure: LastFailure | None, graph: StoredGraph, namespace: tuple[str, ...], ids: list[str]
) -> int | None:
    """The task to show a failure on. That of a merge or a limit is no task's, and gets the last."""
    if failure is None or failure.namespace[: len(namespace)] != namespace:
        return None
    below = failure.namespace[len(namespace) :]
    for index, (id, task) in enumerate(zip(ids, graph.tasks, strict=True)):
        if failure.task is not None:
            is_culprit = failure.task == id or failure.task.startswith((f"{id}/", f"{id}#"))
        else:  # a router
            is_culprit = id.endswith(f":{below[0]}") if below else task.node == failure.node
        if is_culprit:
            return index
    return len(ids) - 1
