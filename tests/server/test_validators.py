"""What a served graph's state class declares holds for its clients."""

import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

from stepstream.server import create_app
from tests.engine.steps.kit import chain, returns
from tests.server.support import finish, serving

RUNS = "/graphs/pay/runs"


class Payment(BaseModel):
    limit: int = 10
    amount: int = Field(1, gt=0)
    tip: int = 0
    code: str = ""

    @field_validator("tip")
    @classmethod
    def within_limit(cls, tip, info):
        if tip > info.data["limit"]:
            raise ValueError("the tip is over the limit")
        return tip

    @field_validator("code", mode="before")
    @classmethod
    def stamp(cls, code):
        return f"{code}!"

    @model_validator(mode="after")
    def affordable(self):
        if self.amount > self.limit:
            raise ValueError("the amount is over the limit")
        return self


BAD = [
    ({"amount": -5}, "greater than 0"),
    ({"tip": 11}, "the tip is over the limit"),
    ({"amount": 11}, "the amount is over the limit"),
]


@pytest.fixture(scope="module")
def client():
    graph = chain(Payment, a=returns(None)).compile()
    with serving(create_app({"pay": graph}, store=":memory:")) as client:
        yield client


def run(client, **body):
    finished = finish(client, "pay", **body)
    assert finished["status"] == "completed"
    return finished["thread"]


@pytest.mark.parametrize(("given", "words"), BAD)
def test_invalid_input_is_a_422_and_stores_nothing(client, given, words):
    thread = run(client, input={})
    before = [client.get(path).json() for path in ("/threads", "/runs", f"/threads/{thread}")]
    for response in (
        client.post(RUNS, json={"input": given}),
        client.post(RUNS, json={"input": given, "thread": "never-made"}),
        client.post(RUNS, json={"input": given, "thread": thread}),
        client.patch(f"/threads/{thread}", json={"update": given}),
    ):
        assert (response.status_code, words in response.text) == (422, True), response.text
    assert [client.get(p).json() for p in ("/threads", "/runs", f"/threads/{thread}")] == before


def test_input_is_judged_by_its_own_threads_state_and_passes_once(client):
    thread = run(client, input={"limit": 100, "code": 7})
    run(client, input={"amount": 50, "tip": 50}, thread=thread)
    state = client.get(f"/threads/{thread}").json()["state"]
    assert state == {"limit": 100, "amount": 50, "tip": 50, "code": "7!"}
    assert client.patch(f"/threads/{thread}", json={"update": state}).json()["state"] == state
