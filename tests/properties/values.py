"""Random values of every kind that a store promises to hold."""

import datetime as dt
import enum
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import pydantic
from hypothesis import strategies as st

from stepstream import Codec


class FrozenStruct(msgspec.Struct, frozen=True):
    a: Any
    b: Any = None


class MutableStruct(msgspec.Struct):
    a: Any
    b: Any = None


@dataclass(frozen=True)
class FrozenData:
    a: Any
    b: Any = None


@dataclass
class MutableData:
    a: Any
    b: Any = None


class FrozenModel(pydantic.BaseModel, frozen=True):
    a: Any
    b: Any = None


class MutableModel(pydantic.BaseModel, extra="allow"):
    a: Any
    b: Any = None


class Pair(NamedTuple):
    a: Any
    b: Any = None


class Level(enum.IntEnum):
    LOW = 0
    HIGH = 1


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Vector:
    """A class that only a `Codec` can store."""

    def __init__(self, numbers):
        self.numbers = numbers

    def __repr__(self):
        return f"Vector({self.numbers})"


MUTABLE_MODELS = (MutableStruct, MutableData, MutableModel)
MODELS = (FrozenStruct, FrozenData, FrozenModel, Pair, *MUTABLE_MODELS)
TYPES = [*MODELS, Level, Access, Codec(Vector, lambda vector: vector.numbers, Vector)]

# Few enough to meet each other often: values that are equal but not alike, texts that begin with
# one another, and texts that the stored format has a use for.
lookalikes = st.sampled_from(
    [
        *(1, True, 1.0, 0, False, 0.0, -0.0, None, 2, 2**64, Level.HIGH, Decimal("1.0")),
        *("", "a", "$", "v", "tuple", "a longer text", "a longer text, and more", "\ud800 alone"),
        *(b"", b"a longer text", (), (1,), (True,), frozenset({1}), frozenset({True})),
    ]
)

zones = st.sampled_from(
    [None, dt.UTC, ZoneInfo("Europe/Oslo"), dt.timezone(dt.timedelta(minutes=-90), "ship")]
)
any_text = st.text(st.characters(exclude_categories=()))
hashable_leaves = st.one_of(
    lookalikes,
    st.integers(),
    st.integers(-2, 2).flatmap(lambda n: st.sampled_from([2**64 + n, -(2**63) + n, 7**200])),
    st.floats(),
    st.complex_numbers(),
    any_text,
    st.binary(),
    st.decimals().filter(lambda number: not number.is_snan()),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times(timezones=zones),
    st.datetimes(dt.datetime(2, 1, 1), dt.datetime(9998, 1, 1), timezones=zones),
    st.timedeltas(),
    st.builds(range, st.integers(0, 3), st.integers(0, 9)),
    st.builds(
        lambda cls, text: cls(text),
        st.sampled_from([Path, PurePosixPath, PureWindowsPath]),
        st.sampled_from(["", "/", "a/b.txt", "C:\\a", "../é", "\udcff"]),
    ),
    st.sampled_from([*Level, Access(0), Access.READ | Access.WRITE]),
)
vectors = st.builds(Vector, st.lists(st.integers(0, 3), max_size=3))


def _containers(keys, items):
    lists, dicts = st.lists(items, max_size=4), st.dictionaries(keys, items, max_size=4)
    return st.one_of(
        lists,
        st.dictionaries(st.sampled_from(["a", "b", "c", "id", "v"]), items, max_size=4),
        dicts,
        lists.map(tuple),
        st.sets(keys, max_size=4),
        st.builds(lambda cls, a, b: cls(a=a, b=b), st.sampled_from(MODELS), items, items),
        st.builds(lambda cls, a: cls(a=a), st.sampled_from(MODELS), items),
        st.one_of(
            st.builds(deque, lists, st.sampled_from([None, 3])),
            dicts.map(OrderedDict),
            dicts.map(lambda entries: defaultdict(list, entries)),
            st.lists(keys, max_size=4).map(Counter),
            st.binary(max_size=4).map(bytearray),
            items.map(lambda item: MutableModel(a=1, more=item)),
        ).map(lambda rare: rare),  # or `one_of` would make each as likely as a list
    )


_hashables = st.recursive(
    hashable_leaves,
    lambda inner: st.one_of(
        st.tuples(inner, inner), st.frozensets(inner, max_size=3), st.builds(FrozenStruct, inner)
    ),
    max_leaves=3,
)
storable = st.recursive(
    _hashables | vectors, lambda items: _containers(_hashables, items), max_leaves=10
)

_long_sets = st.sampled_from(
    [set(range(12)), set("abcdefghijkl"), frozenset(range(2**64, 2**64 + 9))]
)
_leaves = st.one_of(lookalikes, lookalikes, _long_sets, vectors)
_shallow = _leaves | _containers(lookalikes, _leaves)
confusable = _shallow | _containers(lookalikes, _shallow)
"""Small values that a careless comparison would take for one another."""
