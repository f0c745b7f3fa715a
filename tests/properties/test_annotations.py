"""For any annotation built from the supported types, a valid value goes everywhere and back.

It passes the check, and comes back exactly from the store. Its JSON fits its schema, and converts
to an equal value. If its type masks it, the JSON instead leaves the thread's value as it was.
"""

import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import itertools
import json
import re
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePosixPath
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from zoneinfo import ZoneInfo

import jsonschema
import msgspec
import pydantic
import pytest
from hypothesis import given, settings, strategies as st
from pydantic.alias_generators import to_camel
from typing_extensions import TypeAliasType, TypedDict as PydanticsTypedDict

from stepstream import Json, open_store, to_json
from stepstream.extend import Annotation
from tests.channels.types.kit import idle

T = TypeVar("T")
_numbers = itertools.count()


class Typed(NamedTuple):
    """An annotation, and the values that are valid for it."""

    hint: Any
    values: st.SearchStrategy
    is_masked: bool = False

    def __repr__(self):
        return str(Annotation(self.hint))


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1


class Slug(str):
    pass


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Page(pydantic.BaseModel, Generic[T], arbitrary_types_allowed=True):
    item: T


texts = st.text(max_size=3)
zones = st.sampled_from([dt.UTC, dt.timezone(dt.timedelta(hours=-3)), ZoneInfo("Europe/Oslo")])
moments = st.datetimes(dt.datetime(1980, 1, 1), dt.datetime(2100, 1, 1))
aware_moments = st.builds(lambda at, zone: at.replace(hour=12, tzinfo=zone), moments, zones)

KEYS = [
    Typed(str, texts),
    Typed(int, st.integers()),
    Typed(bool, st.booleans()),
    Typed(dt.date, st.dates()),
    Typed(uuid.UUID, st.uuids()),
    Typed(Colour, st.sampled_from(Colour)),
    Typed(ipaddress.IPv4Address, st.ip_addresses(v=4)),
]
LEAVES = [
    *KEYS,
    Typed(float, st.floats(allow_nan=False, allow_infinity=False)),
    Typed(bytes, st.binary(max_size=4)),
    Typed(Decimal, st.decimals(allow_nan=False, allow_infinity=False)),
    Typed(Fraction, st.fractions()),
    Typed(complex, st.builds(complex, st.integers(-9, 9), st.integers(-9, 9))),
    Typed(dt.datetime, moments | aware_moments),
    Typed(dt.time, st.times()),
    Typed(dt.timedelta, st.timedeltas(-dt.timedelta(days=999), dt.timedelta(days=999))),
    Typed(PurePosixPath, st.sampled_from(["a/b", "/"]).map(PurePosixPath)),
    Typed(Level, st.just(Level.LOW)),
    Typed(Literal["a", 1], st.sampled_from(["a", 1])),
    Typed(Slug, texts.map(Slug)),
    Typed(NewType("UserId", int), st.integers()),
    Typed(re.Pattern, st.sampled_from(["a+", "(?i)b"]).map(re.compile)),
    Typed(ZoneInfo, st.just(ZoneInfo("Asia/Tokyo"))),
    Typed(ipaddress.IPv6Network, st.just(ipaddress.IPv6Network("2001:db8::/32"))),
    Typed(Annotated[int, msgspec.Meta(ge=0)], st.integers(0)),
    Typed(pydantic.PositiveInt, st.integers(1)),
    Typed(pydantic.AwareDatetime, aware_moments),
    Typed(pydantic.PastDate, st.dates(max_value=dt.date(2000, 1, 1))),
    Typed(pydantic.IPvAnyAddress, st.ip_addresses()),
    Typed(pydantic.EmailStr, st.just("ada@example.com")),
    Typed(pydantic.HttpUrl, st.just(pydantic.HttpUrl("https://example.com/a?b=1"))),
    Typed(pydantic.SecretStr, st.text(min_size=1, max_size=3).map(pydantic.SecretStr), True),
]


def _named(kind):
    return f"{kind}{next(_numbers)}"


def _model(cls, inner, make=None):
    make = make or cls
    return Typed(cls, inner.values.map(lambda value: make(the_item=value)), inner.is_masked)


def _pydantic_model(inner):
    config = {"arbitrary_types_allowed": True, "alias_generator": to_camel}
    cls = pydantic.create_model(_named("Model"), __config__=config, the_item=(inner.hint, ...))
    return _model(cls, inner, cls.model_construct)


def _around(hint, values, *inner):
    return Typed(hint, values, any(each.is_masked for each in inner))


def _lists(inner):
    return st.lists(inner.values, max_size=2)


WRAPPERS = [
    lambda t: _around(list[t.hint], _lists(t), t),
    lambda t: _around(tuple[t.hint, ...], _lists(t).map(tuple), t),
    lambda t: _around(collections.deque[t.hint], _lists(t).map(collections.deque), t),
    lambda t: _around(collections.abc.Sequence[t.hint], _lists(t), t),
    lambda t: _around(Annotated[t.hint, "a note"] | None, t.values | st.none(), t),
    lambda t: _around(TypeAliasType(_named("Alias"), t.hint), t.values, t),
    lambda t: _around(Box[t.hint], t.values.map(Box), t),
    lambda t: _around(Page[t.hint], t.values.map(lambda v: Page(item=v)), t),
    lambda t: _model(dataclasses.make_dataclass(_named("Data"), [("the_item", t.hint)]), t),
    lambda t: _model(
        msgspec.defstruct(_named("Struct"), [("the_item", t.hint)], rename="camel"), t
    ),
    lambda t: _model(NamedTuple(_named("Tuple"), [("the_item", t.hint)]), t),
    lambda t: _model(PydanticsTypedDict(_named("Dict"), {"the_item": t.hint}), t),
    _pydantic_model,
]


def _mapping(key, item):
    values = st.dictionaries(key.values, item.values, max_size=2)
    return _around(dict[key.hint, item.hint], values, item)


def _pair(left, right):
    return _around(tuple[left.hint, right.hint], st.tuples(left.values, right.values), left, right)


def _set(key):
    return Typed(frozenset[key.hint], st.frozensets(key.values, max_size=2))


def _wider(inner):
    keys = st.sampled_from(KEYS)
    wrapped = st.builds(lambda wrap, typed: wrap(typed), st.sampled_from(WRAPPERS), inner)
    return wrapped | st.builds(_mapping, keys, inner) | st.builds(_pair, inner, inner) | wrapped


annotations = st.recursive(st.sampled_from([*LEAVES, *map(_set, KEYS)]), _wider, max_leaves=4)


def _spelt(value, is_exact=True):
    """Something that is equal only for equal values of the same types, all the way down.

    JSON is not exact in two ways. It has a time's offset and not its zone, and it does not say
    whether a generic model was made with its arguments.
    """
    kind = Page if isinstance(value, Page) and not is_exact else type(value)
    if isinstance(value, dict):
        return kind, _spelt(list(value.items()), is_exact)
    if isinstance(value, frozenset):
        return kind, sorted(map(repr, value))
    if isinstance(value, list | tuple | collections.deque):
        return kind, [_spelt(item, is_exact) for item in value]
    for name in ("item", "the_item"):
        if hasattr(value, name):
            return kind, _spelt(getattr(value, name), is_exact)
    if isinstance(value, dt.datetime | dt.time) and not is_exact:
        return kind, value.isoformat()
    return kind, value, repr(value)


async def _goes_everywhere_and_back(typed, value):
    async with open_store(":memory:") as store:
        app = idle(TypedDict("State", {"value": typed.hint})).compile(store=store)
        await app.invoke({"value": value}, thread="t")
        store.uncache("t")
        assert _spelt((await app.get_state("t")).state["value"]) == _spelt(value)

        data = json.loads(to_json({"value": value}))
        jsonschema.Draft202012Validator(Annotation(typed.hint).json_schema()).validate(
            data["value"]
        )
        echoed = await app.invoke(Json(data), thread="t")
        assert _spelt(echoed.state["value"]) == _spelt(value)
        if not typed.is_masked:
            fresh = (await app.invoke(Json(data), thread="new")).state["value"]
            assert _spelt(fresh, is_exact=False) == _spelt(value, is_exact=False)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@settings(max_examples=100)
@given(case=annotations.flatmap(lambda typed: st.tuples(st.just(typed), typed.values)))
async def test_a_valid_value_goes_everywhere_and_back(case, anyio_backend):
    await _goes_everywhere_and_back(*case)
