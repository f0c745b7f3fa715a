"""A client of the server can send back the state that it was given, and its numbers stay exact."""

from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, SecretStr, computed_field, field_serializer
from pydantic.alias_generators import to_camel

from stepstream import START, Private, StateGraph
from stepstream.server import create_app
from tests.server.support import finish, parts, serving
from tests.server.ui.support import events

MASK = "*" * 10


class Camel(BaseModel, alias_generator=to_camel):
    pass


class Account(Camel):
    user_name: str
    api_key: SecretStr


class Shop(Camel):
    account: Account | None = None
    card_number: str = Field("00000000", min_length=8)
    unit_price: Decimal = Decimal(0)
    asks: bool = False
    extra: dict = {}
    proof: str = ""
    session_id: Annotated[str, Private] = ""

    @field_serializer("card_number")
    def mask(self, number):
        return "*" + number[-2:]

    @computed_field
    def is_free(self) -> bool:
        return not self.unit_price


async def prove(shop, rt):
    """Tells the test what the node really has."""
    price = await rt.interrupt("price", answer=Decimal) if shop.asks else shop.unit_price
    key = shop.account and shop.account.api_key.get_secret_value()
    return {
        "proof": f"{key} {shop.card_number[:2]} {shop.session_id}",
        "card_number": shop.card_number,
        "unit_price": price,
        "session_id": "s1",
    }


@pytest.fixture(scope="module")
def client():
    graph = StateGraph(Shop).add_node(prove).add_edge(START, "prove").compile()
    app = create_app(
        {"shop": graph}, store=":memory:", auth=lambda request: request.headers["user"]
    )
    with serving(app) as client:
        client.headers["user"] = "ada"
        yield client


@pytest.fixture
def first(client):
    given = {"account": {"userName": "ada", "apiKey": "k1"}, "cardNumber": "12345678"}
    return finish(client, "shop", input=given, modes=["updates", "values"])


def test_every_part_follows_the_aliases_and_serializers(client, first):
    assert first["state"].items() >= {"cardNumber": "*78", "isFree": True, "sessionId": ""}.items()
    assert first["state"]["account"] == {"userName": "ada", "apiKey": MASK}
    [update] = [part["data"]["prove"] for part in first["parts"] if part["type"] == "updates"]
    assert update["cardNumber"] == "*78"
    assert first["parts"][-1]["data"] == first["state"]
    [graph] = client.get("/graphs").json()["graphs"]
    assert graph["input"]["properties"].keys() == first["state"].keys() - {"isFree", "sessionId"}


@pytest.mark.parametrize("way", ["input", "patch", "ag-ui"])
def test_a_state_that_comes_back_edited_keeps_its_real_values(client, first, way):
    thread = first["thread"]
    state = first["state"] | {"account": {"userName": "eve", "apiKey": MASK}}
    if way == "patch":
        assert client.patch(f"/threads/{thread}", json={"update": state}).status_code == 200
    if way == "ag-ui":
        thread = "chat"
        body = {"threadId": thread, "runId": "r", "messages": []}
        given = {"account": {"userName": "ada", "apiKey": "k1"}, "cardNumber": "12345678"}
        for sent in (given, state):
            found = events(client.post("/graphs/shop/ag-ui", json=body | {"state": sent}))
            assert [event["type"] for event in found][-1] == "RUN_FINISHED"
        thread = client.get("/threads").json()["threads"][0]["thread"]
    after = finish(client, "shop", input=state if way == "input" else {}, thread=thread)["state"]
    assert (after["account"]["userName"], after["proof"]) == ("eve", "k1 12 s1")


@pytest.mark.parametrize("thread", [None, "missing", "ada's"])
def test_a_mask_is_refused_where_the_user_has_no_value_for_it(client, first, thread):
    body = {"input": {"account": first["state"]["account"]}}
    body["thread"] = first["thread"] if thread == "ada's" else thread
    response = client.post("/graphs/shop/runs", json=body, headers={"user": "eve"})
    assert response.status_code == 422
    assert "account.api_key is a mask" in response.json()["message"]


def test_a_private_field_cannot_be_written_by_its_alias(client):
    response = client.post("/graphs/shop/runs", json={"input": {"sessionId": "mine"}})
    assert response.status_code == 422
    assert "'sessionId', which callers cannot write" in response.json()["message"]


def test_a_number_keeps_its_digits_as_input_edit_and_answer(client):
    def send(method, url, text):
        headers = {"content-type": "application/json"}
        response = client.request(method, url, content=text, headers=headers)
        assert response.status_code == 200, response.text
        return response

    def run(text):
        text = '{"thread": "n", "stream": true, "metadata": {"rate": 1.50}, ' + text
        list(parts(send("POST", "/graphs/shop/runs", text)))
        return client.get("/threads/n").json()

    state = run('"input": {"unitPrice": 12345678901234567.89, "extra": {"a": 1.10}}}')["state"]
    assert (state["unitPrice"], state["extra"]) == ("12345678901234567.89", {"a": 1.1})
    edited = send("PATCH", "/threads/n", '{"update": {"unitPrice": 1.10}}').json()
    assert (edited["state"]["unitPrice"], edited["metadata"]["rate"]) == ("1.10", 1.5)
    [question] = run('"input": {"asks": true}}')["interrupts"]
    assert run(f'"resume": {{"{question["id"]}": 2.50}}}}')["state"]["unitPrice"] == "2.50"
