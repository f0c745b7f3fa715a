"""Lists, dicts and sets that refuse to change, and otherwise pass for plain ones.

Everything inside a frozen container is frozen too, so tasks, parts and checkpoints can share it,
and two values that are the same object are known to be equal. Each also keeps a plain copy of
itself, its `shadow`, by which `shadows` finds the changes that its methods cannot refuse.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, compress, count, islice, repeat
from operator import is_not
from typing import Any, TypeVar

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
UNGUARDED = 8
"""A mutable model whose original nothing protects, so that it must be copied before it is read."""
FOREIGN = 16
"""An object with no shape that is not an atom, such as a date or a numpy scalar."""
NESTED = 32
"""This bit and each one above it stand for one level of nesting: or-ing keeps the deepest."""

_NEW = (None, None)

C = TypeVar("C", bound=type)


class InPlaceError(UpdateError):
    """The state was changed in place. That is a fault in the program, so it always ends the run."""


class FrozenError(InPlaceError, TypeError):
    """Code tried to change a list, dict or set of the state in place."""


refusal_listeners: list[Callable[[object, FrozenError], None]] = []
"""Each is told of a container that refuses a change, since whoever asked may catch the error."""


class StandsIn(type):
    """The metaclass of each of the engine's subclasses of `list`, `dict` and `set`."""


class PassesForPlain(StandsIn):
    """Makes tables that are keyed by exact type (`copy`, PyYAML) treat a class as its base."""

    def __hash__(cls) -> int:
        return hash(cls.__mro__[-2])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__mro__[-2]


def _refusing(methods: str, keyed: str, instead: str) -> Callable[[C], C]:
    """Override the methods that make changes. The `keyed` ones touch only their first argument."""

    def decorate(cls: C) -> C:
        plain = cls.__mro__[-2]
        message = (
            f"This {plain.__name__} belongs to the state and cannot be changed in place. "
            f"Return an update instead, such as {instead}, or only the new items if the "
            f"field has a reducer. {plain.__name__}(value) gives a copy that you can change."
        )
        overrides: dict[str, object] = {
            name: _unless_it_changes(getattr(plain, name), name in keyed.split(), message)
            for name in f"{methods} {keyed}".split()
        }
        # Code that rebuilds a container as `type(value)(items)` gets a plain one.
        overrides["__new__"] = staticmethod(lambda _, *args, **kwargs: plain(*args, **kwargs))
        overrides["__reduce_ex__"] = lambda self, _: (plain, (plain(self),))
        for name, method in overrides.items():
            setattr(cls, name, method)
        return cls

    return decorate


def _unless_it_changes(method: Any, is_keyed: bool, message: str) -> Callable[..., Any]:
    """`method`, tried on a copy. A call such as `setdefault` of a key that is there only reads."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        before = _only(self, args[0]) if is_keyed and args else self
        trial = before.copy()
        result = method(trial, *args, **kwargs)
        if _is_unchanged(before, trial):
            return self if result is trial else result
        error = FrozenError(message)
        for listener in refusal_listeners:
            listener(self, error)
        raise error

    return call


def _only(container: Any, key: Any) -> Any:
    """What a dict or a set holds under `key`, as a container of its own."""
    keys = [key] if key in container else []
    return set(keys) if isinstance(container, set) else {key: container[key] for key in keys}


def _is_unchanged(before: Any, after: Any) -> bool:
    if isinstance(before, set) or len(before) != len(after):
        return bool(len(before) == len(after) and before == after)
    if isinstance(before, dict):
        before, after = chain(before, before.values()), chain(after, after.values())
    return all(
        a is b or (type(a) is type(b) and type(a) in ATOMS and a == b)
        for a, b in zip(before, after, strict=True)
    )


LIST_CHANGERS = (
    "append clear extend insert pop remove reverse sort __delitem__ __iadd__ __imul__ __setitem__"
)
refusing_as_a_list = _refusing(LIST_CHANGERS, keyed="", instead="{'field': [*old, item]}")


@refusing_as_a_list
class FrozenList(list[Any], metaclass=PassesForPlain):
    __slots__ = ("__weakref__", "cleared_by", "grown_from", "inventory", "memo", "shadow", "traits")
    traits: int
    shadow: list[Any]
    grown_from: "weakref.ref[FrozenList] | None"
    memo: Any
    """Whatever the field's reducer has worked out about the items, and would not do again."""
    cleared_by: object
    """If it is set: a type check that each of the items is known to pass."""
    inventory: Any
    """If it is set: the `tampering.Inventory` of its first items."""


_DICT_CHANGERS = "clear popitem update __ior__"
_KEYED_DICT_CHANGERS = "pop setdefault __delitem__ __setitem__"
refusing_as_a_dict = _refusing(
    _DICT_CHANGERS, keyed=_KEYED_DICT_CHANGERS, instead="{'field': {**old, key: value}}"
)


@refusing_as_a_dict
class FrozenDict(dict[Any, Any], metaclass=PassesForPlain):
    __slots__ = ("__weakref__", "grown_from", "shadow", "traits")
    traits: int
    shadow: dict[Any, Any]
    grown_from: "tuple[weakref.ref[FrozenDict], dict[Any, Any]]"
    """If it is set: the dict that this one is an update of, and the entries that were written."""


class FrozenAttributes(dict[str, Any], metaclass=PassesForPlain):
    """The `__dict__` of one of the engine's own models, if its class assigns through that dict."""

    __slots__ = ("imprint",)

    def __reduce_ex__(self, protocol: object) -> Any:
        return dict, (dict(self),)


for _name in f"{_DICT_CHANGERS} {_KEYED_DICT_CHANGERS}".split():
    _message = (
        "This model belongs to the state and cannot be changed. It was taken from a long list by "
        "code in C, such as pydantic's validation. Give that code list(value), which has copies."
    )
    setattr(FrozenAttributes, _name, _unless_it_changes(getattr(dict, _name), False, _message))


@_refusing(
    "clear difference_update intersection_update pop update symmetric_difference_update "
    "__iand__ __ior__ __isub__ __ixor__",
    keyed="add discard remove",
    instead="{'field': old | {item}}",
)
class FrozenSet(set[Any], metaclass=PassesForPlain):
    __slots__ = ("shadow", "traits")
    traits: int
    shadow: set[Any]

    def __repr__(self) -> str:
        return repr(set(self))


def seal_list(items: list[Any], traits: int) -> FrozenList:
    """A frozen list of `items`, which must be frozen already. It keeps `items` as its shadow."""
    sealed = list.__new__(FrozenList)
    list.extend(sealed, items)
    sealed.traits, sealed.shadow = traits, items
    sealed.grown_from = sealed.memo = None
    return sealed


def seal_dict(items: dict[Any, Any], traits: int) -> FrozenDict:
    """A frozen dict of `items`, whose values must be frozen. It keeps `items` as its shadow."""
    sealed = dict.__new__(FrozenDict)
    dict.update(sealed, items)
    sealed.traits, sealed.shadow = traits, items
    return sealed


def seal_all(kind: type, contents: Iterable[Any], count: int, traits: int) -> list[Any]:
    """`seal_dict` or `seal_list`, as `kind` says, for copies of `contents`, at the speed of C."""
    sealed: list[Any]
    shadows = list(map(kind, contents))
    if kind is dict:
        sealed = list(map(dict.__new__, repeat(FrozenDict, count)))
        for_each(dict.update, sealed, shadows)
    else:
        sealed = list(map(list.__new__, repeat(FrozenList, count)))
        for_each(list.extend, sealed, shadows)
        for name in ("grown_from", "memo"):
            for_each(setattr, sealed, repeat(name), repeat(None))
    for_each(setattr, sealed, repeat("traits"), repeat(traits))
    for_each(setattr, sealed, repeat("shadow"), shadows)
    return sealed


def for_each(function: Callable[..., object], *arguments: Iterable[Any]) -> None:
    """A loop of calls, at the speed of C."""
    deque(map(function, *arguments), maxlen=0)


def seal_set(items: set[Any], traits: int) -> FrozenSet:
    """A frozen set of `items`. It keeps `items` as its shadow."""
    sealed = set.__new__(FrozenSet)
    set.update(sealed, items)
    sealed.traits, sealed.shadow = traits, items
    return sealed


def distinct(value: Any) -> Any:
    """An equal container that is another object.

    A node that returns a reducer field's own container has written nothing. So that container
    must not also be another field's, or one of the node's constants.
    """
    kind = type(value)
    if kind is FrozenList:
        return seal_list(value.copy(), value.traits)
    if kind is FrozenDict or kind is FrozenSet:
        return (seal_dict if kind is FrozenDict else seal_set)(value.copy(), value.traits)
    return (*value,) if kind is tuple else value


def extended(old: FrozenList, tails: Iterable[FrozenList]) -> FrozenList:
    """`old` followed by each of `tails`. It remembers `old`, so nobody has to compare the two."""
    items, traits, tail = old.copy(), old.traits, old
    for tail in tails:
        items += tail
        traits |= tail.traits
    grown = seal_list(items, traits)
    if traits & CONTAINER:
        grown.inventory = getattr(old, "inventory", None)
    if len(tail) == len(grown):
        grown.cleared_by = getattr(tail, "cleared_by", None)
    grown.grown_from = weakref.ref(old)
    return grown


def updated(old: FrozenDict, writes: Iterable[FrozenDict]) -> FrozenDict:
    """`old` with the entries of each of `writes`. It remembers those, as `extended` does."""
    entries: dict[Any, Any] = {}
    traits = old.traits
    for write in writes:
        entries.update(write)
        traits |= write.traits
    grown = seal_dict(old.shadow | entries, traits)
    grown.grown_from = weakref.ref(old), entries
    return grown


def written_entries(old: Any, new: Any) -> dict[Any, Any] | None:
    """All that the dict `new` has and `old` may not, if it was made from `old` by `updated`."""
    origin, entries = getattr(new, "grown_from", _NEW) if type(new) is FrozenDict else _NEW
    return entries if origin is not None and origin() is old else None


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
