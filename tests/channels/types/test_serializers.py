"""Serializers in the fields of classes that are not pydantic's, and the JSON of a `Codec`."""

import copy
import dataclasses
import json
import pickle
from typing import Annotated, Any, NamedTuple, Optional, TypedDict

import msgspec
import pytest
from pydantic import BaseModel, PlainSerializer, WrapSerializer

from stepstream import Codec, Json, UpdateError, open_store
from stepstream.extend import tool_result_json
from tests.channels.types.kit import holding, idle, shown

REAL, MASKED = "4111222233334444", "*44"
Number = Annotated[str, PlainSerializer(lambda number: "*" + number[-2:])]


@dataclasses.dataclass
class Card:
    holder: str
    number: Number


class CardStruct(msgspec.Struct, rename="upper"):
    number: Number
    note: str | msgspec.UnsetType = msgspec.UNSET


class CardTuple(NamedTuple):
    number: Number


class Chain(TypedDict):
    number: Number
    rest: Optional["Chain"]


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        (Number | None, None, None),
        (Number | int, 7, 7),
        (str | Number, REAL, MASKED),
        (list[Number], [REAL], [MASKED]),
        (frozenset[Number], frozenset([REAL]), [MASKED]),
        (tuple[str, Number], ("a", REAL), ["a", MASKED]),
        (dict[Number, list[Number]], {REAL: [REAL]}, {MASKED: [MASKED]}),
        (Annotated[int, WrapSerializer(lambda n, write: write(n) + 1)], 1, 2),
        (Annotated[str, PlainSerializer(lambda text: 1 / 0)], REAL, "str"),
        (list[Card], [Card("a", REAL)], [{"holder": "a", "number": MASKED}]),
        (Any, CardStruct(REAL), {"NUMBER": MASKED}),
        (CardTuple, CardTuple(REAL), [MASKED]),
        (
            Chain,
            {"number": REAL, "rest": {"number": REAL, "rest": None}},
            {"number": MASKED, "rest": {"number": MASKED, "rest": None}},
        ),
    ],
)
def test_a_serializer_counts_at_any_depth(hint, value, expected):
    state = holding(hint).compile().sync.invoke({"value": value}).state
    assert state == {"value": value}
    assert shown(state) == {"value": expected}


@pytest.mark.parametrize("copies", [1, 100])
def test_a_masked_typeddict_state_is_a_dict_like_any_other(copies):
    state = holding(list[Number]).compile().sync.invoke({"value": [REAL]}).state
    assert type(copy.deepcopy(state)) is type(pickle.loads(pickle.dumps(state))) is dict
    assert json.loads(json.dumps(state)) == {"value": [REAL]}
    app = holding(list[dict]).compile(store=open_store(":memory:"))
    result = app.sync.invoke({"value": [state] * copies}, thread="t")
    state["value"].append("later")
    assert result.state == app.sync.get_state("t").state == {"value": [{"value": [REAL]}] * copies}


def test_a_model_reads_the_mask_in_a_class_that_no_graph_has_met():
    @dataclasses.dataclass
    class Receipt:
        number: Number

    assert json.loads(tool_result_json([Receipt(REAL)])) == [{"number": MASKED}]


def with_codec(encode):
    class Money:
        def __init__(self, cents):
            self.cents = cents

    return Money, Codec(Money, encode, Money)


def test_what_a_codec_stores_is_not_shown():
    money, codec = with_codec(lambda money: money.cents)
    holding(money).compile(types=[codec])
    assert shown({"price": money(5)}) == {"price": "Money"}


@pytest.mark.parametrize("base", [msgspec.Struct, BaseModel])
def test_a_value_with_only_a_codec_comes_back_unchanged_or_not_at_all(base):
    money, codec = with_codec(lambda money: money.cents)

    class Item(base, **({"arbitrary_types_allowed": True} if base is BaseModel else {})):
        name: str
        price: money

    app = idle(TypedDict("State", {"item": Item}))
    app = app.compile(store=open_store(":memory:"), types=[codec])
    state = app.sync.invoke({"item": Item(name="tea", price=money(5))}, thread="t").state
    assert shown(state) == {"item": {"name": "tea", "price": "Money"}}
    item = app.sync.update_state("t", Json({"item": {"name": "jam", "price": "Money"}})).state[
        "item"
    ]
    assert (item.name, item.price.cents) == ("jam", 5)
    with pytest.raises(UpdateError, match="a Codec reads no JSON"):
        app.sync.update_state("t", Json({"item": {"name": "jam", "price": 6}}))
