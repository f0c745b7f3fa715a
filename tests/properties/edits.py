"""Random edits to a nested value, made as a node makes them: what is not touched is reused."""

import copy
from collections import OrderedDict, deque
from dataclasses import dataclass
from typing import Any

from hypothesis import strategies as st

from .harness import exactly
from .values import MODELS, MUTABLE_MODELS, confusable, lookalikes

# Each takes a container's items, a place among them, and a new item.
VERBS = {
    "append": lambda items, at, new: [*items, new],
    "slide": lambda items, at, new: [*items[1:], new],
    "insert": lambda items, at, new: [*items[:at], new, *items[at:]],
    "replace": lambda items, at, new: [*items[:at], new, *items[at + 1 :]],
    "remove": lambda items, at, new: [*items[:at], *items[at + 1 :]],
    "cut": lambda items, at, new: items[:at],
    "rotate": lambda items, at, new: [*items[at:], *items[:at]],
    "reverse": lambda items, at, new: items[::-1],
    "repeat": lambda items, at, new: [*items, *items[at:]],
    "retype": lambda items, at, new: [_twin(item) for item in items],
}
# Each takes the value itself, and a new one.
WHOLE_VERBS = {
    "keep": lambda value, new: value,
    "swap": lambda value, new: new,
    "clone": lambda value, new: copy.deepcopy(value),
    "wrap": lambda value, new: [value, new, value],
    "unwrap": lambda value, new: next(iter(children(value)), new),
    "recast": lambda value, new: _recast(value),
}


@dataclass(frozen=True)
class Edit:
    """Follow `path` into a value as far as it leads, and do `verb` there."""

    verb: str
    path: list[int]
    at: int
    key: Any
    new: Any

    def __call__(self, value, depth=0):
        inside = children(value)
        if depth < len(self.path) and inside:
            index = self.path[depth] % len(inside)
            return _with_child(value, index, self(inside[index], depth + 1))
        if self.verb in WHOLE_VERBS:
            return WHOLE_VERBS[self.verb](value, self.new)
        return self._rearrange(value)

    def _rearrange(self, value):
        def apply(items, new):
            return VERBS[self.verb](list(items), self.at % (len(items) or 1), new)

        if isinstance(value, MODELS):
            return _with_child(value, self.at % 2, self.new)
        if isinstance(value, str):
            return "".join(apply(value, self.key if isinstance(self.key, str) else " and so on"))
        if isinstance(value, bytes):
            return bytes(apply(value, 33))
        if isinstance(value, set | frozenset):
            return type(value)(apply(sorted(value, key=lambda m: repr(exactly(m))), self.key))
        if isinstance(value, dict):
            return _like(value, apply(value.items(), (self.key, self.new)))
        if isinstance(value, list | tuple | deque):
            return _like(value, apply(value, self.new))
        return _twin(value) if self.verb == "retype" else self.new


edits = st.builds(
    Edit,
    verb=st.sampled_from([*VERBS, *WHOLE_VERBS]),
    path=st.lists(st.integers(0, 4), max_size=3),
    at=st.integers(0, 5),
    key=st.sampled_from(["a", "b", "z"]) | lookalikes,
    new=confusable,
)


def children(value):
    if isinstance(value, MODELS):
        return [value.a, value.b]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | deque) else []


def _with_child(value, index, child):
    if isinstance(value, MODELS):
        fields = {"a": value.a, "b": value.b, "ab"[index]: child}
        if not isinstance(value, MUTABLE_MODELS):
            return type(value)(**fields)
        changed = copy.copy(value)
        setattr(changed, "ab"[index], child)
        return changed
    items = list(value.items() if isinstance(value, dict) else value)
    items[index] = (items[index][0], child) if isinstance(value, dict) else child
    return _like(value, items)


def _like(container, items):
    if isinstance(container, deque):
        return deque(items, container.maxlen)
    if not isinstance(container, dict):
        return type(container)(items)
    made = container.copy()
    made.clear()
    for key, item in items:
        made[key] = item
    return made


def _twin(value):
    """A value that is equal to `value` but not alike, if there is one."""
    if type(value) is tuple:
        return tuple(map(_twin, value))
    twin = {int: float, float: bool, bool: int}.get(type(value))
    return twin(value) if twin and value in (0, 1) else value


def _recast(value):
    for before, after in [(list, tuple), (tuple, deque), (deque, list), (dict, OrderedDict)]:
        if isinstance(value, before):
            return after(value)
    return frozenset(value) if isinstance(value, set) else value
