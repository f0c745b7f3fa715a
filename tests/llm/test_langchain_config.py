"""What a run hands down to LangChain's models and tools, and the tags that they hand up."""

import subprocess
import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.runnables import RunnableConfig, RunnableLambda, ensure_config
from langchain_core.tools import tool
from msgspec import Struct

from stepstream import START, GraphError, StateGraph
from stepstream.llm import FakeModel, agent
from stepstream.llm.langchain import as_model, use_callbacks
from stepstream.otel import Tracing
from tests.llm.langchain_support import llm, provider  # noqa: F401
from tests.llm.provider import Call
from tests.test_otel import Spans

# ruff: noqa: F811 - the fixtures are imported


class State(Struct):
    pass


class Tracer(BaseCallbackHandler):
    def __init__(self):
        self.seen = []

    def on_chat_model_start(self, serialized, messages, *, metadata, **_):
        self.seen.append(("model", metadata.get("thread_id")))

    def on_tool_start(self, serialized, text, *, metadata, **_):
        self.seen.append(("tool", metadata.get("thread_id")))


@tool
def thread(config: RunnableConfig) -> str:
    """Name the thread."""
    return config["configurable"].get("thread_id", "none")


def fake(**fields):
    return GenericFakeChatModel(messages=iter(["Hi"] * 9), **fields)


def single(node):
    return StateGraph(State).add_node("node", node).add_edge(START, "node")


def call_both(state):
    fake().bind(seed=1).invoke("Hello")
    thread.invoke({})


async def test_callbacks_reach_an_agents_model_and_tools_once(provider, llm, store):
    provider.script(Call("thread", "{}"))
    provider.script("Done.")
    run, own = Tracer(), Tracer()
    app = agent(llm.with_config(callbacks=[own]), [thread]).compile(store=store)
    result = await app.invoke({"messages": "Go."}, thread="t", callbacks=[run])
    assert run.seen == [("model", "t"), ("tool", "t"), ("model", "t")]
    assert own.seen == [("model", "t")] * 2
    assert result.state.messages[2].content == "t"


async def test_a_tool_has_the_thread_with_no_callbacks(store):
    app = agent(FakeModel([FakeModel.call("thread"), "Done."]), [thread]).compile(store=store)
    result = await app.invoke({"messages": "Go."})
    assert result.state.messages[2].content == result.thread
    assert ensure_config()["configurable"] == {}


async def test_callbacks_reach_subgraphs_and_end_with_their_run():
    outer, inner = Tracer(), Tracer()
    called = single(call_both).compile()

    async def call(state):
        await called.invoke({}, callbacks=[inner, outer])
        await called.invoke({})

    app = single(single(call).compile()).compile()
    async for _ in app.stream({}, callbacks=outer):
        fake().invoke("The reader's own call")
    await app.invoke({}, callbacks=[])
    both = [("model", None), ("tool", None)]
    assert (outer.seen, inner.seen) == (both * 3, both * 2)


def test_callbacks_reach_blocking_runs_and_come_from_a_chain_around_them():
    given, inherited = Tracer(), Tracer()
    app = single(call_both).compile()
    chain = RunnableLambda(lambda _: list(app.sync.stream({}, callbacks=[given])))
    chain.invoke(None, {"callbacks": [inherited]})
    app.sync.invoke({}, callbacks=[given])
    call_both(None)
    assert (len(given.seen), len(inherited.seen)) == (4, 2)


async def test_callbacks_can_be_entered_around_each_node():
    tracer = Tracer()
    graph = single(single(call_both).compile())
    await graph.compile(around=lambda rt: use_callbacks([tracer])).invoke({})
    assert len(tracer.seen) == 2


async def test_what_is_no_handler_is_refused():
    with pytest.raises(GraphError, match="LangChain's callback handlers, not function"):
        await single(call_both).compile().invoke({}, callbacks=[call_both])


def test_callbacks_are_never_ignored_for_lack_of_an_import():
    code = """if True:
        from typing import TypedDict
        from stepstream import START, GraphError, StateGraph

        def node(state):
            from langchain_core.tools import tool
            tool("one", description="One.")(lambda: 1).invoke({})

        app = StateGraph(TypedDict("S", {})).add_node(node).add_edge(START, "node").compile()
        try:
            app.sync.invoke({}, callbacks=[print])
        except GraphError:
            print("refused")
        from langchain_core.callbacks import BaseCallbackHandler

        class Handler(BaseCallbackHandler):
            def on_tool_start(self, *args, **more):
                print("reached")

        app.sync.invoke({}, callbacks=[Handler()])
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["refused", "reached"], done.stderr


async def test_chunks_carry_the_tags_of_the_model_and_of_the_call():
    def ask(state):
        model = fake(tags=["own"])
        (RunnableLambda(str) | model).invoke("Hello", {"tags": ["chain"]})
        as_model(model.with_config(tags=["bound"])).sync.chat("Hello", tags=["call"])
        as_model(model.with_config(tags=["nostream"])).sync.chat("Hello")
        fake().invoke("Hello", {"tags": ["langsmith:nostream"]})

    parts = single(ask).compile().stream({}, modes="messages")
    tags = [sorted(part.data.tags) async for part in parts]
    each = [["chain", "own"], ["bound", "call", "own"], ["langsmith:nostream"]]
    assert tags == [call for call in each for _ in ("text", "end")]


async def test_a_models_span_names_its_provider_and_server(provider, llm):
    provider.script("Hi")
    spans = Spans()
    await agent(llm).compile(around=Tracing(provider=spans.provider)).invoke({"messages": "Hi"})
    [span] = spans.named("chat gpt-4o-mini")
    assert span.attributes["gen_ai.provider.name"] == "openai"
    assert span.attributes["server.address"] == "127.0.0.1"
    assert span.attributes["gen_ai.response.model"] == "gpt-4o-mini"
