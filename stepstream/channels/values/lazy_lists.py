"""Lists that copy an item only when it is first read, so that a long list costs what is used of it.

Such a list starts out holding the engine's own items. Every method that could hand one out first
puts a copy in its place. Code in C, such as pydantic's validation, reads a list without calling its
methods and does get the originals. So only a list whose items are *guarded* may be lazy: they
refuse a change as a frozen container does. Or else its holder must be known only to index it.
"""

from collections.abc import Callable, Iterator
from itertools import chain, filterfalse, islice
from operator import is_
from typing import Any, SupportsIndex, TypeVar
from weakref import ref

from stepstream.channels.values.frozen import (
    LIST_CHANGERS,
    UNGUARDED,
    FrozenList,
    StandsIn,
    for_each,
    refusing_as_a_list,
)
from stepstream.channels.values.shadows import are_equal

CopyAll = Callable[[list[Any]], list[Any]]
"""Makes the copies that stand in for some items, all at once."""

L = TypeVar("L", bound="LazyList")

_LONGEST_HEAP_ENTRY = 8


def can_be_lazy(frozen: FrozenList) -> bool:
    """Whether the list's items are guarded, and it cannot be a heap, which C code takes apart."""
    if frozen.traits & UNGUARDED:
        return False
    first = frozen[0]
    if type(first) is FrozenList:
        return len(first) > _LONGEST_HEAP_ENTRY
    try:
        first < first  # noqa: B015
    except Exception:
        return True
    return False


class LazyType(StandsIn):
    """Lets PyYAML, which looks a class up by the head of its `__mro__`, take it for a plain one.

    The class must not equal the plain one as a frozen container's does, because `copy.copy` would
    then use `list.copy`, which gives the originals.
    """

    @property  # type: ignore[misc]
    def __mro__(cls) -> tuple[type, ...]:
        return tuple(cls.mro()[-2:])


class _ItemCopies:
    """The copies that have been made of a frozen list's items, by their positions.

    A list that was made from another by `+` shares these with it. A new copy is put in all such
    lists at once, since `==`, `repr` and other code in C see only what a list holds.
    """

    __slots__ = ("_copy_all", "holders", "made", "source")

    def __init__(self, source: FrozenList, copy_all: CopyAll) -> None:
        self.source, self._copy_all = source, copy_all
        self.made: dict[int, Any] = {}
        self.holders: dict[int, ref[LazyList]] = {}
        """The lists that share these copies, by their ids."""

    def at(self, place: int) -> Any:
        """The copy of one item."""
        if place not in self.made:
            self.made.setdefault(place, *self._copy_all([self.source.shadow[place]]))
            self._share(place, place + 1)
        return self.made[place]

    def make(self, start: int, stop: int) -> None:
        """Copy those items between two positions that have no copy yet."""
        missing = list(filterfalse(self.made.__contains__, range(start, stop)))
        if missing:
            copies = self._copy_all(list(map(self.source.shadow.__getitem__, missing)))
            for_each(self.made.setdefault, missing, copies)  # another thread may have been quicker
            self._share(start, stop)

    def put_in(self, lazy: "LazyList", start: int, stop: int) -> None:
        """Replace the originals between two positions of `lazy` by their copies, which exist."""
        span, copies = slice(start, stop), map(self.made.__getitem__, range(start, stop))
        items, originals = list.__getitem__(lazy, span), self.source.shadow[span]
        if len(items) != len(originals) or not all(map(is_, items, originals)):
            slots = zip(items, originals, copies, strict=False)
            list.__setitem__(lazy, span, [new if held is old else held for held, old, new in slots])
        else:
            list.__setitem__(lazy, span, copies)

    def _share(self, start: int, stop: int) -> None:
        if len(self.holders) == 1:
            return  # that is the list which asked, and it takes its copies itself
        for holder in list(self.holders.values()):
            lazy = holder()
            if lazy is not None:
                self.put_in(lazy, start, stop)


class LazyList(list[Any], metaclass=LazyType):
    """The reading half of both kinds. It passes for a list, and any copy of it is a plain one."""

    __slots__ = ("__weakref__", "_copies", "_is_loaded")
    _copies: _ItemCopies
    _is_loaded: bool

    def __new__(cls, *args: Any) -> Any:
        return list(*args)  # for code that rebuilds a container as `type(value)(items)`

    @classmethod
    def of(cls: type[L], source: FrozenList, copy_all: CopyAll) -> L:
        """A list with the items of `source`, each of which goes through `copy_all` when read."""
        return cls._sharing(source.shadow, _ItemCopies(source, copy_all))

    @classmethod
    def _sharing(cls: type[L], items: list[Any], copies: _ItemCopies) -> L:
        lazy = list.__new__(cls)
        list.extend(lazy, items)
        lazy._copies, lazy._is_loaded = copies, False
        copies.holders[id(lazy)] = ref(lazy)
        return lazy

    # For the engine, which reads what the list holds and has no copy made.

    @property
    def source(self) -> FrozenList:
        """The frozen list that it was made from."""
        return self._copies.source

    @property
    def made(self) -> dict[int, Any]:
        """The copies so far, by their positions."""
        return self._copies.made

    def peek(self) -> list[Any]:
        """Its items as a plain list. Those that nobody has read are the originals."""
        return list.copy(self)

    def is_rearranged(self) -> bool:
        """Whether it holds anything but its source's items, or their copies, in their order."""
        items, originals = list.copy(self), self.source.shadow
        if len(items) != len(originals):
            return True
        for place, copy in list(self._copies.made.items()):
            if items[place] is copy:
                items[place] = originals[place]
        return not are_equal(items, originals)

    # Reading.

    def _load(self, start: int, stop: int) -> None:
        """Put copies in place of the originals between two positions."""
        stop = min(stop, len(self.source), len(self))
        if not self._is_loaded and start < stop:
            self._copies.make(start, stop)
            self._copies.put_in(self, start, stop)

    def _load_all(self) -> None:
        self._load(0, len(self))
        self._is_loaded = True

    def __getitem__(self, index: Any) -> Any:
        found = list.__getitem__(self, index)
        if self._is_loaded:
            return found
        places = range(len(self))[index]
        if isinstance(places, range):
            if places:
                self._load(min(places[0], places[-1]), max(places[0], places[-1]) + 1)
            return list.__getitem__(self, index)
        originals = self._copies.source.shadow
        if places < len(originals) and found is originals[places]:
            found = self._copies.at(places)
            list.__setitem__(self, places, found)
        return found

    def __iter__(self) -> Iterator[Any]:
        items = list.__iter__(self)
        return items if self._is_loaded else chain.from_iterable(self._batches(items, False))

    def __reversed__(self) -> Iterator[Any]:
        items = list.__reversed__(self)
        return items if self._is_loaded else chain.from_iterable(self._batches(items, True))

    def _batches(self, items: Iterator[Any], is_reversed: bool) -> Iterator[Iterator[Any]]:
        """Load ahead of `items` in growing batches, since a search often ends at the first few."""
        total, done, size = len(self), 0, 2
        while done < total:
            start = max(total - done - size, 0) if is_reversed else done
            self._load(start, start + size)
            yield islice(items, size)
            done, size = done + size, 32 * size
        self._is_loaded = True
        yield items

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, list):
            return NotImplemented
        if self._is_loaded:
            return [*self, *other]
        joined = PlainLazyList._sharing(self.peek(), self._copies)
        list.extend(joined, other)
        return joined

    def __radd__(self, other: Any) -> Any:
        self._load_all()
        return NotImplemented  # so that `other += self` still extends `other` in place

    def __mul__(self, times: SupportsIndex) -> list[Any]:
        return self.copy() * times

    __rmul__ = __mul__

    def copy(self) -> list[Any]:
        self._load_all()
        return list.copy(self)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        return list, (self.copy(),)


@refusing_as_a_list
class FrozenLazyList(LazyList):
    """What a task gets for a long list of mutable models. Only its items can be changed."""

    __slots__ = ()


class PlainLazyList(LazyList):
    """One that its holder may change, as in a run's result. A change first copies every item."""

    __slots__ = ()


PlainLazyList.__name__ = "list"  # as error messages are to call it


def _once_loaded(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: LazyList, /, *args: Any, **kwargs: Any) -> Any:
        self._load_all()
        return method(self, *args, **kwargs)

    return call


for _name in set(LIST_CHANGERS.split()) - {"append", "extend", "__iadd__"}:  # these move no item
    setattr(PlainLazyList, _name, _once_loaded(getattr(list, _name)))
