"""The values with which nodes, routers and callers steer a run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Generic, Literal, TypeVar

from msgspec import Struct

START: Final = "__start__"
END: Final = "__end__"

Status = Literal["new", "paused", "waiting", "completed"]

T = TypeVar("T")
Target_co = TypeVar("Target_co", bound=str, covariant=True)


class Send(Struct, frozen=True):
    """Run `node` in the next step with `arg` in place of the state.

    `key` names the task in namespaces and task ids. By default it is the Send's index in its step.
    """

    node: str
    arg: Any = None
    key: str | int | None = None


class Command(Struct, Generic[Target_co], frozen=True, kw_only=True):
    """A node's result that also says where to go.

    `goto` adds to the node's edges, or replaces them when `follow_edges` is false. `pause` stops
    the run after this step. With `parent`, the subgraph ends, and its parent takes `update` and
    `goto`. A return type of `Command[Literal["a", "b"]]` declares the node's targets.
    """

    update: Any = None
    goto: Target_co | Send | Sequence[Target_co | Send] | None = ()
    pause: bool = False
    follow_edges: bool = True
    parent: bool = False


class Resume(Struct, frozen=True):
    """The input that answers a waiting thread: `Resume({interrupt.id: answer})`."""

    answers: Mapping[str, Any]


class Json(Struct, frozen=True):
    """An input or answer that came as JSON, to be converted to the graph's types."""

    data: Any


class Interrupt(Struct, frozen=True):
    """A question that a task has asked. `schema` is the JSON Schema of `answer=`, if it has one.

    `reason` says why the question is asked again, if it is.
    """

    id: str
    key: str
    value: Any
    node: str
    namespace: tuple[str, ...] = ()
    schema: dict[str, Any] | None = None
    reason: str | None = None


class Codec(Struct, Generic[T], frozen=True):
    """Makes `cls` storable: `encode` gives a storable value, and `decode` undoes it."""

    cls: type[T]
    encode: Callable[[T], Any]
    decode: Callable[[Any], T]
