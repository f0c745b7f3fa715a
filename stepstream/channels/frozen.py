"""Lists, dicts and sets that refuse to change, and otherwise pass for plain ones.

Everything inside a frozen container is frozen too, so tasks, parts and checkpoints can share it,
and two values that are the same object are known to be equal.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count, islice, repeat
from operator import is_not
from typing import Any, NoReturn, TypeVar

from stepstream.errors import UpdateError

ATOMS: frozenset[type] = frozenset({str, int, float, bool, bytes, type(None)})
all_atoms = ATOMS.issuperset
"""Called on `map(type, values)`, this passes over a flat container at the speed of C."""

# Traits sum up what a value holds, so that nobody has to look inside it again. They are bits, and
# a container's `traits` are those of its items, or-ed together.
COPIED = 1
"""A mutable model: whoever gets the value gets a copy."""
OPAQUE = 2
"""An object that passes by reference, and may change unseen."""
UNSEALED = COPIED | OPAQUE
CONTAINER = 4
"""A frozen list, dict or set, which a plain copy has to replace."""
NESTED = 8
"""This bit and each one above it stand for one level of nesting: or-ing keeps the deepest."""

C = TypeVar("C", bound=type)


class FrozenError(UpdateError, TypeError):
    """Code tried to change a list, dict or set of the state in place."""


class _PassesForPlain(type):
    """Makes tables that are keyed by exact type (`copy`, PyYAML) treat a class as its base."""

    def __hash__(cls) -> int:
        return hash(cls.__base__)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__base__


def _refusing(methods: str, instead: str) -> Callable[[C], C]:
    def decorate(cls: C) -> C:
        plain = cls.__bases__[0]

        def refuse(*_: object, **__: object) -> NoReturn:
            raise FrozenError(
                f"This {plain.__name__} belongs to the state and cannot be changed in place. "
                f"Return an update instead, such as {instead}, or only the new items if the "
                f"field has a reducer. {plain.__name__}(value) gives a copy that you can change."
            )

        overrides: dict[str, object] = dict.fromkeys(methods.split(), refuse)
        # Code that rebuilds a container as `type(value)(items)` gets a plain one.
        overrides["__new__"] = staticmethod(lambda _, *args, **kwargs: plain(*args, **kwargs))
        overrides["__reduce_ex__"] = lambda self, _: (plain, (plain(self),))
        for name, method in overrides.items():
            setattr(cls, name, method)
        return cls

    return decorate


@_refusing(
    "append clear extend insert pop remove reverse sort __delitem__ __iadd__ __imul__ __setitem__",
    "{'field': [*old, item]}",
)
class FrozenList(list[Any], metaclass=_PassesForPlain):
    __slots__ = ("__weakref__", "grown_from", "memo", "traits")
    traits: int
    grown_from: "weakref.ref[FrozenList] | None"
    memo: Any
    """Whatever the field's reducer has worked out about the items, and would not do again."""


@_refusing(
    "clear pop popitem setdefault update __delitem__ __ior__ __setitem__",
    "{'field': {**old, key: value}}",
)
class FrozenDict(dict[Any, Any], metaclass=_PassesForPlain):
    __slots__ = ("traits",)
    traits: int


@_refusing(
    "add clear difference_update discard intersection_update pop remove update "
    "symmetric_difference_update __iand__ __ior__ __isub__ __ixor__",
    "{'field': old | {item}}",
)
class FrozenSet(set[Any], metaclass=_PassesForPlain):
    __slots__ = ("traits",)
    traits: int

    def __repr__(self) -> str:
        return repr(set(self))


def seal_list(items: Iterable[Any], traits: int) -> FrozenList:
    """A frozen list of `items`, which must be frozen already."""
    sealed = list.__new__(FrozenList)
    list.extend(sealed, items)
    sealed.traits = traits
    sealed.grown_from = sealed.memo = None
    return sealed


def seal_dict(items: Any, traits: int) -> FrozenDict:
    """A frozen dict of `items`, whose values must be frozen already."""
    sealed = dict.__new__(FrozenDict)
    dict.update(sealed, items)
    sealed.traits = traits
    return sealed


def seal_all(kind: type, contents: Iterable[Any], count: int, traits: int) -> list[Any]:
    """`seal_dict` or `seal_list`, as `kind` says, `count` times and at the speed of C."""
    sealed: list[Any]
    if kind is dict:
        sealed = list(map(dict.__new__, repeat(FrozenDict, count)))
        for_each(dict.update, sealed, contents)
    else:
        sealed = list(map(list.__new__, repeat(FrozenList, count)))
        for_each(list.extend, sealed, contents)
        for name in ("grown_from", "memo"):
            for_each(setattr, sealed, repeat(name), repeat(None))
    for_each(setattr, sealed, repeat("traits"), repeat(traits))
    return sealed


def for_each(function: Callable[..., object], *arguments: Iterable[Any]) -> None:
    """A loop of calls, at the speed of C."""
    deque(map(function, *arguments), maxlen=0)


def seal_set(items: Iterable[Any], traits: int) -> FrozenSet:
    """A frozen set of `items`."""
    sealed = set.__new__(FrozenSet)
    set.update(sealed, items)
    sealed.traits = traits
    return sealed


def distinct(value: Any) -> Any:
    """An equal container that is another object.

    A node that returns a reducer field's own container has written nothing. So that container
    must not also be another field's, or one of the node's constants.
    """
    kind = type(value)
    if kind is FrozenList:
        return seal_list(value, value.traits)
    if kind is FrozenDict or kind is FrozenSet:
        return (seal_dict if kind is FrozenDict else seal_set)(value, value.traits)
    return (*value,) if kind is tuple else value


def extended(old: FrozenList, tails: Iterable[FrozenList]) -> FrozenList:
    """`old` followed by each of `tails`. It remembers `old`, so nobody has to compare the two."""
    grown = seal_list(old, old.traits)
    for tail in tails:
        list.extend(grown, tail)
        grown.traits |= tail.traits
    grown.grown_from = weakref.ref(old)
    return grown


def shared_run(a: Iterable[Any], b: Iterable[Any], most: int) -> int:
    """How many leading items of `a` and `b` are the same objects. Neither has fewer than `most`."""
    return next(compress(count(), map(is_not, islice(a, most), b)), most)


def shared_prefix(old: Sequence[Any], new: Sequence[Any]) -> int:
    """How many leading items of `new` are the very items of `old`."""
    if type(new) is FrozenList and new.grown_from is not None and new.grown_from() is old:
        return len(old)
    return shared_run(old, new, min(len(old), len(new)))


def fresh_positions(old: Sequence[Any], new: Sequence[Any]) -> Iterator[int]:
    """The positions in `new` of the items that `old` does not hold, by identity."""
    start = shared_prefix(old, new)
    if start == len(old):
        return iter(range(start, len(new)))
    known = set(map(id, old[start:]))
    return (i for i in range(start, len(new)) if id(new[i]) not in known)
