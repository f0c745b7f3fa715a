"""`to_json` gives one line of JSON for any part."""

import dataclasses
import datetime
import enum
import json
import uuid
from collections import Counter, deque
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import msgspec
import pydantic
import pytest
from hypothesis import given, strategies as st

from stepstream import CustomPart, MessageChunk, to_json
from tests.engine.streams.graphs import ALL_MODES, chain, collect, collect_failing, raises


class Opaque:
    def __repr__(self):
        raise AssertionError("A repr may hold secrets, so to_json must not use it")


class Colour(enum.Enum):
    RED = "red"
    ODD = Opaque


class Point(NamedTuple):
    x: int
    y: Any


@dataclasses.dataclass
class Box:
    item: Any


@dataclasses.dataclass(slots=True)
class Unfinished:
    done: int = 1
    missing: int = dataclasses.field(init=False)


class Login(pydantic.BaseModel):
    user: str
    password: pydantic.SecretStr
    hint: str = pydantic.Field("", exclude=True)


class Renamed(msgspec.Struct, rename="camel"):
    first_name: Any


class Text(str):
    pass


def parsed(part):
    line = to_json(part)
    assert b"\n" not in line
    return json.loads(line.decode(), parse_constant=pytest.fail)


def shown(value):
    return parsed(CustomPart(value))["data"]


async def test_a_part_becomes_an_object_with_its_type_and_every_field():
    async def add(state):
        return {"log": ["é\n"]}

    [part] = await collect(chain(add=add).compile().stream({}))
    assert parsed(part) == {
        "type": "updates",
        "data": {"add": {"log": ["é\n"]}},
        "namespace": [],
        "node": "add",
        "task": "1:add",
        "attempt": 1,
        "step": 1,
        "seq": 0,
    }


async def test_every_kind_of_part_has_json(store):
    async def ask(state, rt):
        await rt.emit(Opaque())
        await rt.emit(MessageChunk("m", "half a pair: \ud83d"))
        await rt.interrupt("ok", {1, 2}, answer=bool)

    parts = await collect(chain(ask=ask).compile(store=store).stream({}, modes=ALL_MODES))
    failed, _ = await collect_failing(chain(a=raises(OSError("\udcff"))).compile().stream({}))
    by_type = {line["type"]: line for line in map(parsed, parts + failed)}
    assert by_type.keys() == {*ALL_MODES, "interrupt", "error"} - {"updates"}
    assert by_type["values"]["data"] == {"n": 0, "log": []}
    assert by_type["messages"]["data"]["text"] == "half a pair: \\ud83d"
    assert by_type["interrupt"]["next"] == ["ask"]
    assert by_type["error"]["data"] == {"kind": "OSError", "message": "\\udcff", "node": "a"}


AWKWARD = {
    "object": (Opaque(), "Opaque"),
    "class": (Box, "type"),
    "function": (len, "builtin_function_or_method"),
    "exception": (KeyError("secret"), "KeyError"),
    "complex": (1 + 2j, "1+2j"),
    "not a number": ([float("nan"), float("-inf")], [None, None]),
    "big int": (2**200, 2**200),
    "int too long to print": ([10**5000], ["int"]),
    "bytes": (b"\xff\x00", "/wA="),
    "set": ({3}, [3]),
    "deque": (deque([1, Opaque()]), [1, "Opaque"]),
    "counter": (Counter("aa"), {"a": 2}),
    "decimal": (Decimal("1.10"), "1.10"),
    "uuid": (uuid.UUID(int=0), "00000000-0000-0000-0000-000000000000"),
    "date": (datetime.date(2020, 2, 29), "2020-02-29"),
    "path": (PurePosixPath("a/b"), "a/b"),
    "enum": ([Colour.RED, Colour.ODD], ["red", "type"]),
    "subclass of str": (Text("a"), "a"),
    "named tuple": (Point(1, Opaque()), [1, "Opaque"]),
    "dataclass": (Box(Opaque()), {"item": "Opaque"}),
    "dataclass with a field unset": (Unfinished(), {"done": 1}),
    "renamed struct": (Renamed("Ada"), {"firstName": "Ada"}),
    "pydantic": (Login(user="u", password="p", hint="h"), {"user": "u", "password": "*" * 10}),
    "number keys": ({1: "a", 2.5: "b"}, {"1": "a", "2.5": "b"}),
    "odd keys": ({(1, 2): 1, None: 2, Opaque(): 3}, {"[1,2]": 1, "null": 2, "Opaque": 3}),
    "lone surrogate": ({"\udc80": "\ud800"}, {"\\udc80": "\\ud800"}),
    "unset": ([msgspec.UNSET], ["UnsetType"]),
}


@pytest.mark.parametrize(("value", "expected"), AWKWARD.values(), ids=AWKWARD)
def test_an_awkward_value_has_json(value, expected):
    assert shown(value) == expected


@pytest.mark.parametrize(("value", "expected"), AWKWARD.values(), ids=AWKWARD)
def test_a_value_looks_the_same_beside_one_that_json_cannot_hold(value, expected):
    assert shown([value, "\ud800"]) == [expected, "\\ud800"]


def test_an_iterator_is_not_consumed():
    items = iter([1, 2])
    assert shown(items) == "list_iterator"
    assert list(items) == [1, 2]


async def test_a_value_that_holds_itself_is_cut_where_it_repeats():
    shared = [1]
    knot = {"a": shared, "b": shared}
    knot["self"] = knot

    async def emit(state, rt):
        await rt.emit(knot)

    [part] = await collect(chain(emit=emit).compile().stream({}, modes="custom"))
    assert parsed(part)["data"] == {"a": [1], "b": [1], "self": "dict"}


def test_a_value_nested_too_deep_is_cut():
    deep = []
    for _ in range(300_000):  # from Python 3.14, only the size of the stack limits code in C
        deep = [deep]
    value = shown(deep)
    while isinstance(value, list):
        [value] = value
    assert value == "list"


_keys = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.decimals()
_keys = _keys.filter(lambda key: not (isinstance(key, Decimal) and key.is_snan()))
_keys |= st.text(st.characters(codec=None)) | st.datetimes() | st.complex_numbers()


@given(
    st.recursive(
        _keys,
        lambda inner: (
            st.lists(inner) | st.dictionaries(_keys | st.tuples(_keys), inner) | inner.map(Box)
        ),
        max_leaves=6,
    )
)
def test_any_value_leaves_the_rest_of_its_part_readable(value):
    line = parsed(CustomPart(value, ("child",), seq=7))
    assert (line["type"], line["namespace"], line["seq"]) == ("custom", ["child"], 7)
