"""A run, and the frame in which each of its graphs executes."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING, Any

from stepstream.concurrency.deadlines import Deadline, while_held
from stepstream.concurrency.loops import SLICE_SECONDS, Loop
from stepstream.engine.api.options import Options
from stepstream.engine.graph.outcome import ParentGraph
from stepstream.engine.graph.plan import Around, NodeFunction, Outcome, Plan
from stepstream.engine.graph.step import GraphProgress
from stepstream.engine.scheduler.in_place import Inspector
from stepstream.errors import add_note
from stepstream.modes.buffer import PartSink
from stepstream.modes.parts import DebugEvent, DebugPart, Part, UpdatesPart, ValuesPart

if TYPE_CHECKING:
    from stepstream.checkpoint.format.bodies import Stamp
    from stepstream.engine.durable.recorder import Recorder
    from stepstream.engine.scheduler.attempt import Attempt

NO_MODES: frozenset[str] = frozenset()


class Suspended(BaseException):
    """Unwinds a task that has to wait for an answer or a pause. Not an `Exception`, on purpose."""


class Run:
    """What all the graphs of one run share."""

    recorder: "Recorder | None" = None
    is_stopping = False
    is_pausing = False
    reason: str | None = None
    """Why the run paused, if it did."""
    blocked: frozenset[tuple[int, ...]] | set[tuple[int, ...]] = frozenset()
    """The addresses of the tasks that still wait for an answer, and need not run to ask again."""
    paused: frozenset[int] = frozenset()
    """The root's tasks that had paused this run before it was taken up again."""
    done: dict[str, Any] | None = None
    """What `rt.once` has returned in this run, during the root's step in progress."""
    dispatch: NodeFunction | None = None
    """Takes the place of a node that has a queue, and is given its call, input and attempt."""
    queue: str | None = None
    """On a queue's worker, the queue whose task this is."""

    _inspector: Inspector | None = None

    inbox: "deque[Callable[[], None]] | None" = None
    """Parts on their way from a worker thread. Most runs have none, and need no deque."""
    _is_posted = False

    def __init__(self, loop: Loop, options: Options) -> None:
        self.thread_id = get_ident()
        self.loop = loop
        self.options = options
        self.due = monotonic() + SLICE_SECONDS
        """Once the clock passes this, the run must `breathe`."""

    @property
    def inspector(self) -> Inspector:
        if self._inspector is None:
            self._inspector = Inspector(is_stored=self.recorder is not None)
        return self._inspector

    async def breathe(self) -> None:
        """Let other tasks run, and be cancelled if that is due."""
        due = self.due
        await self.loop.checkpoint()
        if self.is_stopping:
            from anyio import sleep

            await sleep(SLICE_SECONDS)  # the cancellation is on its way, unless this is shielded
        elif self.due == due:  # the run's tasks share one slice for each turn of the loop
            self.due = monotonic() + SLICE_SECONDS

    def post(self, put: Callable[[], None]) -> None:
        """From the run's one writer, have `put` called on the loop. One wake-up serves a burst."""
        if self.inbox is None:
            self.inbox = deque()
        self.inbox.append(put)
        if not self._is_posted:
            self._is_posted = True
            self.loop.post(self.empty_inbox)

    def empty_inbox(self) -> None:
        self._is_posted = False
        inbox = self.inbox
        while inbox:
            inbox[0]()  # it counts against the buffer until it is in it
            inbox.popleft()

    def stop(self) -> None:
        """Start nothing more, and let the next run on the thread wait for this one's end."""
        self.is_stopping, self.due = True, float("-inf")
        if self.recorder is not None:
            self.recorder.writer.claim.stopping = True


class Frame:
    """One graph as it executes in a run: the root, or a subgraph of the attempt `owner`."""

    progress: GraphProgress
    owner: "Attempt | None" = None
    above: ParentGraph | None = None
    namespace: tuple[str, ...] = ()
    prefix = ""
    """Starts the ids of its tasks."""
    path: tuple[tuple[int, int], ...] = ()
    address: tuple[int, ...] = ()
    identity: tuple[int | str, ...] = ()
    """Its address, but with a key for each call that may get another number after a retry."""
    may_run_again = False
    """Whether the run has a store, or a task above has a retry."""
    collect: Iterable[str] = ()
    """The fields whose every write goes back to the parent."""
    deadlines: tuple[Deadline, ...] = ()
    """Those of the attempts above."""
    inner_modes = NO_MODES
    """The modes that its subgraphs emit."""
    can_pause = True
    """False inside a node's own code, which would have to run again."""
    taken = 0
    """How many steps it has begun in this run."""
    packer: Any = None
    stamp: "Stamp | None" = None
    speakers: "dict[int, Attempt] | None" = None
    """By task index, the latest finished attempt that streamed messages."""

    def __init__(
        self,
        run: Run,
        plan: Plan,
        sink: PartSink | None,
        modes: frozenset[str],
        context: Any,
        around: tuple[Around, ...],
    ) -> None:
        self.run = run
        self.plan = plan
        self.sink = sink
        self.modes = modes
        self.context = context
        self.around = around
        self.blame: dict[int, tuple[BaseException, Part[None]]] = {}
        """For each exception that has left the frame, by id, where it came from."""

    def put(self, part: Part[Any]) -> None:
        """Emit a part of a mode in `modes`, now. Whoever calls this must soon `drain`."""
        assert self.sink is not None
        self.sink.put(part)

    def report(self, part: Part[Any]) -> None:
        """Emit a part that tells of the latest record, once that is as durable as the run asks."""
        assert self.sink is not None
        if (recorder := self.run.recorder) is None:
            self.sink.put(part)
        else:
            recorder.report(self.sink, part)

    def report_values(self) -> None:
        at = self.progress.at
        self.report(ValuesPart(self.plan.schema.show(at.values), self.namespace, step=at.step))

    def report_update(self, attempt: "Attempt", outcome: Outcome) -> None:
        plan = self.above[0] if outcome.parent and self.above else self.plan
        name = attempt.task.node.name
        data = {name: plan.schema.show_update(outcome.update)}
        self.report(
            UpdatesPart(data, self.namespace, name, attempt.id, attempt.number, attempt.step)
        )

    def debug(self, event: Any, step: int, node: str | None = None, **detail: Any) -> None:
        self.put(DebugPart(DebugEvent(event, detail), self.namespace, node, step=step))

    def accuse(self, error: BaseException, where: Part[None], what: str) -> None:
        """Note on `error`, and for the error part, where it came from."""
        inside = f" of subgraph {'/'.join(where.namespace)!r}" if where.namespace else ""
        add_note(error, f"Raised by {what} in step {where.step}{inside}.")
        self.blame[id(error)] = (error, where)

    def room(self, deadlines: tuple[Deadline, ...]) -> Awaitable[None]:
        """Wait for a place in the outlet, with the clocks of `deadlines` stopped."""
        assert self.sink is not None
        return while_held(deadlines, self.sink.room) if deadlines else self.sink.room()

    async def drain(self) -> None:
        """Wait until the reader has caught up with what was put."""
        assert self.sink is not None
        await self.room(self.deadlines)
        self.sink.admit()
