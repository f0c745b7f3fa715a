"""The options of one run."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, Literal, TypedDict, get_args

from msgspec import Struct

from stepstream.engine.graph.plan import Plan
from stepstream.errors import GraphError, did_you_mean
from stepstream.modes.parts import MODES, Mode

Durability = Literal["sync", "async", "exit"]


class RunOptions(TypedDict, total=False):
    """The keywords of `stream` and `invoke`. docs/streaming.md explains them."""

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


class Options(Struct, frozen=True):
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

    def needing_thread(self) -> str | None:
        """The first option that means nothing unless the run has a thread of its own."""
        for name in ("thread", "metadata", "steps"):
            if getattr(self, name) is not None:
                return name
        for name in ("pause_before", "pause_after", "abandon"):
            if getattr(self, name):
                return name
        return "The checkpoints mode" if "checkpoints" in self.modes else None


DEFAULTS = Options()


def check_options(plan: Plan, given: Mapping[str, Any]) -> Options:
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
        elif name == "buffer" or (name == "steps" and value is not None):
            check_count(name, value, least=0)
        elif name in ("subgraphs", "abandon"):
            if type(value) is not bool:
                raise GraphError(f"{name} must be True or False, not {value!r}.")
        elif name not in Options.__struct_fields__:
            raise GraphError(
                f"A run has no option {name!r}. {did_you_mean(name, Options.__struct_fields__)}"
            )
    return Options(**checked)


def _names(value: Any, known: Collection[str], option: str, noun: str) -> frozenset[str]:
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise GraphError(f"{name!r} in {option} is not a {noun}. {did_you_mean(name, known)}")
    return frozenset(names)


def check_choice(option: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise GraphError(f"{option} cannot be {value!r}. {did_you_mean(value, choices)}")


def check_count(option: str, value: object, least: int) -> None:
    if type(value) is not int or value < least:
        raise GraphError(f"{option} must be a whole number of at least {least}, not {value!r}.")


def needs_store(what: str) -> GraphError:
    return GraphError(
        f"{what} needs a store, and this graph has none. "
        "Compile it with store=open_store('runs.db'), or open_store(':memory:')."
    )
