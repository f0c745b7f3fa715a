"""What the tests of this folder share: every kind of state, and the commonest shapes of graph."""

import copy
import dataclasses
import operator
from typing import Annotated, TypedDict

import msgspec
import pydantic

from stepstream import START, StateGraph

Log = Annotated[list[str], operator.add]


class Notes(msgspec.Struct):
    """The state of tests to which the kind of state makes no difference."""

    n: int = 0
    log: Log = []


def _split(spec):
    hints = spec.__annotations__
    return hints, {name: vars(spec)[name] for name in hints if name in vars(spec)}


def as_struct(spec, frozen=False):
    hints, defaults = _split(spec)
    return msgspec.defstruct(
        spec.__name__,
        [
            (name, hint, msgspec.field(default_factory=_copier(defaults[name])))
            if name in defaults
            else (name, hint)
            for name, hint in hints.items()
        ],
        frozen=frozen,
    )


def as_dataclass(spec, frozen=False):
    hints, defaults = _split(spec)
    return dataclasses.make_dataclass(
        spec.__name__,
        [
            (name, hint, dataclasses.field(default_factory=_copier(defaults[name])))
            if name in defaults
            else (name, hint)
            for name, hint in hints.items()
        ],
        frozen=frozen,
    )


def as_pydantic(spec, frozen=False):
    hints, defaults = _split(spec)
    return pydantic.create_model(
        spec.__name__,
        __config__={"frozen": frozen, "arbitrary_types_allowed": True},
        **{name: (hint, defaults.get(name, ...)) for name, hint in hints.items()},
    )


def as_typeddict(spec):
    """A TypedDict has no defaults, so those of `spec` are left out."""
    return TypedDict(spec.__name__, spec.__annotations__)


def _copier(default):
    return lambda: copy.deepcopy(default)


def fields(state):
    """The fields of any kind of state object, as a dict."""
    if isinstance(state, dict):
        return state
    return msgspec.structs.asdict(state) if isinstance(state, msgspec.Struct) else vars(state)


def assign(state, **changes):
    """Change a state object in the way that its kind allows, and return the one that results."""
    if isinstance(state, dict):
        state.update(changes)
        return state
    try:
        for name, value in changes.items():
            setattr(state, name, value)
    except (AttributeError, pydantic.ValidationError):  # it is frozen
        return type(state)(**fields(state) | changes)
    return state


def returns(result):
    """A node that always returns `result`."""

    async def node(_):
        return result

    return node


def says(word):
    """A node that adds `word` to the log."""
    return returns({"log": [word]})


def raises(error):
    async def node(_):
        raise error

    return node


def chain(state, /, **nodes):
    """A graph that runs `nodes` one after the other."""
    graph, previous = StateGraph(state), START
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(previous, name)
        previous = name
    return graph


def side_by_side(state, /, **nodes):
    """A graph that runs all of `nodes` in its first step."""
    graph = StateGraph(state)
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(START, name)
    return graph


def talkers(*names):
    """A graph with no edges yet, whose nodes each log their own name."""
    graph = StateGraph(Notes)
    for name in names:
        graph.add_node(name, says(name))
    return graph


def final(graph, given=None, **options):
    """The fields of the state with which a run of `graph` ends."""
    return fields(graph.compile(**options).sync.invoke({} if given is None else given).state)


def schedule(graph, given=None):
    """The nodes that ran in each step, such as ["a", "b c"]."""
    steps = {}
    for part in graph.compile().sync.stream(given or {}, subgraphs=False):
        steps.setdefault(part.step, []).append(part.node)
    return [" ".join(sorted(names)) for names in steps.values()]


async def collect(stream):
    return [part async for part in stream]
