"""One type has one JSON and one schema, whichever interface it passes through."""

import collections
import dataclasses
import datetime as dt
import enum
import json
import operator
import re
import types
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Interface, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from zoneinfo import ZoneInfo

import dateutil.tz
import jsonschema
import msgspec
import numpy as np
import numpy.typing as npt
import pydantic
import pytest
import pytz
import typing_extensions
from pydantic import BaseModel, Field, computed_field, field_serializer
from pydantic.alias_generators import to_camel

from stepstream import START, Json, Overwrite, Resume, StateGraph, UpdateError
from stepstream.engine import describe
from stepstream.extend import Annotation, parse_json
from stepstream.llm import FakeModel, ModelError, ToolError, agent, as_tool
from tests.channels.types.kit import converted, idle, shown


class Slug(str):
    pass


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


class Planet(enum.Enum):
    EARTH = (1.0, "blue")


class Point(NamedTuple):
    x: int
    home: Path = Path()


class Pair(msgspec.Struct, array_like=True, tag=True):
    left: IPv4Address


class Stop(msgspec.Struct, rename="camel"):
    city_name: str


class Notes(TypedDict):
    text: str
    day: "NotRequired[dt.date]"


@dataclasses.dataclass
class Square:
    side: int
    area: int = dataclasses.field(init=False)

    def __post_init__(self):
        self.area = self.side**2


class Line(BaseModel, alias_generator=to_camel, populate_by_name=True):
    unit_price: Decimal
    count: int = Field(1, serialization_alias="qty")

    @computed_field
    def line_total(self) -> Decimal:
        return self.unit_price * self.count


class Tags(pydantic.RootModel[list[str]]):
    pass


class Loose(BaseModel, extra="allow"):
    pass


class Mixed(BaseModel, arbitrary_types_allowed=True):
    stop: Stop
    loose: Loose
    image: bytes


@dataclasses.dataclass
class Trip:
    stop: Stop
    lines: list[Line]


@pydantic.dataclasses.dataclass
class Seat:
    row: Annotated[int, Field(gt=0)]


Tree = typing_extensions.TypeAliasType("Tree", "dict[str, Tree] | dt.date")

LINE = {"unitPrice": "1.50", "qty": 2, "lineTotal": "3.00"}
VALUES = [
    (pydantic.HttpUrl, pydantic.HttpUrl("https://example.com/a"), "https://example.com/a"),
    (pydantic.AwareDatetime, dt.datetime(2020, 1, 2, tzinfo=dt.UTC), "2020-01-02T00:00:00Z"),
    (pydantic.IPvAnyAddress, IPv4Address("192.0.2.1"), "192.0.2.1"),
    (pydantic.ByteSize, pydantic.ByteSize(5), 5),
    (IPv4Interface, IPv4Interface("192.0.2.1/24"), "192.0.2.1/24"),
    (IPv6Network, IPv6Network("2001:db8::/32"), "2001:db8::/32"),
    (re.Pattern[str], re.compile("(?i)a+"), "(?i)a+"),
    (ZoneInfo, ZoneInfo("Europe/Oslo"), "Europe/Oslo"),
    (dt.timezone, dt.timezone(-dt.timedelta(hours=3, minutes=30)), "-03:30"),
    (dt.tzinfo, dt.UTC, "UTC"),
    (Fraction, Fraction(1, 3), "1/3"),
    (complex, 1 - 2j, "1-2j"),
    (range, range(1, 9, 2), {"start": 1, "stop": 9, "step": 2}),
    (Slug, Slug("a"), "a"),
    (Rights, Rights.READ | Rights.WRITE, 3),
    (Planet, Planet.EARTH, [1.0, "blue"]),
    (Literal[Rights.READ, True], Rights.READ, 1),
    (Point, Point(1, Path("a")), [1, "a"]),
    (Pair, Pair(IPv4Address("192.0.2.1")), ["Pair", "192.0.2.1"]),
    (Notes, {"text": "a"}, {"text": "a"}),
    (Square, Square(2), {"side": 2, "area": 4}),
    (Seat, Seat(1), {"row": 1}),
    (Tags, Tags(["a"]), ["a"]),
    (Tree, {"a": {"b": dt.date(2020, 1, 2)}}, {"a": {"b": "2020-01-02"}}),
    (dict[tuple[int, int], bool], {(1, 2): True}, {"[1,2]": True}),
    (dict[bool | None, int], {True: 1, None: 2}, {"true": 1, "null": 2}),
    (collections.deque[Stop | Square], collections.deque([Square(1)]), [{"side": 1, "area": 1}]),
    (
        Trip,
        Trip(Stop("Oslo"), [Line(unit_price="1.50", count=2)]),
        {"stop": {"cityName": "Oslo"}, "lines": [LINE]},
    ),
    (
        Mixed,
        Mixed(stop=Stop("Oslo"), loose=Loose(a=1), image=b"\xff"),
        {"stop": {"cityName": "Oslo"}, "loose": {"a": 1}, "image": "/w=="},
    ),
]
every_value = pytest.mark.parametrize(("hint", "value", "data"), VALUES, ids=range(len(VALUES)))


def assert_same(ours, theirs):
    assert (type(ours), ours) == (type(theirs), theirs)


@every_value
def test_a_client_can_send_back_the_json_of_a_value(hint, value, data):
    assert shown(value) == data
    assert_same(converted(hint, data), value)
    jsonschema.validate(data, Annotation(hint).json_schema())


@every_value
def test_a_tool_takes_and_gives_that_json(hint, value, data):
    taken = []

    def echo(given: hint):
        taken.append(given)
        return [given]

    model = FakeModel([FakeModel.call("echo", given=data), "done"])
    messages = agent(model, [echo]).compile().sync.invoke({"messages": "go"}).state.messages
    assert json.loads(messages[2].content) == [data]
    assert_same(taken[0], value)


@every_value
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_an_answer_and_an_output_take_that_json(hint, value, data, store, anyio_backend):
    taken = []

    async def ask(state, rt):
        taken.append(await rt.interrupt("q", answer=hint))

    app = StateGraph(Notes).add_node(ask).add_edge(START, "ask").compile(store=store)
    [question] = (await app.invoke({}, thread="t")).interrupts
    await app.invoke(Resume({question.id: Json(data)}), thread="t")
    assert_same(taken[0], value)
    assert_same(await FakeModel([json.dumps(data)]).chat("go", output=hint), value)


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (re.compile("a", re.IGNORECASE | re.DOTALL), "(?is)a"),
        (pytz.timezone("Europe/Oslo"), "Europe/Oslo"),
        (dateutil.tz.gettz("Europe/Oslo"), "Europe/Oslo"),
        (dateutil.tz.tzoffset(None, 3600), "+01:00"),
        (types.MappingProxyType({"a": 1}), {"a": 1}),
        (types.SimpleNamespace(a=[1]), {"a": [1]}),
        ({"a": 1}.items(), [["a", 1]]),
        (collections.ChainMap({"a": 1}), {"a": 1}),
        (pydantic.NameEmail("Ada", "ada@example.com"), "Ada <ada@example.com>"),
        (pydantic.SecretBytes(b"s"), "*" * 10),
        (type("Day", (dt.date,), {})(2020, 1, 2), "2020-01-02"),
        (type("Blob", (bytes,), {})(b"hi"), "aGk="),
    ],
)
def test_no_everyday_value_is_shown_by_the_name_of_its_class(value, data):
    assert shown(value) == data


def test_a_model_reads_a_long_array_whole_even_under_a_key_that_json_lacks():
    def measure():
        return {(0, 1): np.arange(2000), "key": pydantic.SecretStr("hunter2")}

    model = FakeModel([FakeModel.call("measure"), "done"])
    messages = agent(model, [measure]).compile().sync.invoke({"messages": "go"}).state.messages
    assert json.loads(messages[2].content) == {"[0,1]": list(range(2000)), "key": "*" * 10}


def test_an_array_gets_the_dtype_of_its_annotation_also_inside_a_model():
    class Signal(BaseModel, arbitrary_types_allowed=True):
        samples: npt.NDArray[np.float32]

    signal = converted(Signal, {"samples": [1, 0.5]})
    assert (signal.samples.dtype, shown(signal)) == (np.float32, {"samples": [1.0, 0.5]})
    assert Annotation(Signal).json_schema()["properties"]["samples"]["type"] == "array"
    with pytest.raises(UpdateError, match="not all of its items are of the type uint8"):
        converted(npt.NDArray[np.uint8], [1, 300])


def test_a_models_json_is_pydantics():
    class Order(BaseModel):
        line: Line
        placed: dt.date
        note: str = Field("", exclude_if=lambda note: not note)
        link: Annotated[Path, pydantic.PlainSerializer(lambda path: f"/files/{path}")]

        @field_serializer("placed", when_used="json")
        def day_first(self, placed):
            return f"{placed:%d/%m/%Y}"

    order = Order(line=Line(unit_price=1), placed=dt.date(2020, 1, 2), link="a")
    assert shown(order) == order.model_dump(mode="json", by_alias=True)


def test_a_serializer_that_fails_hides_its_field_and_no_other():
    class Card(BaseModel):
        number: str
        line: Annotated[Line, pydantic.WrapSerializer(lambda line, write: write(line))]

        @field_serializer("number")
        def mask(self, number):
            raise RuntimeError

    assert shown(Card(number="4242", line=Line(unit_price="1.50", count=2))) == {
        "number": "str",
        "line": LINE,
    }


@pytest.mark.parametrize(
    ("hint", "data", "message"),
    [
        (IPv4Address, "192.0.2.256", r"value must be IPv4Address, not '192.0.2.256' \(Octet 256"),
        (IPv4Address, 5, "value must be IPv4Address, not int"),
        (ZoneInfo, "../etc", "there is no such time zone"),
        (re.Pattern, "(", "unterminated subpattern"),
        (Fraction, "1e999999999", "its exponent is too large"),
        (Fraction, "1/0", "value must be Fraction"),
        (Planet, "mars", r"its values are \(1.0, 'blue'\)"),
        (Literal[1], True, "value must be 1, not bool"),
        (dict[int, int], {"a": 1}, "value's key 'a' must be int"),
        (list[pydantic.HttpUrl], ["ftp://a"], r"value\[0\]: URL scheme should be 'http'"),
        (Line, {"unitPrice": 1, "size": 2}, r"value\.size: Extra inputs"),
        (
            Mixed,
            {"stop": {"town": 1}, "loose": {}, "image": ""},
            r"value\.stop has no field 'town'",
        ),
        (Loose, {"a": object()}, "JSON has no object"),
        (Seat, {"row": 0}, r"value\.row: Input should be greater than 0"),
    ],
)
def test_json_that_does_not_fit_is_refused_with_the_cause(hint, data, message):
    with pytest.raises(UpdateError, match=message):
        converted(hint, data)


@pytest.mark.parametrize(
    ("hint", "text", "value"),
    [
        (Decimal, "12345678901234567.890", Decimal("12345678901234567.890")),
        (list[Decimal | None], "[1.10, 0.1, 3]", [Decimal("1.10"), Decimal("0.1"), Decimal(3)]),
        (Line, '{"unitPrice": 0.10000000000000000001}', Line(unit_price="0.10000000000000000001")),
        (Fraction, "0.10", Fraction(1, 10)),
        (int, "1200.0", 1200),
        (int, "9007199254740993.0", 9007199254740993),
        (int | None, "1e3", 1000),
        (int | float, "1.00", 1.0),
        (float, "1.10", 1.1),
        (dict, '{"a": [1.10]}', {"a": [1.1]}),
        (dict[str, Any] | None, '{"a": 1.10}', {"a": 1.1}),
    ],
)
def test_a_number_becomes_what_it_is_for(hint, text, value):
    result = converted(hint, parse_json(text))
    assert repr(result) == repr(value)
    assert not isinstance(result, dict) or msgspec.json.encode(result)  # it takes no subclass
    assert type(result) is type(value)


@pytest.mark.parametrize("text", ["1200.5", "1200.0000000000000000001"])
def test_a_number_with_a_fraction_is_no_int(text):
    with pytest.raises(UpdateError, match="value must be int, not float"):
        converted(int, parse_json(text))


async def test_a_models_numbers_keep_their_digits(store):
    paid = []

    def pay(amount: Decimal, cents: int, extra: dict):
        paid.append((str(amount), cents, type(extra["rate"])))

    text = '{"amount": 10.10, "cents": 5.0, "extra": {"rate": 1.50}}'
    call = msgspec.structs.replace(FakeModel.call("pay"), arguments=text)
    app = agent(FakeModel([call, "done"]), [pay], approve=["pay"]).compile(store=store)
    [question] = (await app.invoke({"messages": "go"}, thread="t")).interrupts
    await app.invoke(Resume({question.id: True}), thread="t")
    assert paid == [("10.10", 5, float)]
    assert str(await FakeModel(['{"value": 10.10}']).chat("go", output=Decimal)) == "10.10"


async def test_marks_are_applied_once_to_a_tools_arguments_and_to_an_output():
    Shouted = Annotated[str, pydantic.AfterValidator(lambda text: text + "!")]

    def say(words: list[Shouted], notes: Annotated[list[Notes], Field(max_length=1)]): ...

    tool = as_tool(say)
    given = {"words": ["a"], "notes": [{"text": "a", "day": "2020-01-02"}]}
    notes = [{"text": "a", "day": dt.date(2020, 1, 2)}]
    assert tool.check(given) == {"words": ["a!"], "notes": notes}
    assert tool.parameters["$defs"]["Notes"]["required"] == ["text"]
    with pytest.raises(ToolError, match="at most 1 item"):
        tool.check(given | {"notes": given["notes"] * 2})
    with pytest.raises(ModelError, match=r"the reply\[0\]: Expected `int` <= 5"):
        await FakeModel(["[9]"]).chat("go", output=list[Annotated[int, msgspec.Meta(le=5)]])


def test_a_large_model_passes_its_validators_once():
    class Page(BaseModel):
        text: Annotated[str, pydantic.AfterValidator(lambda text: seen.append(1) or text)]

    seen = []
    converted(Page, {"text": "x" * 300_000})
    assert seen == [1]


class Booking(BaseModel, alias_generator=to_camel):
    city_name: str = Field("", description="Where to.", max_length=9)
    card_number: str = ""
    left_at: dt.datetime | None = None
    audit_note: str = Field("", exclude=True)
    visits: Annotated[list[str], operator.add] = []

    @field_serializer("card_number")
    def mask(self, number):
        return "*" + number[-2:]

    @field_serializer("visits")
    def initials(self, visits):
        return [city[0] for city in visits]

    @computed_field
    def greeting(self) -> str:
        return f"To {self.city_name}"


def test_a_states_fields_go_by_their_aliases_and_their_names():
    app = idle(Booking).compile()
    for key in ("cityName", "city_name"):
        assert app.sync.invoke(Json({key: "Brest", "greeting": "?"})).state.city_name == "Brest"
    assert app.sync.invoke(Json({"leftAt": "2020-01-02"})).state.left_at == dt.datetime(2020, 1, 2)
    with pytest.raises(UpdateError, match="'city_name' twice"):
        app.sync.invoke(Json({"cityName": "a", "city_name": "b"}))
    city = describe(app).input_schema()["properties"]["cityName"]
    assert (city["type"], city["maxLength"]) == ("string", 9)
    assert idle(Stop).compile().sync.invoke(Json(shown(Stop("Oslo")))).state == Stop("Oslo")


def test_a_state_may_be_given_by_the_aliases_of_its_input_class():
    class Question(BaseModel):
        text: str = Field(alias="q")

    app = idle(Notes, input=Question).compile()
    assert app.sync.invoke(Json({"q": "why"})).state == {"text": "why"}


def test_an_updates_part_follows_the_states_aliases_and_serializers():
    update = {"card_number": "4242", "audit_note": "odd", "visits": Overwrite(["Oslo"])}
    graph = StateGraph(Booking).add_node("pay", lambda _: update).add_edge(START, "pay")
    [part] = graph.compile().sync.stream({})
    assert part.data == {"pay": update}
    assert shown(part)["data"] == {"pay": {"cardNumber": "*42", "visits": {"value": ["O"]}}}


def test_two_classes_of_one_name_each_have_their_schema():
    first = pydantic.create_model("Item", n=int)
    second = dataclasses.make_dataclass("Item", [("text", str)])
    state = TypedDict("State", {"a": pydantic.create_model("Holder", item=first), "b": second})  # noqa: UP013
    schema = describe(idle(state).compile()).input_schema()
    jsonschema.validate({"a": {"item": {"n": 1}}, "b": {"text": "a"}}, schema)
    with pytest.raises(jsonschema.ValidationError, match="'text' is a required property"):
        jsonschema.validate({"b": {"n": 1}}, schema)


def test_a_state_renames_the_keys_of_a_plain_class_in_it_as_pydantic_does():
    class Meta(typing_extensions.TypedDict, extra_items=dt.date):
        trace_id: int

    class State(BaseModel, alias_generator=to_camel):
        meta: Meta | list[int]

    data = {"meta": {"traceId": 1, "day": "2020-01-02"}}
    state = idle(State).compile().sync.invoke(Json(data)).state
    assert (state.meta, shown(state)) == ({"trace_id": 1, "day": dt.date(2020, 1, 2)}, data)


def test_of_two_models_the_one_that_pydantic_would_choose_is_made():
    numbered, named = (
        pydantic.create_model("Numbered", id=int),
        pydantic.create_model("Named", id=str),
    )
    assert converted(list[numbered | named], [{"id": "1"}, {"id": 1}]) == [
        named(id="1"),
        numbered(id=1),
    ]
