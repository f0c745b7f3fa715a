"""Tells one compiled graph from another, in a way that holds across processes.

A graph has no name, and two may well share their state class and the names of their nodes: every
agent does. What sets those apart is the functions of their nodes, and the settings that a factory
has closed those over. So a graph is known by a hash of these. The functions' bodies are left out,
so that mending one does not make it another graph.
"""

import inspect
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import blake2b
from typing import Any

from stepstream.channels.values.frozen import ATOMS
from stepstream.engine.graph.plan import Plan, compiled_plans

_DEPTH = 6


def identity_of(plan: Plan) -> str:
    if identity_of not in plan.cache:
        outline = ascii(_outline(plan, _DEPTH)).encode()
        plan.cache[identity_of] = blake2b(outline, digest_size=4).hexdigest()
    identity: str = plan.cache[identity_of]
    return identity


def is_compiled_here(identity: str) -> bool:
    """Whether this process has a graph with that identity. If not, a deploy may have changed it."""
    return identity in map(identity_of, list(compiled_plans))


def _outline(value: Any, depth: int) -> Any:
    """What is constant about `value`. Lists, dicts and other objects may change as it runs."""
    if type(value) in ATOMS:
        return value
    if isinstance(value, Enum):
        return value.name
    if not depth:
        return None
    if isinstance(value, Plan):
        nodes = sorted(value.nodes.items())
        return [(name, _outline(node.body, depth - 1)) for name, node in nodes]
    name = getattr(value, "__qualname__", None) if callable(value) else None
    parts = [_outline(part, depth - 1) for part in _settings(value)]
    return name if type(name) is str else type(value).__qualname__, parts


def _settings(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return list(value)
    if isinstance(value, partial):
        return [value.func, *value.args, *value.keywords.values()]
    if inspect.ismethod(value):
        return [value.__func__, *_attributes(value.__self__)]
    if inspect.isfunction(value):
        settings = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # its variable has no value yet
                settings.append(cell.cell_contents)
        return settings
    if callable(value) and not isinstance(value, type):
        return _attributes(value)
    # A model or a tool has a name, and a compiled graph that the node calls has a plan.
    held = _attributes_by_name(value)
    return [held.get("name"), held.get("_plan")]


def _attributes(value: Any) -> list[Any]:
    return list(_attributes_by_name(value).values())


def _attributes_by_name(value: Any) -> dict[str, Any]:
    """What an object holds. None of its properties is run."""
    cls = type(value)
    slots = getattr(cls, "__struct_fields__", None) or getattr(cls, "__slots__", ())
    held = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return held | dict(vars(value)) if cls.__dictoffset__ else held
