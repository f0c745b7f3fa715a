"""The options of one run: what callers may pass, and the checks that it goes through."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, TypedDict, get_args

from msgspec import Struct

from stepstream.channels.types.hints import describe_value
from stepstream.channels.types.plugin import TypePlugin
from stepstream.engine.graph.plan import Plan
from stepstream.errors import GraphError, did_you_mean
from stepstream.modes.parts import MODES, Mode

if TYPE_CHECKING:
    from stepstream.engine.api.editor import StateEditor

Durability = Literal["sync", "async", "exit"]


class RunOptions(TypedDict, total=False):
    """The keywords that `stream` and `invoke` take. Each may be left out.

    `invoke` yields no parts, so `modes`, `buffer` and `subgraphs` do not change what it gives.
    `thread`, `metadata`, `steps`, `pause_before`, `pause_after`, `abandon`, `rewind_to`, `editor`
    and the `checkpoints` mode need a store. Options belong to one run, and the thread does not
    remember them.

    Attributes:
        modes: Which parts to yield: one mode, or several. By default, `"updates"`.
        buffer: How many parts may wait for the reader before the run waits too. By default, 16.
            0 acts as 1.
        subgraphs: Whether parts from subgraphs are yielded. By default they are.
        thread: The id of the thread to run on, which may be any text. By default a graph with a
            store makes a new thread.
        metadata: A JSON object to merge into the thread's own, by which `store.threads(where=)`
            finds it. Together they may be 64 KiB.
        context: Any object, which nodes read as `rt.context`. It is never stored or streamed, so
            it suits clients and secrets, and must be passed again to continue a thread.
        steps: Pause after this many steps of the root graph. 0 stores the input and runs nothing.
        pause_before: Pause before a step that would run this node of the root graph, or one of
            these.
        pause_after: Pause after a step that ran this node of the root graph, or one of these.
        durability: When steps are stored. `"sync"`, the default, commits each step before the
            next starts, and before its `updates`, `values` and `checkpoints` parts. `"async"`
            lets the store lag by up to 32 commits. `"exit"` stores when the run stops, or when
            64 MB has built up.
        abandon: Whether new input may drop the questions that the thread is waiting on. By
            default, such input is a `ResumeError`.
        callbacks: Another library's callback handlers, such as a tracer's, for all of that
            library's models and tools below the run. The library needs a type plugin.
        client: The tools and the context that a chat UI offers, as `{"tools": [...], "context":
            [...]}`. The server's UI routes set it. It is untrusted, so it is kept from `context`.
        rewind_to: A `checkpoint_id` to take the thread back to first, as `rewind` does. That is
            stored together with the input, or not at all.
        editor: A `stepstream.extend.StateEditor`, which adds writes to the run's first and last
            commits.
    """

    modes: Mode | Iterable[Mode]
    buffer: int
    subgraphs: bool
    thread: str | None
    metadata: Mapping[str, Any] | None
    context: Any
    steps: int | None
    pause_before: str | Iterable[str]
    pause_after: str | Iterable[str]
    durability: Durability
    abandon: bool
    callbacks: Any
    client: Any
    rewind_to: int | None
    editor: "StateEditor | None"


class Options(Struct, frozen=True):
    """`RunOptions` once they are checked, with a value for each."""

    modes: frozenset[str] = frozenset({"updates"})
    buffer: int = 16
    subgraphs: bool = True
    thread: str | None = None
    metadata: Mapping[str, Any] | None = None
    context: Any = None
    steps: int | None = None
    pause_before: frozenset[str] = frozenset()
    pause_after: frozenset[str] = frozenset()
    durability: Durability = "sync"
    abandon: bool = False
    callbacks: Any = None
    client: Any = None
    rewind_to: int | None = None
    editor: "StateEditor | None" = None

    def needing_thread(self) -> str | None:
        """The first option that means nothing unless the run has a thread of its own."""
        for name in ("thread", "metadata", "steps", "rewind_to", "editor"):
            if getattr(self, name) is not None:
                return name
        for name in ("pause_before", "pause_after", "abandon"):
            if getattr(self, name):
                return name
        return "The checkpoints mode" if "checkpoints" in self.modes else None


DEFAULTS = Options()


def check_options(plan: Plan, given: Mapping[str, Any]) -> Options:
    """The options of a run of `plan`. Raises `GraphError` for an unknown name or a wrong value."""
    if not given:
        return DEFAULTS
    checked = dict(given)
    for name, value in given.items():
        if name == "modes":
            checked[name] = _names(value, MODES, name, "mode")
        elif name in ("pause_before", "pause_after"):
            checked[name] = _names(value or (), plan.nodes, name, "node of this graph")
        elif name == "durability":
            check_choice(name, value, get_args(Durability))
        elif name == "buffer" or (name in ("steps", "rewind_to") and value is not None):
            check_count(name, value, least=0)
        elif name in ("subgraphs", "abandon"):
            if type(value) is not bool:
                raise GraphError(f"{name} must be True or False, not {value!r}.")
        elif name not in Options.__struct_fields__:
            raise GraphError(
                f"A run has no option {name!r}. {did_you_mean(name, Options.__struct_fields__)}"
            )
    return Options(**checked)


def library_contexts(
    plugins: Iterable[TypePlugin], thread: str | None, callbacks: Any
) -> list[AbstractContextManager[Any]]:
    """What the plugins want a run to take place within. One of them must take its `callbacks`."""
    callbacks = None if isinstance(callbacks, list | tuple) and not callbacks else callbacks
    if thread is None and callbacks is None:
        return []
    offers = (plugin.around_run(thread, callbacks) for plugin in plugins)
    contexts = [offer for offer in offers if offer is not None]
    if callbacks is not None and not contexts:
        raise GraphError(
            "callbacks takes the callback handlers of a library that has a type plugin, not "
            f"{describe_value(callbacks)}. To wrap nodes, use compile(around=...)."
        )
    return contexts


def _names(value: Any, known: Collection[str], option: str, noun: str) -> frozenset[str]:
    """One name or several, as a set. Each must be among `known`."""
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise GraphError(f"{name!r} in {option} is not a {noun}. {did_you_mean(name, known)}")
    return frozenset(names)


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    """Raise `GraphError` unless `value` is one of `choices`."""
    if value not in choices:
        raise GraphError(f"{option} cannot be {value!r}. {did_you_mean(value, choices)}")


def check_count(option: str, value: object, least: int) -> None:
    """Raise `GraphError` unless `value` is a whole number of at least `least`."""
    if type(value) is not int or value < least:
        raise GraphError(f"{option} must be a whole number of at least {least}, not {value!r}.")


def needs_store(what: str) -> GraphError:
    """The error for a call or an option, named by `what`, on a graph that has no store."""
    return GraphError(
        f"{what} needs a store, and this graph has none. "
        "Compile it with store=open_store('runs.db'), or open_store(':memory:')."
    )
