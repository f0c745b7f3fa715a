"""A cancelled run keeps the text that it had streamed, on either event loop."""

import json
import threading

import anyio
from langchain_core.language_models import GenericFakeChatModel
from msgspec import Struct

from stepstream import START, StateGraph
from stepstream.llm import FakeModel, agent, to_message
from stepstream.llm.langchain import LangChainMessages


async def never(request):
    await anyio.sleep_forever()


async def streaming(runs, input, upto):
    """Start a run on the thread "t", and wait until it has sent the text `upto`."""
    run = await runs.start("chat", input, thread="t", modes="messages")
    async for batch in await runs.follow(run.run):
        if upto in [json.loads(event.json)["data"]["text"] for event in batch]:
            break
    return run.run


async def said(runs):
    messages = map(to_message, (await runs.graph("chat").get_state("t")).state.messages)
    return [(message.content, message.is_incomplete) for message in messages]


async def test_a_run_that_replaces_another_comes_after_its_text(make_runs):
    runs = await make_runs({"chat": agent(FakeModel([["Once", " upon", never], "Yes."])).compile()})
    first = await streaming(runs, {"messages": "A story?"}, " upon")
    second = await runs.start("chat", {"messages": "Well?"}, thread="t", if_busy="replace")
    await runs.wait(second.run)
    expected = [("A story?", False), ("Once upon", True), ("Well?", False), ("Yes.", False)]
    assert await said(runs) == expected
    sent = [event.json async for batch in await runs.follow(first) for event in batch]
    assert not any(b"discard" in part for part in sent)


async def test_a_run_that_continues_makes_the_reply_whole(make_runs):
    model = FakeModel([["Once", never], "Once upon a time."])
    runs = await make_runs({"chat": agent(model).compile()})
    await runs.cancel(await streaming(runs, {"messages": "A story?"}, "Once"))
    await runs.wait((await runs.start("chat", thread="t")).run)
    assert [message.content for message in model.requests[1].messages] == ["A story?"]
    assert await said(runs) == [("A story?", False), ("Once upon a time.", False)]


class Theirs(Struct):
    messages: LangChainMessages = []


async def test_the_text_of_a_langchain_model_in_a_plain_node_is_kept(make_runs):
    def reply(state):
        GenericFakeChatModel(messages=iter(["Once upon"])).invoke(state.messages)
        has_stopped.wait()

    has_stopped = threading.Event()
    graph = StateGraph(Theirs).add_node(reply).add_edge(START, "reply")
    runs = await make_runs({"chat": graph.compile()})
    try:
        await runs.cancel(await streaming(runs, {"messages": "A story?"}, "upon"))
    finally:
        has_stopped.set()
    assert await said(runs) == [("A story?", False), ("Once upon", True)]
