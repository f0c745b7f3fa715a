"""A masked value that a client sends back unchanged never takes the place of the real one."""

import dataclasses
import datetime as dt
import math
import operator
import subprocess
import sys
from typing import Annotated, Any, Literal, TypedDict

import msgspec
import pydantic
import pytest
from pydantic import BaseModel, Field, PrivateAttr, SecretStr, field_serializer, field_validator

from stepstream import START, Json, Private, Resume, ResumeError, StateGraph, UpdateError
from tests.channels.types.kit import converted, holding, idle, shown

MASK = "*" * 10


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Login(BaseModel):
    user: str
    password: SecretStr
    port: int = 22


class Card(BaseModel):
    holder: str
    number: str = Field(min_length=8)

    @field_serializer("number")
    def mask(self, number):
        return "*" + number[-2:]


class Voucher(BaseModel):
    holder: Literal["anyone"]
    number: str


class Brief(BaseModel):
    number: str

    @field_serializer("number")
    def mask(self, number):
        return "*" + number[-2:]

    @pydantic.computed_field
    def kind(self) -> str:
        return "card"


class Briefs(pydantic.RootModel[dict[str, Brief]]):
    pass


class Open(BaseModel, extra="allow"):
    name: str


class Server(msgspec.Struct, rename="camel"):
    host_name: str
    api_key: SecretStr


@dataclasses.dataclass
class Vault:
    name: str
    keys: dict[int, tuple[str, SecretStr]]


def login(user, password, port=22):
    return Login(user=user, password=password, port=port)


def card(holder, number):
    return Card(holder=holder, number=number)


ADA, BOB = login("ada", "a-secret"), login("bob", "b-secret")
S1, S2 = SecretStr("one"), SecretStr("two")


def masked(user, port=22):
    return {"user": user, "password": MASK, "port": port}


@pytest.fixture(params=["input", "update_state"])
def send(request, store):
    """Gives what a field holds after a client has sent `data` to a thread that holds `value`."""

    async def send(hint, value, data):
        app = holding(hint).compile(store=store, types=[Login, Card])
        await app.invoke({"value": value}, thread="t")
        try:
            if request.param == "input":
                await app.invoke(Json({"value": data}), thread="t")
            else:
                await app.update_state("t", Json({"value": data}))
        except UpdateError:
            assert (await app.get_state("t")).state["value"] == value
            raise
        store.uncache("t")
        return (await app.get_state("t")).state["value"]

    return send


EDITS = {
    "unchanged": (SecretStr, S1, MASK, S1),
    "a new secret": (SecretStr, S1, "two", S2),
    "cleared": (SecretStr | None, S1, None, None),
    "in a model": (Login, ADA, masked("ada", 80), login("ada", "a-secret", 80)),
    "in a Struct": (Server, Server("a", S1), {"hostName": "b", "apiKey": MASK}, Server("b", S1)),
    "deep in a dataclass": (
        Vault,
        Vault("a", {1: ("x", S1), 2: ("y", S2)}),
        {"name": "b", "keys": {"2": ["z", MASK]}},
        Vault("b", {2: ("z", S2)}),
    ),
    "under Any": (dict[str, Any], {"key": S1, "n": 1}, {"key": MASK, "n": 2}, {"key": S1, "n": 2}),
    "a model under Any": (
        Any,
        ADA,
        masked("eve"),
        {"user": "eve", "password": ADA.password, "port": 22},
    ),
    "by a serializer": (
        Card,
        card("ada", "12345678"),
        {"holder": "bob", "number": "*78"},
        card("bob", "12345678"),
    ),
    "items swapped": (list[Login], [ADA, BOB], [masked("bob"), masked("ada")], [BOB, ADA]),
    "one removed and one edited": (
        list[Login],
        [ADA, BOB],
        [masked("bob", 80), {"user": "eve", "password": "e"}],
        [login("bob", "b-secret", 80), login("eve", "e")],
    ),
    "renamed in place": (
        list[Login],
        [ADA, BOB],
        [masked("ada"), masked("rob")],
        [ADA, login("rob", "b-secret")],
    ),
    "one secret added": (list[SecretStr], [S1, S2], [MASK, MASK, "one"], [S1, S2, S1]),
    "one secret replaced": (list[SecretStr], [S1, S2], ["two", MASK], [S2, S2]),
    "key renamed": (dict[str, Login], {"a": ADA}, {"b": masked("ada")}, {"b": ADA}),
    "merged by a reducer": (
        Annotated[dict[str, SecretStr], operator.or_],
        {"a": S1},
        {"a": MASK, "b": "two"},
        {"a": S1, "b": S2},
    ),
    "unchanged, for a reducer": (
        Annotated[dict[str, SecretStr], lambda old, new: {key + "'": new[key] for key in new}],
        {"a": S1},
        {"a'": MASK},
        {"a''": S1},
    ),
    "a date under Any": (
        dict,
        {"on": dt.date.min, "n": 1},
        {"on": "0001-01-01", "n": 2},
        {"on": dt.date.min, "n": 2},
    ),
    "in an extra key": (
        Open,
        Open(name="a", key=S1),
        {"name": "b", "key": MASK},
        Open(name="b", key=S1),
    ),
    "text like a computed field": (
        list[Brief],
        [Brief(number="1234")],
        [{"number": "*34", "kind": "card"}, {"number": "card"}],
        [Brief(number="1234"), Brief(number="card")],
    ),
    "infinity": (float | None, math.inf, None, math.inf),
}


@pytest.mark.parametrize(("hint", "held", "data", "after"), EDITS.values(), ids=EDITS)
async def test_an_edit_keeps_what_its_masks_stand_for(send, hint, held, data, after):
    assert await send(hint, held, data) == after


REFUSALS = {
    "nothing held": (SecretStr | None, None, MASK, "value"),
    "a new item": (list[Login], [ADA], [masked("ada"), masked("eve", 1)], r"value\[1\]\.password"),
    "which was removed": (list[SecretStr], [S1, S2], [MASK], r"value\[0\]"),
    "which was removed, under Any": (list, [S1, S2], [MASK], r"value\[0\]"),
    "a new key": (dict[str, SecretStr], {"a": S1}, {"b": MASK}, r"value\['b'\]"),
    "half of each": (
        list[Login],
        [login("ada", "a", 1), login("bob", "b", 2)],
        [masked("ada", 2)],
        r"value\[0\]\.password",
    ),
    "another class would show it": (
        Voucher | Card,
        card("ada", "12345678"),
        {"holder": "anyone", "number": "*78"},
        "value has a part that",
    ),
    "a serializer's mask elsewhere": (
        dict[str, Voucher | Card],
        {"a": card("ada", "12345678")},
        {"a": {"holder": "anyone", "number": "1"}, "b": {"holder": "anyone", "number": "*78"}},
        r"value\['b'\]\['number'\]",
    ),
    "in a model that is written whole": (
        Briefs,
        Briefs({"a": Brief(number="1234")}),
        {"a": {"number": "*34"}, "b": {"number": "5678"}},
        r"value\['a'\]\['number'\]",
    ),
    "for a reducer": (Annotated[list[Login], operator.add], [], [masked("eve")], r".*password"),
}


@pytest.mark.parametrize(("hint", "held", "data", "path"), REFUSALS.values(), ids=REFUSALS)
async def test_a_mask_whose_value_cannot_be_found_is_refused(send, hint, held, data, path):
    with pytest.raises(UpdateError, match=rf"{path} is a mask, .* Send the real value"):
        await send(hint, held, data)


def test_text_that_looks_like_a_mask_is_text():
    assert converted(Login, {"user": MASK, "password": "p"}).user == MASK


async def test_validators_see_the_real_value_and_do_not_change_it_again(send):
    class Account(BaseModel):
        name: str
        digest: SecretStr
        opened: dt.date
        label: str = ""

        @field_validator("digest", mode="before")
        @classmethod
        def hashed(cls, password):
            return f"hash({password.strip()})"

        @field_validator("opened", mode="before")
        @classmethod
        def day_first(cls, text):
            return dt.datetime.strptime(text, "%d/%m/%Y").date()

        @field_serializer("opened")
        def write_day_first(self, opened):
            return f"{opened:%d/%m/%Y}"

        @pydantic.model_validator(mode="after")
        def relabel(self):
            self.label = self.name.upper()
            return self

    held = Account(name="ada", digest="pw", opened="02/01/2020")
    after = await send(Account, held, shown(held) | {"name": "bob"})
    assert after == Account(name="bob", digest="pw", opened="02/01/2020")


async def test_a_validator_that_sorts_does_not_mix_up_the_secrets(send):
    class Team(BaseModel):
        logins: list[Login]

        @field_validator("logins")
        @classmethod
        def by_user(cls, logins):
            return sorted(logins, key=lambda login: login.user)

    after = await send(Team, Team(logins=[ADA, BOB]), {"logins": [masked("zoe"), masked("bob")]})
    assert after.logins == [BOB, login("zoe", "a-secret")]


async def test_an_error_does_not_show_the_value_behind_a_mask(send):
    class Strict(Login):
        @pydantic.model_validator(mode="after")
        def differ(self):
            if self.port == 0:
                raise ValueError(f"{self.password.get_secret_value()} is too weak for port 0")
            return self

    with pytest.raises(UpdateError, match="value is not valid with its masked values") as caught:
        await send(Strict, Strict(user="ada", password="hunter2"), masked("ada", 0))
    assert "hunter2" not in str(caught.value)


class User(BaseModel):
    name: str
    city: str
    row_id: int = Field(exclude=True)
    notes: str = Field("", exclude=True)
    _visits: int = PrivateAttr(0)
    _initial: str = PrivateAttr("")

    def model_post_init(self, context):
        self._initial = self.name[0]


async def test_an_edit_keeps_the_fields_that_json_leaves_out(send):
    held = User(name="ada", city="Oslo", row_id=7, notes="vip")
    held._visits = 3
    after = await send(User, held, {"name": "eve", "city": "Oslo"})
    assert (after.row_id, after.notes, after._visits, after._initial) == (7, "vip", 3, "e")


@pytest.mark.parametrize("adds", [False, True], ids=["replaced", "added"])
async def test_another_object_gets_nothing_that_the_held_one_hides(send, adds):
    hint = Annotated[list[User], operator.add] if adds else list[User]
    held = [User(name="ada", city="Oslo", row_id=7, notes="vip")]
    sent = {"name": "ada" if adds else "bob", "city": "Oslo" if adds else "Rome", "row_id": 8}
    assert (await send(hint, held, [sent]))[-1] == User(**sent)


class Wallet(BaseModel, alias_generator=str.upper, populate_by_name=True):
    owner: str = ""
    number: str = Field("00000000", min_length=8)
    token: Annotated[str, Private] = ""
    key: SecretStr | None = None

    @field_serializer("number")
    def mask(self, number):
        return "*" + number[-2:]

    @field_validator("key", mode="before")
    @classmethod
    def prefixed(cls, key):
        return f"k-{key}"


async def test_a_whole_state_can_be_sent_back_as_a_stream_showed_it(store):
    app = idle(Wallet).compile(store=store)
    given = {"number": "12345678", "token": "t", "key": "1"}
    parts = [part async for part in app.stream(given, thread="t", modes="values")]
    data = shown(parts[-1].data)
    assert data == {"OWNER": "", "NUMBER": "*78", "TOKEN": "", "KEY": MASK}
    result = await app.invoke(Json(data | {"OWNER": "ada"}), thread="t")
    assert dict(result.state) == dict(Wallet(owner="ada", **given))


async def test_a_mask_is_kept_while_a_field_that_no_longer_fits_is_mended(store):
    before = idle(TypedDict("State", {"n": str, "key": SecretStr})).compile(store=store)
    after = idle(TypedDict("State", {"n": int, "key": SecretStr})).compile(store=store)
    await before.invoke({"n": "1", "key": S1}, thread="t")
    await after.update_state("t", Json({"n": 1, "key": MASK}))
    assert (await after.get_state("t")).state == {"n": 1, "key": S1}


@pytest.mark.parametrize("wrap", [lambda value: value, lambda value: {"ask": "?", "login": value}])
async def test_an_answer_keeps_the_secrets_of_its_question(store, wrap):
    async def review(state, rt):
        return {"value": await rt.interrupt("review", wrap(ADA), answer=Login)}

    state = TypedDict("State", {"value": Login})  # noqa: UP013
    app = StateGraph(state).add_node(review).add_edge(START, "review").compile(store=store)
    [question] = (await app.invoke({}, thread="t")).interrupts
    result = await app.invoke(Resume({question.id: Json(masked("ada", 80))}), thread="t")
    assert result.state == {"value": login("ada", "a-secret", 80)}


@pytest.mark.parametrize(
    ("asked", "answer", "data"),
    [("Password?", SecretStr, MASK), ({"key": S1}, dict[str, str], {"key": MASK})],
    ids=["no secret was shown", "the answer would show it"],
)
async def test_an_answer_with_a_mask_that_has_no_place_is_refused(store, asked, answer, data):
    async def ask(state, rt):
        await rt.interrupt("q", asked, answer=answer)

    app = StateGraph(Wallet).add_node(ask).add_edge(START, "ask").compile(store=store)
    [question] = (await app.invoke({}, thread="t")).interrupts
    with pytest.raises(ResumeError, match=r"the answer.* (is a mask|must be str).* still open"):
        await app.invoke(Resume({question.id: Json(data)}), thread="t")


def test_a_pydantic_dataclass_is_masked_and_kept_like_a_model():
    # In a process of its own, since from then on every value is searched for such a class.
    program = """
import json
from pydantic import Field, field_serializer
from pydantic.dataclasses import dataclass
from stepstream import START, Json, StateGraph, open_store, to_json

@dataclass
class Card:
    number: str
    holder_name: str = Field("", serialization_alias="holder")
    row_id: int = Field(0, exclude=True)

    @field_serializer("number")
    def mask(self, number):
        return "*" + number[-2:]

@dataclass
class State:
    cards: list[Card]

graph = StateGraph(State).add_node("a", lambda _: None).add_edge(START, "a")
app = graph.compile(store=open_store(":memory:")).sync
*_, part = app.stream({"cards": [Card("1234", "ada", 7)]}, thread="t", modes="values")
print(text := to_json(part.data).decode())
print(app.invoke(Json(json.loads(text.replace("ada", "eve"))), thread="t").state.cards)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines() == [
        '{"cards":[{"number":"*34","holder":"ada"}]}',
        "[Card(number='1234', holder_name='eve', row_id=7)]",
    ]


async def test_a_question_whose_class_only_the_answer_names_is_shown_as_its_json(store):
    async def review(state, rt):
        answer = await rt.interrupt("review", card("ada", "12345678"), answer=Card)
        return {"owner": answer.holder, "number": answer.number}

    app = StateGraph(Wallet).add_node(review).add_edge(START, "review").compile(store=store)
    await app.invoke({}, thread="t")
    [question] = (await app.get_state("t")).interrupts
    assert shown(question.value) == {"holder": "ada", "number": "*78"}
    result = await app.invoke(Resume({question.id: Json(question.value)}), thread="t")
    assert (result.state.owner, result.state.number) == ("ada", "12345678")
