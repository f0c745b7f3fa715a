"""What the live view knows of a run. A part costs constant time here, and nothing is drawn."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from stepstream import MessageChunk, MessagesPart, TasksPart
from stepstream.extend import OpenMessages
from stepstream.modes import Part

Namespace = tuple[str, ...]


@dataclass(slots=True)
class ProgressRow:
    """A node of the root graph, or the tasks that `Send` started in one step of any graph."""

    nodes: list[str]
    namespace: Namespace = ()
    step: int = 0
    total: int = 0
    """The size of a fan-out. 0 for a node."""
    started: int = 0
    running: int = 0
    unfinished: int = 0
    """How many of its tasks failed, were cancelled, or wait for an answer."""
    setback: str = ""
    """Which of those happened."""
    since: float = 0.0
    seconds: float = 0.0

    @property
    def done(self) -> int:
        return self.started - self.running - self.unfinished

    def stop(self, now: float) -> None:
        """The stream has ended, and will not tell how these tasks did."""
        if self.running:
            self.seconds = now - self.since + (0 if self.total else self.seconds)
        self.unfinished, self.running = self.unfinished + self.running, 0
        self.setback = self.setback or "cancel"


@dataclass(slots=True)
class RunningTask:
    """A task that has started and not ended."""

    path: Namespace
    """Its namespace, and then its own name."""
    since: float
    row: ProgressRow | None
    trouble: str = ""


class TaskTracker:
    """Which tasks are running and how far each node has come, from the parts of the tasks mode."""

    def __init__(self) -> None:
        self.rows: dict[str, ProgressRow] = {}
        self.fan_outs: dict[Namespace, ProgressRow] = {}
        self.running: dict[str | None, RunningTask] = {}
        self._step = 0
        self._named: dict[Namespace, tuple[int, int]] = {}
        """For a step with several tasks, its number and how many of them no `Send` started."""

    def add(self, part: TasksPart) -> None:
        event = part.data
        if event.event == "start":
            self._start(part)
            return
        task = self.running.get(part.task)
        if task is None:
            return
        if event.event == "retry":
            task.trouble = f"attempt {part.attempt}, after {event.error and event.error.kind}"
        else:
            del self.running[part.task]
            self._named.pop(task.path, None)
            self.fan_outs.pop(task.path, None)
            if task.row is not None:
                _end(task.row, part)

    def complete(self) -> None:
        """The root's step is over, so the tasks that never started had finished in a run before."""
        row = self.fan_outs.get(())
        if row is not None:
            row.started = row.total
        self.fan_outs.clear()
        self._named.clear()

    def innermost(self) -> list[RunningTask]:
        """The running tasks that no row stands for alone, without those that only hold others."""
        holders = {task.path[:-1] for task in self.running.values()}
        return [
            task
            for task in self.running.values()
            if task.path not in holders and (task.row is None or task.row.total or task.trouble)
        ]

    def _start(self, part: TasksPart) -> None:
        event, node, name = part.data, part.node or "", task_name(part)
        if not part.namespace and part.step != self._step:
            self._step = part.step
            self.complete()
        row = None
        if name != node:
            row = self._fan_out(part, node)
        else:
            if event.total > 1:
                self._named[part.namespace] = (part.step, event.index + 1)
            if not part.namespace:
                row = self._node(node)
        if row is not None:
            row.running += 1
            if not row.total or not row.since:
                row.since = event.time
        self.running[part.task] = RunningTask((*part.namespace, name), event.time, row)

    def _node(self, node: str) -> ProgressRow:
        row = self.rows.get(node)
        if row is None or row.total:
            row = self.rows[node] = ProgressRow([node])
        row.started += 1
        return row

    def _fan_out(self, part: TasksPart, node: str) -> ProgressRow:
        step, named = self._named.get(part.namespace, (0, 0))
        total = part.data.total - (named if step == part.step else 0)
        row = self.fan_outs.get(part.namespace)
        if row is None or row.step != part.step:
            row = self.fan_outs[part.namespace] = ProgressRow([], part.namespace, part.step, total)
            if not part.namespace:
                self.rows[node] = row
        if node not in row.nodes:
            row.nodes.append(node)
        # Tasks start in order, so one that was passed over had finished in a run before.
        row.started = total - (part.data.total - part.data.index - 1)
        return row


def _end(row: ProgressRow, part: TasksPart) -> None:
    event = part.data
    row.running -= 1
    row.seconds = event.time - row.since if row.total else row.seconds + event.duration
    if event.event != "finish":
        row.unfinished += 1
        if row.setback != "fail":
            row.setback = event.event


def task_name(part: Part[Any]) -> str:
    """The name that the part's task would have in a namespace: "node", or "node:key"."""
    if part.node is None or part.task is None:
        return part.node or ""
    return part.node + part.task.rpartition(f"{part.step}:{part.node}")[2]


def origin(part: Part[Any]) -> str:
    """Where a part comes from, as in "digest:3/parse"."""
    return "/".join(filter(None, (*part.namespace, task_name(part))))


@dataclass(slots=True)
class StreamedMessage:
    """A streamed message, as far as it has come."""

    author: str
    pieces: list[tuple[str, str]] = field(default_factory=list)
    """The kind and the text of each chunk."""
    call_id: str | None = None

    def append(self, chunk: MessageChunk) -> None:
        """Add a chunk's text. A new tool call starts a line, with the tool's name."""
        if chunk.tool and (chunk.call_id or chunk.tool) != self.call_id:
            self.call_id = chunk.call_id or chunk.tool
            line_break = "\n" if self.pieces else ""
            self.pieces.append((chunk.kind, f"{line_break}{chunk.tool} "))
        self.pieces.append((chunk.kind, chunk.text))


class StreamingMessages:
    """The messages that are still streaming, and so have not been printed for good."""

    def __init__(self) -> None:
        # Kept apart by task, since the tasks of a fan-out may all give their message one id.
        self._by_task: defaultdict[str | None, OpenMessages[StreamedMessage]] = defaultdict(
            OpenMessages
        )

    def streaming(self) -> list[StreamedMessage]:
        return [message for messages in self._by_task.values() for message in messages]

    def add(self, part: MessagesPart) -> StreamedMessage | None:
        """Take in a chunk. Returns what is now fit to print for good."""
        chunk, messages = part.data, self._by_task[part.task]
        if chunk.kind == "end":
            return messages.remove(chunk.message_id)
        message = messages.add(chunk, lambda: StreamedMessage(origin(part)))
        if message is None:  # It has been printed, which cannot be undone.
            return StreamedMessage(origin(part), [("discard", "(withdrew its message)")])
        if chunk.kind != "discard":
            message.append(chunk)
        return None

    def end_task(self, task: str | None) -> list[StreamedMessage]:
        """The messages that a task left without an `end` chunk."""
        return list(self._by_task.pop(task, ()))
