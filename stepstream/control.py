"""The values with which nodes, routers and callers steer a run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Final, Generic, Literal, TypeVar

from msgspec import Struct

START: Final = "__start__"
"""The source of the edges that choose a graph's first nodes."""
END: Final = "__end__"
"""The target that ends a branch. A run ends when none of its branches has anything left to run."""

Status = Literal["new", "paused", "waiting", "completed"]
PauseReason = Literal[
    "pause_before", "pause_after", "steps", "command", "requested", "error", "cancelled", "updated"
]
"""Why a run has left work to do on its thread. `Result.reason` explains each."""
"""Where a thread stands. `Result` explains each."""

T = TypeVar("T")
Target_co = TypeVar("Target_co", bound=str, covariant=True)


class Send(Struct, frozen=True):
    """Asks for one task of a node in the next step, with an argument in place of the state.

    A router returns Sends, and a `Command` takes them in `goto`. Each is a task of its own, so a
    list of them runs one node many times, side by side.

    Attributes:
        node: The name of the node to run.
        arg: What the node gets in place of the state. A subgraph takes a dict, or an object of
            its own state class, as its starting values.
        key: Names the task in namespaces and task ids, and must be unique in its step for that
            node. By default it is the Send's index among those of its step.

    Example:
        ```python
        graph.add_conditional_edges(
            START, lambda state: [Send("research", topic) for topic in state.topics], ["research"]
        )
        ```
    """

    node: str
    arg: Any = None
    key: str | int | None = None


Goto = str | Send | Sequence[str | Send]
"""Where a run is to go next: a node's name, `END`, a `Send`, or several."""


class Command(Struct, Generic[Target_co], frozen=True, kw_only=True):
    """A node's result that says where to go, as well as what to write.

    A return type of `Command[Literal["a", "b"]]` declares the nodes to which the node may jump.

    Attributes:
        update: What the node would otherwise return, such as a dict of the fields to write.
        goto: Names or `Send`s to run in the next step, besides those that the node's edges choose.
        pause: Whether the run pauses after this step. That needs a store.
        follow_edges: If false, only `goto` counts, and the node's edges, routers and joins are
            passed over.
        parent: Whether the subgraph ends after this step. The other fields then apply to the
            subgraph's node in the parent graph.

    Example:
        ```python
        def triage(state: State) -> Command[Literal["draft", "review"]]:
            return Command(update={"notes": ["triaged"]}, goto="review" if state.notes else "draft")
        ```
    """

    update: Any = None
    goto: Target_co | Send | Sequence[Target_co | Send] | None = ()
    pause: bool = False
    follow_edges: bool = True
    parent: bool = False


class Resume(Struct, frozen=True):
    """The input that answers a waiting thread's questions, and continues it.

    Attributes:
        answers: Each answer, by the `id` of its `Interrupt`. Questions that are left out stay
            open. An answer is not converted to the type that was asked for, unless it is wrapped
            in `Json`.

    Example:
        ```python
        [question] = (await app.invoke({"amount": 120}, thread="r1")).interrupts
        result = await app.invoke(Resume({question.id: True}), thread="r1")
        ```
    """

    answers: Mapping[str, Any]


class Json(Struct, frozen=True):
    """Marks an input or an answer as parsed JSON, which is to be converted to the graph's types.

    Without it nothing is converted, so a dict does not fit a field whose type is a model.

    Attributes:
        data: Dicts, lists, text, numbers, booleans and `None`, as `json.loads` gives them.
    """

    data: Any


class Interrupt(Struct, frozen=True):
    """A question that a task has asked with `rt.interrupt`, and that is waiting for an answer.

    Attributes:
        id: The key of its answer in a `Resume`. It stays the same while the question is open.
        key: The name that the node gave the question.
        value: What the node passed to be shown, such as the thing to approve.
        node: The name of the node that asked.
        namespace: The tasks that lead to that node's subgraph. It is empty in the root graph.
        schema: The JSON Schema of the type that the answer must have, if there is one.
        reason: Why the question is being asked again, if it is.
    """

    id: str
    key: str
    value: Any
    node: str
    namespace: tuple[str, ...] = ()
    schema: dict[str, Any] | None = None
    reason: str | None = None


class Codec(Struct, Generic[T], frozen=True):
    """Makes a class storable that is not so by itself. Pass it to `compile` in `types`.

    Attributes:
        cls: The class.
        encode: Turns an instance into a value that can be stored.
        decode: Turns that value back into an instance.

    Example:
        ```python
        app = graph.compile(store=store, types=[Codec(IPv4Address, str, IPv4Address)])
        ```
    """

    cls: type[T]
    encode: Callable[[T], Any]
    decode: Callable[[Any], T]
