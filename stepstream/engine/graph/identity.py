"""Tells one compiled graph from another, in a way that holds across processes.

A graph has no name, and two may well share their state class and the names of their nodes: every
agent does. What sets those apart is the functions of their nodes, and the settings that a factory
has closed those over. So a graph is known by a hash of these. The functions' bodies are left out,
so that mending one does not make it another graph.

An identity has two halves. The first, its *family*, covers only what cannot change as the graph
runs: numbers, text and names. The second also looks into dicts, and at the text and tools that
objects hold. That tells more graphs apart, but a counter or a session id may make it differ for
one graph in two processes.
"""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import blake2b
from itertools import islice
from typing import Any

from stepstream.channels.values.frozen import ATOMS
from stepstream.engine.graph.plan import Plan, compiled_plans

_HASH_BYTES = 4
_DEPTH, _DETAILED_DEPTH = 6, 9
_MOST_ITEMS = 32
"""How many items of one dict or list are looked at."""
_MOST_DETAILS = 1000
"""How many dicts, lists and objects are opened for the details of one node."""


def identity_of(plan: Plan) -> str:
    if identity_of not in plan.cache:
        plan.cache[identity_of] = _hash(_Outliner().outline(plan, _DEPTH)) + _details_now(plan)
    identity: str = plan.cache[identity_of]
    return identity


def family_of(identity: str) -> str:
    return identity[: 2 * _HASH_BYTES]


def is_another_graph(identity: str, plan: Plan) -> bool:
    """Whether this process has a graph with that identity, and it is not `plan` over again.

    If it has none, a deploy may have changed the graph. And a factory that is called twice may give
    two identities, because a dict that both graphs share has changed in between.
    """
    is_same_family = family_of(identity) == family_of(identity_of(plan))
    others = (other for other in list(compiled_plans) if identity_of(other) == identity)
    return any(not is_same_family or _details_now(other) != _details_now(plan) for other in others)


def own_settings_of(plan: Plan, builder: Any, context: Any) -> str:
    """Like the identity of `plan`, which the node `builder` has built, but steadier.

    What the node itself holds is there before it builds anything: its globals, what it is closed
    over, and its context. Such an object goes by its name or place, and not by what is in it now.
    So a shared counter or client leaves the hash alone, while a dict made for this graph counts.
    """
    function = inspect.unwrap(builder.func if isinstance(builder, partial) else builder)
    held = [
        *getattr(function, "__globals__", {}).copy().items(),
        *enumerate([context, *_Outliner().settings(builder)]),
    ]
    names = {id(value): name for name, value in held if not isinstance(value, tuple)}
    return family_of(identity_of(plan)) + _hash(_Detailer(names).outline(plan, _DETAILED_DEPTH))


def _details_now(plan: Plan) -> str:
    return _hash(_Detailer().outline(plan, _DETAILED_DEPTH))


def _hash(outline: Any) -> str:
    return blake2b(ascii(outline).encode(), digest_size=_HASH_BYTES).hexdigest()


class _Outliner:
    """Describes what is constant about a value. Lists, dicts and objects may change as it runs."""

    def outline(self, value: Any, depth: int) -> Any:
        if type(value) in ATOMS:
            return value
        if isinstance(value, Enum):
            return value.name
        if not depth:
            return None
        if isinstance(value, Plan):
            nodes = sorted(value.nodes.items())
            return [(name, self.afresh().outline(node.body, depth - 1)) for name, node in nodes]
        name = getattr(value, "__qualname__", None) if callable(value) else None
        parts = [self.outline(part, depth - 1) for part in self.settings(value)]
        return name if type(name) is str else type(value).__qualname__, parts

    def afresh(self) -> "_Outliner":
        """The outliner for the next node."""
        return self

    def settings(self, value: Any) -> list[Any]:
        if isinstance(value, tuple):
            return list(value)
        if isinstance(value, partial):
            return [value.func, *value.args, *value.keywords.values()]
        if inspect.ismethod(value):
            return [value.__func__, *_attributes(value.__self__).values()]
        if inspect.isfunction(value):
            settings = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            for cell in value.__closure__ or ():
                with suppress(ValueError):  # its variable has no value yet
                    settings.append(cell.cell_contents)
            return settings
        if callable(value) and not isinstance(value, type):
            return list(_attributes(value).values())
        return self.settings_in_data(value)

    def settings_in_data(self, value: Any) -> list[Any]:
        """A model or a tool has a name, and a compiled graph that the node calls has a plan."""
        held = _attributes(value)
        return [held.get("name"), held.get("_plan")]


class _Detailer(_Outliner):
    """Also describes what is usually constant, such as a dict of settings.

    The objects whose ids are in `names` are described by those names alone.
    """

    def __init__(self, names: Mapping[int, object] | None = None) -> None:
        self._names, self._opened = names or {}, 0

    def afresh(self) -> "_Detailer":
        return _Detailer(self._names)

    def settings(self, value: Any) -> list[Any]:
        if id(value) in self._names:
            return [self._names[id(value)]]
        self._opened += 1
        return super().settings(value) if self._opened <= _MOST_DETAILS else []

    def settings_in_data(self, value: Any) -> list[Any]:
        if isinstance(value, dict):
            return list(islice(dict.items(value), _MOST_ITEMS))
        if isinstance(value, list):  # of tools, say. A list of plain values is as likely a log
            return [item for item in value[:_MOST_ITEMS] if type(item) not in ATOMS]
        if isinstance(value, type) or inspect.ismodule(value):
            return []
        held = _attributes(value).values()
        kept = [each for each in held if isinstance(each, str | Enum | Plan) or callable(each)]
        return kept[:_MOST_ITEMS]


def _attributes(value: Any) -> dict[str, Any]:
    """What an object holds. None of its properties is run."""
    cls = type(value)
    slots = getattr(cls, "__struct_fields__", None) or getattr(cls, "__slots__", ())
    held = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return held | dict(vars(value)) if cls.__dictoffset__ else held
