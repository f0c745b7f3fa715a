"""What pydantic or a type checker accepts fits, and an error says just what does not."""

import dataclasses
import datetime as dt
import enum
import subprocess
import sys
from ipaddress import IPv4Address, IPv6Network
from typing import Annotated, Generic, Literal, TypedDict, TypeVar

import msgspec
import numpy as np
import numpy.typing as npt
import pydantic
import pytest
from pydantic import BaseModel
from pydantic_core import core_schema

from stepstream import START, Json, StateGraph, UpdateError
from tests.channels.types.kit import converted, holding, idle, written

T = TypeVar("T")


class Row(BaseModel):
    n: int


class Page(BaseModel, Generic[T]):
    item: T


@dataclasses.dataclass
class Box(Generic[T]):
    item: T


class Crate(msgspec.Struct, Generic[T]):
    item: T


class Bag(TypedDict, Generic[T]):
    item: T


class Index(dict[str, T]):
    pass


class Slug(str):
    pass


class Phone(str):
    """Like the phone numbers of pydantic-extra-types, it validates to a plain `str`."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source, handler):
        return core_schema.str_schema(pattern=r"^\+")


class Stage(enum.Enum):
    OPEN = "open"
    SHUT = "shut"


@pytest.mark.parametrize(
    ("hint", "right", "wrong"),
    [
        (pydantic.AwareDatetime, dt.datetime(2020, 1, 1, tzinfo=dt.UTC), "2020"),
        (pydantic.PastDate, dt.date(2000, 1, 1), 2000),
        (pydantic.EmailStr, "ada@example.com", 1),
        (pydantic.IPvAnyAddress, IPv4Address("192.0.2.1"), 1.5),
        (list[pydantic.IPvAnyNetwork], [IPv6Network("2001:db8::/32")], [None]),
        (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com"), 1),
        (pydantic.SecretStr, pydantic.SecretStr("s"), 1),
        (pydantic.ImportString, len, None),
        (Phone, "+1", "1"),
        (str, Slug("a"), b"a"),
        (Slug, Slug("a"), "a"),
        (Page[Row], Page(item=Row(n=1)), Page(item={"n": 1})),
        (Page[Row], Page[Row](item=Row(n=1)), Page[int](item=1)),
        (Page, Page[Row](item=Row(n=1)), Row(n=1)),
        (Box[int], Box(1), Box("1")),
        (Crate[list[int]], Crate([1]), Crate(["1"])),
        (Bag[int], {"item": 1}, {"item": "1"}),
        (Box, Box("any"), Crate(1)),
        (Index[int], Index(a=1), Index(a="1")),
        (tuple[int, *tuple[str, ...]], (1, "a", "b"), [1]),
        (npt.NDArray[np.float32], np.zeros(1, np.float32), [0.0]),
    ],
)
def test_a_value_fits_as_its_library_or_a_type_checker_has_it(hint, right, wrong):
    assert written(hint, right) == right
    if wrong is not None:
        with pytest.raises(UpdateError, match=r"value.* must be"):
            written(hint, wrong)


async def test_a_generic_model_without_brackets_is_stored(store):
    app = holding(Page[Row]).compile(store=store)
    await app.invoke({"value": Page(item=Row(n=1))}, thread="t")
    store.uncache("t")
    assert (await app.get_state("t")).state["value"].item == Row(n=1)


@pytest.mark.parametrize("cls", [Box, Crate, Page, Bag])
def test_json_for_a_generic_class_is_converted_by_its_arguments(cls):
    assert converted(cls[list[Row]], {"item": [{"n": 1}]}) == cls(item=[Row(n=1)])


def test_a_field_holds_the_value_of_a_member_under_use_enum_values():
    class State(BaseModel, use_enum_values=True):
        stage: Stage
        past: list[Stage | None] = []

    app = idle(State).compile().sync
    state = State(stage=Stage.OPEN, past=[Stage.SHUT, None])
    assert app.invoke(state).state == state
    assert app.invoke(Json({"stage": "open", "past": ["shut", None]})).state == state
    with pytest.raises(UpdateError, match="not 'ajar'"):
        app.invoke(Json({"stage": "ajar"}))
    with pytest.raises(UpdateError, match=r"past\[0\] must be"):
        app.invoke({"stage": "open", "past": ["ajar"]})


@pytest.mark.parametrize(
    ("hint", "right", "wrong", "where"),
    [
        (float, np.float64(1), True, ""),
        (Literal[1, 2], 1, True, ""),
        (tuple[int, str], (1, "a"), (1, 2), r"\[1\]"),
        (tuple[int, str], (1, "a"), (1,), ""),
        (Row | Box[int] | None, Box(1), Box("1"), r"\.item"),
        (dict[str, list[int]], {"a": [1]}, {"a": [None]}, r"\['a'\]\[0\]"),
        (dict[dt.date, int], {dt.date.min: 1}, {"a": 1}, "'s key 'a'"),
    ],
)
@pytest.mark.parametrize("kind", [list, dict])
@pytest.mark.parametrize("old", [0, 20])
def test_one_wrong_item_among_many_is_pointed_at(hint, right, wrong, where, kind, old):
    def many(items):
        return items if kind is list else dict(enumerate(items))

    state = TypedDict("State", {"value": list[hint] if kind is list else dict[int, hint]})  # noqa: UP013

    def extend(items):
        def node(state):
            held = state["value"] if kind is list else list(state["value"].values())
            return {"value": many([*held, *items])}

        graph = StateGraph(state).add_node(node).add_edge(START, "node")
        return graph.compile().sync.invoke({"value": many([right] * old)}).state["value"]

    assert len(extend([right] * 30)) == old + 30
    with pytest.raises(UpdateError, match=rf"value\[{old + 30}\]{where} must be"):
        extend([*[right] * 30, wrong, right])


def test_two_classes_of_one_name_are_told_apart():
    with pytest.raises(UpdateError, match=r"value\[0\] must be bool \| None, not numpy\.bool"):
        written(list[bool | None], [np.True_])
    old, new = (dataclasses.make_dataclass("Item", ["n"]) for _ in range(2))
    with pytest.raises(UpdateError, match=r"must be Item, not another class named Item. .* twice"):
        written(Annotated[old, "a note"], new(1))
    other = dataclasses.make_dataclass("Row", ["n"])
    other.__module__ = "shop"
    with pytest.raises(UpdateError, match=r"must be tests\..*\.Row, not \w+\.Row"):
        written(Row, other(1))


def test_a_program_without_pydantic_does_not_import_it():
    program = """
import dataclasses, ipaddress, sys
from stepstream import START, Json, StateGraph, open_store, to_json
from stepstream.engine import describe

@dataclasses.dataclass
class State:
    hosts: list[ipaddress.IPv4Address]

graph = StateGraph(State).add_node("a", lambda _: None).add_edge(START, "a")
app = graph.compile(store=open_store(":memory:"))
for _ in range(2):
    print(to_json(app.sync.invoke(Json({"hosts": ["192.0.2.1"]}), thread="t").state).decode())
print(describe(app).input_schema()["properties"], "pydantic" in sys.modules)
"""
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert lines[:2] == ['{"hosts":["192.0.2.1"]}'] * 2
    assert lines[2].endswith("'format': 'ipv4'}}} False")
