"""A serializer's mask holds over HTTP, in every kind of state class."""

import operator
from typing import Annotated

import httpx
import pytest

from stepstream import START, StateGraph, open_store
from stepstream.server import create_app
from tests.channels.types.test_serializers import MASKED, REAL, Card, CardTuple, Number
from tests.state_kinds import KINDS


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
async def test_a_server_shows_only_the_mask_and_takes_it_back(kind):
    @kind
    class State:
        name: str
        number: Number
        used: Annotated[list[Number], operator.add]
        card: Card
        spare: CardTuple

    def pay(state):
        return {"number": REAL, "used": [REAL], "card": Card("a", REAL), "spare": CardTuple(REAL)}

    graph = StateGraph(State).add_node(pay).add_edge(START, "pay")
    app = graph.compile(store=open_store(":memory:"))
    api = create_app({"shop": app})
    given = {"name": "a", "number": "00", "used": [], "card": {"holder": "a", "number": "00"}}
    run = {
        "input": given | {"spare": ["00"]},
        "thread": "t",
        "stream": True,
        "modes": ["updates", "values", "tasks"],
    }
    client = httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://localhost")
    async with api.lifespan(), client:
        stream = await client.post("/graphs/shop/runs", json=run)
        paths = ["/threads/t", "/threads/t/history", f"/runs/{stream.headers['Stepstream-Run']}"]
        replies = [stream, *[await client.get(path) for path in paths]]
        edit = replies[1].json()["state"] | {"name": "b", "used": []}
        edit["card"]["holder"] = "b"
        replies.append(await client.patch("/threads/t", json={"update": edit}))
    assert all(MASKED in reply.text and REAL not in reply.text for reply in replies)
    state = (await app.get_state("t")).state
    read = state.get if isinstance(state, dict) else state.__getattribute__
    assert (read("name"), read("number"), read("card")) == ("b", REAL, Card("b", REAL))
