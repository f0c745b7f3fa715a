"""The parts that a stream yields. `match` narrows one by its class, or by its `type`."""

from types import NoneType
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Literal,
    NoReturn,
    TypeAlias,
    TypeVar,
    get_args,
)

from msgspec import Struct, field

from stepstream.checkpoint.format.records import Record
from stepstream.control import Interrupt
from stepstream.errors import message_of

StateT = TypeVar("StateT")
DataT = TypeVar("DataT")

Mode = Literal["values", "updates", "custom", "messages", "checkpoints", "tasks", "debug"]
"""A kind of part that a stream can be asked for, with its `modes` option."""
MODES: frozenset[str] = frozenset(get_args(Mode))

ChunkKind = Literal["text", "reasoning", "tool_call", "end", "discard"]
_text_kind: Any = "text".__str__  # a factory that runs no Python code

_PRIVATE_PACKAGES = ("stepstream.channels.", "stepstream.checkpoint.", "stepstream.engine.")


class MessageChunk(Struct, frozen=True, gc=False, omit_defaults=True):
    """A piece of a streamed message. `rt.emit` sends one to the `messages` mode.

    Attributes:
        message_id: The message that the piece belongs to. Pieces of several may be interleaved.
        text: The next piece of the text, of the reasoning, or of a tool call's arguments.
        kind: What the piece is. `"end"` says that the message is complete. `"discard"` withdraws
            all that came for this id, because the attempt that streamed it has failed.
        call_id: In a `"tool_call"` chunk, the id of the call.
        tool: In a `"tool_call"` chunk, the name of the tool.
        tags: The tags of the model call that the piece comes from, for a reader to filter by.
        original: In the run of another library's graph, that library's own event for the piece.
    """

    message_id: str
    # JSON omits `tags` when there are none, so that they cost an untagged token nothing. It always
    # has the other fields, since a default that comes from a factory is not omitted.
    text: str = field(default_factory=str)
    kind: ChunkKind = field(default_factory=_text_kind)
    call_id: str | None = field(default_factory=NoneType)
    tool: str | None = field(default_factory=NoneType)
    tags: tuple[str, ...] = ()
    original: Any = None


class TaskEvent(Struct, frozen=True):
    """The data of a `TasksPart`: a task has started, is being tried again, or has ended.

    Attributes:
        event: What happened.
        index: The task's place among the tasks of its step, counting from 0.
        total: How many tasks the step has.
        time: When it happened, in seconds since 1970.
        duration: The seconds since the task started.
        error: What the attempt raised, for `"retry"` and `"fail"`.
        cached: For `"finish"`, whether the result came from the node's cache.
    """

    event: Literal["start", "retry", "finish", "fail", "interrupt", "cancel"]
    index: int
    total: int
    time: float
    duration: float
    error: "Failure | None" = None
    cached: bool = False


class DebugEvent(Struct, frozen=True):
    """The data of a `DebugPart`: something that the scheduler decided.

    Attributes:
        event: Which decision it was.
        detail: Its particulars. `"plan"` has `tasks`. `"route"` has `by` and `to`. `"join"` has
            `arrived`, `missing` and `fired`. `"barrier"` has `writes` and `next`. `"store"` has
            `kind`, `position` and `bytes`.
    """

    event: Literal["plan", "barrier", "route", "join", "store"]
    detail: dict[str, Any]


class Failure(Struct, frozen=True):
    """An exception as plain data, which can be sent to a client.

    Attributes:
        kind: The name of the exception's class.
        message: Its text.
        node: The name of the node that failed, or `None` if no node was at fault.
    """

    kind: str
    message: str
    node: str | None

    @classmethod
    def of(cls, error: BaseException, node: str | None) -> "Failure":
        """Describe an exception.

        Args:
            error: The exception. If its class is private to stepstream, the nearest public base
                class gives the `kind`.
            node: The name of the node that raised it, if one did.

        Returns:
            Its description.
        """
        kind = type(error)
        while kind.__module__.startswith(_PRIVATE_PACKAGES):  # name the public class
            kind = kind.__bases__[0]
        return cls(kind.__name__, message_of(error), node)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            # A loop that takes every part for a token would otherwise hide why the run failed.
            raise AttributeError(
                f"This is an error part, whose data has no {name!r}: check part.type. "
                f"The run failed with {self.kind}: {self.message}"
            )


class Part(Struct, Generic[DataT], frozen=True, tag_field="type"):
    """One item of a stream. Each kind of part is a subclass, whose `type` names it.

    Attributes:
        data: What the part reports. Its type depends on the subclass.
        namespace: The tasks that lead to the subgraph that the part comes from. It is empty for
            the root graph.
        node: The innermost node that the part is about, if any.
        task: The id of the task that sent the part, such as `"2:child/1:shout"`, if a task did.
        attempt: The number of that task's attempt, counting from 1.
        step: The step of the part's own graph, counting from 1. A thread's steps are numbered
            across its runs.
        seq: The part's place in its stream, counting from 0. Only a served run's can have a gap,
            after a crash.
    """

    data: DataT
    namespace: tuple[str, ...] = ()
    node: str | None = None
    task: str | None = None
    attempt: int | None = None
    step: int = 0
    seq: int = 0


class ValuesPart(Part[StateT], frozen=True, tag="values"):
    """A part of the `values` mode, sent before the first step and after each.

    Its `data` is the whole state, with frozen lists, dicts and sets.
    """

    type: ClassVar[Literal["values"]] = "values"


class UpdatesPart(Part[dict[str, dict[str, Any]]], frozen=True, tag="updates"):
    """A part of the `updates` mode, sent as a task ends. Its `data` is `{node: update}`."""

    type: ClassVar[Literal["updates"]] = "updates"


class CustomPart(Part[Any], frozen=True, tag="custom"):
    """A part of the `custom` mode. Its `data` is a copy of what a node passed to `rt.emit`."""

    type: ClassVar[Literal["custom"]] = "custom"


class MessagesPart(Part[MessageChunk], frozen=True, tag="messages"):
    """A part of the `messages` mode. Its `data` is a `MessageChunk`, such as a model's token."""

    type: ClassVar[Literal["messages"]] = "messages"


class CheckpointsPart(Part[Record], frozen=True, tag="checkpoints"):
    """A part of the `checkpoints` mode. Its `data` is a `Record` just added to the thread's log."""

    type: ClassVar[Literal["checkpoints"]] = "checkpoints"


class TasksPart(Part[TaskEvent], frozen=True, tag="tasks"):
    """A part of the `tasks` mode. Its `data` is a `TaskEvent`."""

    type: ClassVar[Literal["tasks"]] = "tasks"


class DebugPart(Part[DebugEvent], frozen=True, tag="debug"):
    """A part of the `debug` mode. Its `data` is a `DebugEvent`."""

    type: ClassVar[Literal["debug"]] = "debug"


class InterruptPart(Part[tuple[Interrupt, ...]], frozen=True, tag="interrupt"):
    """The last part of a run that pauses or asks a question. It is sent in any mode.

    Its `data` holds the open questions, and is empty for a pause.

    Attributes:
        next: The node of each task that has yet to finish.
        reason: Why the run paused, as in `Result.reason`. It is `None` if questions are open.
    """

    type: ClassVar[Literal["interrupt"]] = "interrupt"
    next: tuple[str, ...] = ()
    reason: str | None = None


class ErrorPart(Part[Failure], frozen=True, tag="error"):
    """The last part of a run that fails. It is sent in any mode.

    Its `data` is a `Failure`. The next read of the stream raises the exception itself.
    """

    type: ClassVar[Literal["error"]] = "error"


StreamPart: TypeAlias = (
    ValuesPart[StateT]
    | UpdatesPart
    | CustomPart
    | MessagesPart
    | CheckpointsPart
    | TasksPart
    | DebugPart
    | InterruptPart
    | ErrorPart
)
"""Any part of a stream. `match` and type checkers narrow it by its class, or by its `type`."""
