"""LangChain's chat models, called unchanged in a node. The real `ChatOpenAI` talks over HTTP."""

import asyncio
import threading
import time
from typing import Any, TypedDict

import anyio
import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.prompts import ChatPromptTemplate

from stepstream import START, Retry, Send, StateGraph
from stepstream.llm import Budget, BudgetError, Transcript, Usage, count_tokens
from tests.llm.langchain_support import asyncio_only, llm, provider  # noqa: F401
from tests.llm.provider import Call, Cut, Silence, Stall

# ruff: noqa: F811 - the fixtures are imported


class State(TypedDict, total=False):
    reply: Any


class Whole(BaseChatModel):
    """A model that cannot stream."""

    _llm_type = "whole"

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        return ChatResult(generations=[ChatGeneration(message=AIMessage("all at once"))])


class Counting(Whole):
    """Streams numbers, in chunks with these ids. `made` has one item for each chunk so far."""

    ids: list = [None] * 3
    made: list = []

    def _stream(self, messages, stop=None, run_manager=None, **kwargs):
        for number, id in enumerate(self.ids):
            self.made.append(number)
            yield ChatGenerationChunk(message=AIMessageChunk(f"{number} ", id=id))


class Breathless(Counting):
    """Streams its numbers from async code that never waits, and computes for `seconds` each."""

    seconds: float = 0

    async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
        for chunk in self._stream(messages):
            time.sleep(self.seconds)
            yield chunk


def graph_of(node, **options):
    return StateGraph(State).add_node("node", node, **options).add_edge(START, "node").compile()


def awaiting(call):
    async def node(state):
        return {"reply": await call()}

    return node


async def run(app):
    """The chunks of a run, and the reply that its node got."""
    async with app.stream({}, modes="messages") as parts:
        chunks = [part.data async for part in parts]
    return chunks, parts.result.state.get("reply")


def said(chunks):
    return [chunk.text if chunk.kind == "text" else f"<{chunk.kind}>" for chunk in chunks]


async def gathered(llm):
    first, *rest = [chunk async for chunk in llm.astream("hi")]
    return first + rest


async def blocking_the_loop(llm):
    return llm.invoke("hi")


def chain(llm):
    return ChatPromptTemplate([("user", "{q}")]) | llm


PLAIN = {
    "invoke": lambda llm: llm.invoke("hi"),
    "stream": lambda llm: list(llm.stream("hi"))[-1],
    "chain": lambda llm: chain(llm).invoke({"q": "hi"}),
    "a loop of its own": lambda llm: asyncio.run(llm.ainvoke("hi")),
}
AWAITED = {
    "ainvoke": lambda llm: llm.ainvoke("hi"),
    "astream": gathered,
    "chain": lambda llm: chain(llm).ainvoke({"q": "hi"}),
    "own callbacks": lambda llm: llm.ainvoke("hi", {"callbacks": []}),
    "invoke": blocking_the_loop,
}


@asyncio_only
@pytest.mark.parametrize("call", AWAITED.values(), ids=AWAITED)
async def test_a_model_in_an_async_node_streams_under_its_replys_id(provider, llm, call):
    provider.script("Hel", "lo")
    chunks, reply = await run(graph_of(awaiting(lambda: call(llm))))
    assert said(chunks) == ["Hel", "lo", "<end>"]
    assert (reply.content, {chunk.message_id for chunk in chunks}) == ("Hello", {reply.id})


@pytest.mark.parametrize("call", PLAIN.values(), ids=PLAIN)
async def test_a_model_in_a_plain_node_streams_under_its_replys_id(provider, llm, call):
    provider.script("Hel", "lo")
    chunks, reply = await run(graph_of(lambda state: {"reply": call(llm)}))
    assert said(chunks) == ["Hel", "lo", "<end>"]
    assert {chunk.message_id for chunk in chunks} == {reply.id}


@pytest.mark.parametrize("ids", [[None, None], ["a", "a"], [None, "late"], ["a", "b"]], ids=str)
async def test_the_id_holds_whenever_the_provider_sends_its_own(ids):
    chunks, reply = await run(graph_of(lambda state: {"reply": Counting(ids=ids).invoke("hi")}))
    assert {chunk.message_id for chunk in chunks} == {reply.id}
    assert reply.id == (ids[0] or reply.id)


@asyncio_only
async def test_a_model_that_cannot_stream_is_sent_whole():
    chunks, reply = await run(graph_of(awaiting(lambda: Whole().ainvoke("hi"))))
    assert (said(chunks), chunks[0].message_id) == (["all at once", "<end>"], reply.id)


@asyncio_only
async def test_every_piece_of_a_tool_call_names_its_call(provider, llm):
    provider.script(Call("add", '{"a":', "1}", id="x"), Call("sub", "{}", id="y"))
    chunks, _ = await run(graph_of(awaiting(lambda: llm.ainvoke("hi"))))
    transcript = Transcript()
    for chunk in chunks:
        transcript.add(chunk)
    calls = [(c.id, c.name, c.arguments) for c in transcript.messages[0].tool_calls]
    assert calls == [("x", "add", '{"a":1}'), ("y", "sub", "{}")]
    assert all(chunk.call_id and chunk.tool for chunk in chunks[:-1])


async def test_parallel_subgraphs_keep_their_own_tokens():
    child = graph_of(lambda state: Counting().invoke("hi") and None)
    graph = StateGraph(State).add_node("child", child)
    graph.add_conditional_edges(START, lambda state: [Send("child", {}, key=k) for k in "ab"])
    parts = [part async for part in graph.compile().stream({}, modes="messages")]
    for name in ("child:a", "child:b"):
        own = [part.data for part in parts if part.namespace == (name,)]
        assert said(own) == ["0 ", "1 ", "2 ", "<end>"]


async def test_the_nostream_tag_hides_a_call_but_not_its_cost():
    app = graph_of(lambda state: {"reply": Counting().invoke("hi", {"tags": ["nostream"]})})
    with Budget(tokens=100) as budget:
        chunks, reply = await run(app)
    assert (chunks, reply.content, budget.usage) == ([], "0 1 2 ", Usage(8, 6))


async def test_a_model_is_not_made_to_stream_when_nobody_reads():
    result = await graph_of(lambda state: {"reply": Counting().invoke("hi")}).invoke({})
    assert result.state["reply"].content == Counting().invoke("hi").content == "all at once"


@asyncio_only
@pytest.mark.parametrize("how", ["node retry", "fallback", "plain fallback"])
async def test_a_failed_try_is_discarded_once(provider, llm, how):
    provider.script("wrong", Cut())
    provider.script("right")
    safe = llm.with_fallbacks([llm])
    app = {
        "node retry": graph_of(
            awaiting(lambda: llm.ainvoke("hi")), retry=Retry(delay=0, on=Exception)
        ),
        "fallback": graph_of(awaiting(lambda: safe.ainvoke("hi"))),
        "plain fallback": graph_of(lambda state: {"reply": safe.invoke("hi")}),
    }[how]
    chunks, _ = await run(app)
    assert said(chunks) == ["wrong", "<discard>", "right", "<end>"]


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_slow_reader_holds_the_model_back(anyio_backend, is_async):
    model = Counting(ids=[None] * 30)
    node = awaiting(lambda: model.ainvoke("hi"))
    if not is_async or anyio_backend == "trio":
        call = (
            (lambda: asyncio.run(model.ainvoke("hi"))) if is_async else lambda: model.invoke("hi")
        )
        node = lambda state: {"reply": call()}  # noqa: E731
    leads = []
    async for part in graph_of(node).stream({}, modes="messages", buffer=2):
        await anyio.sleep(0.002)
        leads.append(len(model.made) - part.seq - 1)
    assert len(leads) == 31
    assert max(leads) <= 4


@asyncio_only
async def test_leaving_the_stream_closes_the_request_and_charges_what_came(provider, llm):
    provider.script("hello world", Stall())
    app = graph_of(awaiting(lambda: llm.ainvoke("hi")))
    with Budget(tokens=100) as budget:
        async with app.stream({}, modes="messages") as parts:
            await anext(parts)
    await provider.requests[0].closed()
    assert (budget.usage.input_tokens, budget.usage.output_tokens) == (count_tokens(["hi"]), 2)


@asyncio_only
@pytest.mark.parametrize("call", [AWAITED["ainvoke"], gathered], ids=["ainvoke", "astream"])
async def test_a_call_that_its_node_cancels_is_discarded(provider, llm, call):
    provider.script("slow", Stall())
    provider.script("quick")
    scope, chunks = anyio.CancelScope(), []

    async def node(state):
        with scope:
            await call(llm)
        await call(llm)

    async for part in graph_of(node).stream({}, modes="messages"):
        chunks.append(part.data)
        scope.cancel()
    assert said(chunks) == ["slow", "<discard>", "quick", "<end>"]


@asyncio_only
async def test_a_call_cancelled_before_its_first_token_holds_no_tokens(provider, llm):
    provider.script(Silence())
    with Budget(tokens=count_tokens(["hi"])) as budget:
        async with anyio.create_task_group() as group:
            group.start_soon(llm.ainvoke, "hi")
            while not provider.requests:
                await anyio.sleep(0.005)
            with pytest.raises(BudgetError, match="under way"):
                budget.check(["hi"])
            group.cancel_scope.cancel()
        await provider.requests[0].closed()
        budget.check(["hi"])


async def test_an_abandoned_thread_stops_at_its_next_token():
    model, ended = Counting(ids=[None] * 1000), threading.Event()

    def node(state):
        try:
            model.invoke("hi")
        finally:
            ended.set()

    async with graph_of(node).stream({}, modes="messages", buffer=1) as parts:
        await anext(parts)
    assert await anyio.to_thread.run_sync(ended.wait, 20)
    assert len(model.made) < 10


@asyncio_only
@pytest.mark.parametrize("is_async", [False, True])
async def test_a_budget_charges_the_providers_usage_and_then_refuses(provider, llm, is_async):
    provider.script("hello", usage=(11, 7))
    app = graph_of(
        awaiting(lambda: llm.ainvoke("hi")) if is_async else lambda s: {"reply": llm.invoke("hi")}
    )
    with Budget(tokens=20) as budget:
        await run(app)
        with pytest.raises(BudgetError, match="gpt-4o-mini"):
            await run(app)
    assert (budget.spent, len(provider.requests)) == (11 + 7, 1)


def test_a_budget_counts_each_call_of_a_batch_outside_any_graph():
    with Budget(tokens=100) as budget:
        Whole().batch(["hi", "hi"])
    assert budget.usage == Usage(16, 6)


@asyncio_only
async def test_a_model_that_never_waits_still_lets_its_reader_run(anyio_backend):
    model = Breathless(ids=[None] * 30, seconds=0.002)
    async with graph_of(awaiting(lambda: model.ainvoke("hi"))).stream(
        {}, modes="messages"
    ) as parts:
        ahead = [len(model.made) - part.seq async for part in parts]
    assert max(ahead) < 8
