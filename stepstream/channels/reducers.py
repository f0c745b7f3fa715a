"""Reducers: how the writes of one step become a field's next value."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from stepstream.channels.types.hints import describe_value
from stepstream.channels.types.plugins import adapters
from stepstream.channels.values.comparing import same
from stepstream.channels.values.copies import Copies
from stepstream.channels.values.freezing import freeze, traits_of_all
from stepstream.channels.values.frozen import FrozenDict, FrozenList, extended, seal_dict, seal_list
from stepstream.errors import GraphError


class Overwrite(Struct, frozen=True):
    """In an update, sets a field to `value` without calling its reducer."""

    value: Any


class Writes(Struct, frozen=True):
    """Several writes to one reducer field, in order, as a subgraph hands them back."""

    values: tuple[Any, ...]


def each_write(written: Any) -> Sequence[Any]:
    """The writes that one value in an update stands for. Some may be `Overwrite`s."""
    return written.values if type(written) is Writes else (written,)


class RefusedWrite(Exception):
    """A reducer could not take the write at `index`."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class Reducer:
    """A reducer that works on frozen values, and takes all the writes of a step in one pass."""

    types: tuple[type, ...] = ()
    """Classes that a write may hold, beyond those in the field's annotation."""
    reads_json = False
    """Whether `prepare` takes parsed JSON as it is."""

    def prepare(self, write: Any) -> Any:
        """`write` as it is to be frozen, streamed and stored. May raise ValueError or TypeError."""
        return write

    def fold(self, old: Any, writes: Sequence[Any]) -> Any:
        """The frozen result of applying `writes` to `old`. Raises `RefusedWrite`."""
        raise NotImplementedError

    def combine(self, writes: Sequence[Any]) -> Any:
        """One write that has the effect of all of `writes`."""
        return Writes(tuple(writes))

    def write_between(self, start: Any, end: Any) -> Any:
        """The write for a subgraph that has no reducer, and has turned `start` into `end`.

        If it has extended a sequence, that is what it added, or the rest would be there twice.
        """
        kind = type(end)
        if kind is not type(start) or kind not in (FrozenList, tuple, str) or not start:
            return end
        return freeze(end[len(start) :]) if same(end[: len(start)], start) else end

    def capped(self, most: int) -> "Reducer | None":
        """This reducer followed by `keep_last(most)`, if it can do that."""
        return None

    def __call__(self, old: Any, write: Any) -> Any:
        return _shallow(self.fold(freeze(old), [freeze(self.prepare(write))]))


def _shallow(value: Any) -> Any:
    return value.copy() if type(value) in (list, dict, set) else value


class _UserReducer(Reducer):
    """A user's function of the old value and one write. It gets copies, so it may change them."""

    def __init__(self, function: Callable[[Any, Any], Any]) -> None:
        self._function = function

    def fold(self, old: Any, writes: Sequence[Any]) -> Any:
        copies = Copies()
        value, ours = copies.with_copies(old), None
        for index, write in enumerate(writes):
            if value is not ours:
                ours = _shallow(value)
            try:
                value = self._function(ours, _shallow(copies.with_copies(write)))
            except Exception as error:
                raise RefusedWrite(index, f"its reducer raised {error!r}") from error
        return freeze(value, old, copies)

    def write_between(self, start: Any, end: Any) -> Any:
        added = super().write_between(start, end)
        if added is end or type(self) is not _UserReducer:
            return added
        # A function that replaces, or merges by key, repeats nothing and may need the whole value.
        with suppress(RefusedWrite):
            if same(self.fold(start, [end]), end):
                return end
        return added


def _lists(writes: Sequence[Any]) -> Iterator[FrozenList]:
    for index, write in enumerate(writes):
        if type(write) is not FrozenList:
            raise RefusedWrite(
                index, f"it takes a list of new items, not {describe_value(write)}: write [item]"
            )
        yield write


class _Add(_UserReducer):
    def fold(self, old: Any, writes: Sequence[Any]) -> Any:
        if old is None and type(writes[0]) is FrozenList:  # an optional list
            old = seal_list([], 0)
        if type(old) is FrozenList:
            return extended(old, _lists(writes))
        return super().fold(old, writes)

    def combine(self, writes: Sequence[Any]) -> Any:
        kinds = set(map(type, writes))
        if kinds == {FrozenList}:
            return extended(writes[0], writes[1:])
        if kinds == {str}:
            return "".join(writes)
        return sum(writes) if kinds == {int} else super().combine(writes)


class _Or(_UserReducer):
    def fold(self, old: Any, writes: Sequence[Any]) -> Any:
        if old is None and type(writes[0]) is FrozenDict:  # an optional dict
            old = seal_dict({}, 0)
        if any(type(part) is not FrozenDict for part in (old, *writes)):
            return super().fold(old, writes)
        merged, traits = old.copy(), old.traits
        for write in writes:
            merged.update(write)
            traits |= write.traits
        return seal_dict(merged, traits)


class _KeepLast(Reducer):
    def __init__(self, most: int) -> None:
        self.most = most

    def fold(self, old: Any, writes: Sequence[Any]) -> Any:
        grown = extended(
            old if type(old) is FrozenList else freeze(list(old or ())), _lists(writes)
        )
        if len(grown) <= self.most:
            return grown
        window = grown[-self.most :]
        return seal_list(window, grown.traits and traits_of_all(window))


def keep_last(n: int) -> Reducer:
    """A reducer for a list field that appends, then keeps only the last `n` items."""
    if type(n) is not int or n < 1:
        raise GraphError(f"keep_last needs a whole number of at least 1, not {n!r}.")
    return _KeepLast(n)


def as_reducer(function: Callable[[Any, Any], Any], inner: object = None) -> Reducer:
    """`inner` is the reducer that the annotated type has already, which `keep_last` caps."""
    if isinstance(function, _KeepLast) and isinstance(inner, Reducer):
        return inner.capped(function.most) or function
    if isinstance(function, Reducer):
        return function
    for adapter in adapters():
        if (quicker := adapter.reducer_for(function)) is not None:
            return quicker  # type: ignore[no-any-return]
    if function in (operator.add, operator.iadd, operator.concat, operator.iconcat):
        return _Add(function)
    if function in (operator.or_, operator.ior):
        return _Or(function)
    return _UserReducer(function)
