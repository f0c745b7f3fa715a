"""A call's tags, and `output` together with `tools`."""

import json

import httpx2
import pytest
from msgspec import Struct

from stepstream import START, Retry, StateGraph
from stepstream.llm import FakeModel, Message, ModelError
from stepstream.server import create_app


class State(Struct):
    pass


class Total(Struct):
    euros: int


def price(item: str) -> int:
    """The price of an item."""
    return 4


def single(node, **options):
    return StateGraph(State).add_node("ask", node, **options).add_edge(START, "ask")


async def chunks_of(node, **options):
    return [p.data async for p in single(node, **options).compile().stream({}, modes="messages")]


async def test_every_route_tags_its_chunks(provider, route):
    provider.script("Hel", "lo")
    provider.script("Bye")

    async def ask(state):
        await provider.model(route).chat("Hi", tags=["draft", "en"])
        await provider.model(route).chat("Hi")

    assert [(chunk.text, chunk.tags) for chunk in await chunks_of(ask)] == [
        *((text, ("draft", "en")) for text in ("Hel", "lo", "")),
        *((text, ()) for text in ("Bye", "")),
    ]
    assert "tags" not in provider.requests[0].body


async def test_a_reader_that_filters_by_tag_sees_each_discard():
    model = FakeModel([["cut", ModelError("down")], "again"], fallback=[FakeModel(["spare"])])

    async def ask(state, rt):
        await model.chat("Hi", tags="draft")
        if rt.attempt == 1:
            raise ConnectionError

    chunks = await chunks_of(ask, retry=Retry(delay=0))
    kinds = [chunk.kind for chunk in chunks if "draft" in chunk.tags]
    assert kinds == ["text", "discard", "text", "end", "discard", "text", "end"]


async def test_tags_reach_a_client_that_reads_a_run_from_its_journal(store):
    async def ask(state):
        await FakeModel(["Hello"]).chat("Hi", tags=["draft"])

    api = create_app({"g": single(ask).compile()}, store=store)
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(api), base_url="http://localhost")
    async with api.lifespan(), client:
        started = await client.post("/graphs/g/runs", json={"input": {}, "modes": "messages"})
        for _ in ("as it runs", "once it has ended"):
            lines = (await client.get(f"/runs/{started.json()['run']}/stream")).text.splitlines()
            parts = [json.loads(line[5:]) for line in lines if '"message_id"' in line]
            assert [part["data"]["tags"] for part in parts] == [["draft"], ["draft"]]


async def test_tags_must_be_text():
    with pytest.raises(TypeError, match="tags takes strings"):
        await FakeModel([]).chat("Hi", tags=[1])


async def test_with_tools_the_output_comes_once_none_is_called():
    model = FakeModel([[FakeModel.call("price", item="tea")], Total(4)])
    asked = await model.chat("Tea?", tools=[price], output=Total)
    result = Message("tool", "4", tool_call_id=asked.tool_calls[0].id)
    assert await model.chat(["Tea?", asked, result], tools=[price], output=Total) == Total(4)


async def test_a_provider_is_sent_both_the_tools_and_the_schema(provider):
    provider.script('{"euros": 4}')
    assert await provider.model().chat("Tea?", tools=[price], output=Total) == Total(4)
    assert provider.requests[0].body.keys() >= {"tools", "response_format"}
