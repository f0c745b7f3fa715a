"""The parts that a stream yields. `match` narrows one by its class, or by its `type`."""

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

from msgspec import Struct

from stepstream.checkpoint.format.records import Record
from stepstream.control import Interrupt
from stepstream.errors import message_of

StateT = TypeVar("StateT")
DataT = TypeVar("DataT")

Mode = Literal["values", "updates", "custom", "messages", "checkpoints", "tasks", "debug"]
MODES: frozenset[str] = frozenset(get_args(Mode))

_PRIVATE_PACKAGES = ("stepstream.channels.", "stepstream.checkpoint.", "stepstream.engine.")


class MessageChunk(Struct, frozen=True, gc=False):
    """A piece of a message. `end` closes the message, and `discard` withdraws all of it.

    In a `tool_call` chunk, `text` is a piece of the arguments of the call `call_id` to `tool`.
    """

    message_id: str
    text: str = ""
    kind: Literal["text", "reasoning", "tool_call", "end", "discard"] = "text"
    call_id: str | None = None
    tool: str | None = None


class TaskEvent(Struct, frozen=True):
    """A turn in the life of the task at `index` of the `total` in its step.

    `time` is in seconds since 1970, and `duration` in seconds since the task's start.
    """

    event: Literal["start", "retry", "finish", "fail", "interrupt", "cancel"]
    index: int
    total: int
    time: float
    duration: float
    error: "Failure | None" = None


class DebugEvent(Struct, frozen=True):
    """What the scheduler did, and why."""

    event: Literal["plan", "barrier", "route", "join", "store"]
    detail: dict[str, Any]


class Failure(Struct, frozen=True):
    """An exception, as data. `kind` is the name of its class."""

    kind: str
    message: str
    node: str | None

    @classmethod
    def of(cls, error: BaseException, node: str | None) -> "Failure":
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
    """What all parts have."""

    data: DataT
    namespace: tuple[str, ...] = ()
    """The subgraph that the part comes from, as the tasks that lead to it. () is the root."""
    node: str | None = None
    task: str | None = None
    attempt: int | None = None
    step: int = 0
    """The step of that subgraph, from 1. A thread's steps are numbered across its runs."""
    seq: int = 0
    """The part's place in its stream, from 0."""


class ValuesPart(Part[StateT], frozen=True, tag="values"):
    """The state, before the first step and after each."""

    type: ClassVar[Literal["values"]] = "values"


class UpdatesPart(Part[dict[str, dict[str, Any]]], frozen=True, tag="updates"):
    """`{node: update}`, as a task ends."""

    type: ClassVar[Literal["updates"]] = "updates"


class CustomPart(Part[Any], frozen=True, tag="custom"):
    """What a node passed to `rt.emit`."""

    type: ClassVar[Literal["custom"]] = "custom"


class MessagesPart(Part[MessageChunk], frozen=True, tag="messages"):
    """A piece of a message."""

    type: ClassVar[Literal["messages"]] = "messages"


class CheckpointsPart(Part[Record], frozen=True, tag="checkpoints"):
    """A record that was added to the thread's log."""

    type: ClassVar[Literal["checkpoints"]] = "checkpoints"


class TasksPart(Part[TaskEvent], frozen=True, tag="tasks"):
    """A task started, is tried again, or ended."""

    type: ClassVar[Literal["tasks"]] = "tasks"


class DebugPart(Part[DebugEvent], frozen=True, tag="debug"):
    """A decision of the scheduler."""

    type: ClassVar[Literal["debug"]] = "debug"


class InterruptPart(Part[tuple[Interrupt, ...]], frozen=True, tag="interrupt"):
    """The last part of a run that stops short: its pending interrupts, and the nodes to come."""

    type: ClassVar[Literal["interrupt"]] = "interrupt"
    next: tuple[str, ...] = ()
    reason: str | None = None


class ErrorPart(Part[Failure], frozen=True, tag="error"):
    """The last part of a run that fails. The next read raises the exception."""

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
