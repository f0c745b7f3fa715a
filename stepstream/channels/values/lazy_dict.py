"""What a task gets for a large dict of mutable models: each is copied when it is first read.

As with a lazy list, code in C can reach the originals, so they must be guarded.
"""

from collections.abc import Iterator
from typing import Any

from stepstream.channels.values.frozen import FrozenDict, refusing_as_a_dict
from stepstream.channels.values.lazy_lists import CopyAll, LazyType

_BULK_SAVING = 8
"""About how many values can be copied together in the time that one takes alone."""


@refusing_as_a_dict
class LazyDict(dict[Any, Any], metaclass=LazyType):
    """It passes for a frozen dict, and any copy of it is a plain one."""

    __slots__ = ("_copy_all", "made", "source")
    source: FrozenDict
    made: dict[Any, Any]
    """The copies so far, by their keys."""
    _copy_all: CopyAll

    @classmethod
    def of(cls, source: FrozenDict, copy_all: CopyAll) -> "LazyDict":
        """A dict with the entries of `source`, whose values go through `copy_all` when read."""
        lazy = dict.__new__(cls)
        dict.update(lazy, source.shadow)
        lazy.source, lazy.made, lazy._copy_all = source, {}, copy_all
        return lazy

    def peek(self) -> dict[Any, Any]:
        """Its entries as a plain dict. The values that nobody has read are the originals."""
        return dict(dict.items(self))

    def is_rearranged(self) -> bool:
        """Whether code in C has added a key, as `eval` does to its globals, or removed one."""
        return len(self) != len(self.source)

    def _load(self, keys: list[Any]) -> None:
        copies = self._copy_all(list(map(self.source.shadow.__getitem__, keys)))
        for key, copy in zip(keys, copies, strict=True):
            dict.__setitem__(self, key, self.made.setdefault(key, copy))

    def _load_all(self) -> None:
        if len(self.made) < len(self.source):
            self._load([key for key in self.source if key not in self.made])

    def __getitem__(self, key: Any) -> Any:
        if key not in self.made and key in self.source:
            if len(self.made) * _BULK_SAVING < len(self):
                self._load([key])
            else:
                self._load_all()
        return dict.__getitem__(self, key)

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def __iter__(self) -> Iterator[Any]:
        """While a dict has this method, `{**it}` and `update` read it through `__getitem__`."""
        return dict.__iter__(self)

    def values(self) -> Any:
        self._load_all()
        return dict.values(self)

    def items(self) -> Any:
        self._load_all()
        return dict.items(self)

    def copy(self) -> dict[Any, Any]:
        return dict(self.items())
