"""A stored value comes back exactly, or its write is refused."""

import datetime as dt
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field, make_dataclass
from decimal import Decimal
from enum import Enum, Flag, IntEnum, StrEnum
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from msgspec import Struct

from stepstream import (
    START,
    Codec,
    GraphError,
    ResumeError,
    Send,
    StateGraph,
    UpdateError,
    open_store,
)
from tests.engine.durable.graphs import State, as_node, line, logs, writes

T = TypeVar("T")
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture
def store():
    return open_store(":memory:")  # `get_state` always reads the log


class Point(Struct, frozen=True, rename="upper", kw_only=True):
    x: Any
    y: Any = 0


class Doubled(Struct):
    x: int

    def __post_init__(self):
        self.x *= 2


@dataclass(slots=True)
class Note:
    text: Any
    length: int = field(init=False, default=0)


class Box(pydantic.BaseModel, Generic[T], extra="allow"):
    item: T
    when: dt.datetime | None = None


class Pair(NamedTuple):
    left: Any
    right: Any


class Size(IntEnum):
    SMALL = 1


class Word(StrEnum):
    YES = "yes"


class Shape(Enum):
    SQUARE = (1, 1)


class Right(Flag):
    READ = 1
    WRITE = 2


class Money:
    def __init__(self, cents):
        self.cents = cents

    def __repr__(self):
        return f"Money({self.cents!r})"


MONEY = Codec(Money, lambda money: money.cents, Money)
TYPES = [Point, Doubled, Note, Box, Box[int], Pair, Size, Word, Shape, Right, MONEY]


def nested(wrap, depth):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


EXACT = {
    "json": [None, True, 1, 1.0, "é\0😀", [], {}, {"a": [{"b": None}]}],
    "floats": [-0.0, float("inf"), float("nan"), 5e-324, 1 - 2j],
    "big ints": [2**63, 2**64, -(2**63) - 1, 10**400],
    "lone surrogates": ["\ud800", {"\udfff": 1}],
    "bytes": [b"", b"\xff", bytearray(b"a")],
    "tuples": [(), (1, [2, (3,)]), range(1, 9, 2)],
    "sets": [set(), {1}, {True}, frozenset({(1, "a")})],
    "keys": [{1: "a", "1": "b", None: 0, (1, 2): 0, b"k": 0, 2.5: 0}, {"b": 1, "a": 2}],
    "a dict that looks like a tag": [{"$": "tuple", "v": [1]}, {"$": None}],
    "collections": [Counter("aab"), OrderedDict(b=1, a=2), deque([1], 3), defaultdict(list, a=[1])],
    "numbers": [Decimal("1.50"), Decimal("-0"), Decimal("NaN"), Decimal("1E+3"), Fraction(1, 3)],
    "ids and paths": [UUID(int=7), Path("a/b"), PurePosixPath("/"), PureWindowsPath("C:/a")],
    "dates": [dt.date.min, dt.datetime.max, dt.time(1, 2, 3, 4), dt.timedelta(-1, 2, 3)],
    "zones": [
        dt.datetime(2030, 10, 27, 2, 30, tzinfo=BERLIN, fold=1),
        dt.datetime(2030, 1, 1, tzinfo=dt.UTC),
        dt.datetime(2030, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=5.5), "IST")),
        dt.time(1, tzinfo=BERLIN),
    ],
    "structs": [Point(x=(1,), y={2}), Doubled(1), {Point(x=1): 1}],
    "dataclasses and named tuples": [Note(Pair(1, Note(b"")))],
    "pydantic": [Box(item=(1,), more={1}), Box[int](item=1, when="2030-01-01T00:00+02:00")],
    "enums": [Size.SMALL, Word.YES, Shape.SQUARE, Right.READ | Right.WRITE, {Word.YES: 1}],
    "codecs": [Money(Decimal(1)), {"in": (Money(2),)}],
    "deep": [nested(lambda x: (x,), 90), nested(lambda x: OrderedDict(a=x), 45)],
}


@pytest.mark.parametrize("name", EXACT)
def test_a_value_comes_back_exactly(store, name):
    """Each value is written over the one before, and is appended to a list."""
    app = line(a=writes()).compile(store=store, types=TYPES).sync
    for value in EXACT[name]:
        app.invoke({"value": value, "log": [value]}, thread="t", steps=0)
        assert repr(app.get_state("t").state.value) == repr(value)
    assert repr(app.invoke(None, thread="t").state.log) == repr(EXACT[name])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (1, True),
        (0.0, -0.0),
        ([1, 2], [1.0, 2]),
        ([1], (1,)),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
        ({1: 0}, {True: 0}),
        ({1}, {1.0}),
        ({1}, frozenset({1})),
        ("yes", Word.YES),
        ("a" * 20, b"a" * 21),
        (Decimal("1.0"), Decimal("1.00")),
        (Pair(1, 2), (1, 2)),
        (Counter(a=1), {"a": 1}),
        (deque([1], 2), deque([1])),
        (dt.datetime(2030, 1, 1, 1, tzinfo=BERLIN), dt.datetime(2030, 1, 1, tzinfo=dt.UTC)),
    ],
    ids=repr,
)
def test_a_change_that_equality_would_miss_is_stored(store, old, new):
    app = line(a=writes(value={"k": new})).compile(store=store, types=TYPES).sync
    app.invoke({"value": {"k": old}}, thread="t")
    assert repr(app.get_state("t").state.value["k"]) == repr(new)


def test_annotations_convert_nothing(store):
    class Loose(Struct):
        ratio: float = 0.0
        names: list[str] = []

    app = line(Loose, a=writes(ratio=1, names=(1,))).compile(store=store, check_types=False).sync
    app.invoke({}, thread="t")
    assert repr(app.get_state("t").state) == "Loose(ratio=1, names=(1,))"


@dataclass
class AsDataclass:
    note: Note | None = None


class AsModel(pydantic.BaseModel):
    note: Note | None = None


class AsDict(TypedDict, total=False):
    note: Note
    unset: int


@pytest.mark.parametrize("state", [AsDataclass, AsModel, AsDict])
def test_every_kind_of_state_comes_back_with_the_classes_it_names(store, state):
    app = line(state, a=writes(note=Note((1,)))).compile(store=store).sync
    app.invoke({}, thread="t")
    assert app.get_state("t").state == state(note=Note((1,)))


def test_a_default_from_a_factory_is_drawn_once(store):
    class Order(Struct):
        id: UUID = msgspec.field(default_factory=uuid4)

    app = line(Order, a=writes()).compile(store=store).sync
    first = app.invoke({}, thread="t", steps=0).state
    assert app.invoke(None, thread="t").state == app.get_state("t").state == first


def test_a_nodes_input_annotation_admits_its_class(store):
    async def work(note: Note):
        return {"log": [note.text]}

    graph = StateGraph(State).add_node(work)
    app = graph.add_conditional_edges(START, lambda s: Send("work", Note("hi"))).compile(
        store=store
    )
    app.sync.invoke({}, thread="t", steps=0)
    assert app.sync.invoke(None, thread="t").state.log == ["hi"]


def test_a_subgraph_brings_its_own_types(store):
    child = line(a=writes(value=Money(1))).compile(types=[MONEY])
    app = line(child=as_node(line(inner=child))).compile(store=store).sync
    app.invoke({}, thread="t")
    assert app.get_state("t").state.value.cents == 1


def test_an_object_that_is_changed_in_place_and_returned_is_stored_anew(store):
    async def spend(state):
        state.value[0].cents -= 1
        return {"value": state.value}

    app = line(a=spend, b=spend).compile(store=store, types=[MONEY]).sync
    app.invoke({"value": [Money(10)]}, thread="t")
    assert [result.state.value[0].cents for result in app.history("t")] == [8, 9, 10]


def test_two_classes_of_one_name_are_kept_apart(store):
    ours, theirs = (type("Item", (Note,), {"__module__": name}) for name in ("ours", "theirs"))
    app = line(a=writes(value=[ours(1), theirs(2)])).compile(store=store, types=[ours, theirs])
    app.sync.invoke({}, thread="t")
    assert [type(item) for item in app.sync.get_state("t").state.value] == [ours, theirs]


class Text(str):
    pass


class Longer(Note):
    pass


def refers_to_itself():
    items = []
    items.append(items)
    return items


REFUSED = {
    "object": object,
    "function": lambda: [len],
    "class": lambda: Note,
    "unlisted model": lambda: {"deep": (AsDataclass(),)},
    "subclass of a listed model": lambda: Longer(1),
    "subclass of str": lambda: Text("a"),
    "key": lambda: {object(): 1},
    "defaultdict of a lambda": lambda: defaultdict(lambda: 1),
    "cycle": refers_to_itself,
    "too deep": lambda: nested(lambda x: [x], 5000),
    "too deep a key": lambda: {nested(lambda x: (x,), 5000): 1},
    "too deep for its codec": lambda: Money(refers_to_itself()),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_come_back_is_refused_by_field(store, name):
    graph = line(a=logs("a"), b=writes(value=REFUSED[name]()))
    app = graph.compile(store=store, types=TYPES).sync
    with pytest.raises(UpdateError, match="'value'"):
        app.invoke({}, thread="t")
    stopped = app.get_state("t")
    assert (stopped.state, stopped.next) == (State(log=["a"]), ("b",))


def test_a_refusal_says_how_to_admit_the_class(store):
    with pytest.raises(UpdateError, match=r"types=\[Codec\(Money, encode, decode\)\]"):
        line(a=writes(value=Money(1))).compile(store=store).sync.invoke({})


def test_a_send_that_cannot_be_stored_is_refused_by_node(store):
    graph = StateGraph(State).add_node("work", logs("work"))
    graph.add_conditional_edges(START, lambda s: Send("work", object()))
    with pytest.raises(UpdateError, match="Send to 'work' cannot be stored"):
        graph.compile(store=store).sync.invoke({})


@pytest.mark.no_reloading
def test_a_codec_that_fails_is_named_with_its_field(store):
    graph = line(a=writes(value=Money(0)))
    with pytest.raises(UpdateError, match=r"'value'.*Money could not be encoded: division"):
        graph.compile(store=store, types=[Codec(Money, lambda m: 1 / m.cents, Money)]).sync.invoke(
            {}
        )
    app = graph.compile(store=store, types=[Codec(Money, lambda m: m.cents, lambda n: 1 / n)]).sync
    app.invoke({}, thread="t")
    with pytest.raises(ResumeError, match=r"'value'.*Money cannot be rebuilt: division"):
        app.get_state("t")


@pytest.mark.parametrize("entry", [Money, "Note", Note(1)], ids=repr)
def test_types_refuses_what_it_cannot_admit(entry):
    with pytest.raises(GraphError, match="types"):
        line(a=writes()).compile(types=[entry])


def test_a_name_in_the_store_is_never_imported(store, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Planted: pass")
    monkeypatch.syspath_prepend(tmp_path)
    planted = make_dataclass("planted.Planted", [])
    planted.__module__ = "planted"
    graph = line(a=writes(value=planted()))
    graph.compile(store=store, types=[planted]).sync.invoke({}, thread="t")
    with pytest.raises(ResumeError, match="knows no class"):
        graph.compile(store=store).sync.get_state("t")
    assert "planted" not in sys.modules
