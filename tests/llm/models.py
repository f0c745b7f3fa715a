"""Small graphs and helpers for the tests of `Model`."""

import pytest
from msgspec import Struct

from stepstream import START, StateGraph
from stepstream.llm import Message, Messages, ModelError
from tests.llm.provider import Raw, Status, events


class Chat(Struct):
    messages: Messages = []


def graph_of(node, store=None, **options):
    graph = StateGraph(Chat)
    graph.add_node("talk", node, **options)
    graph.add_edge(START, "talk")
    return graph.compile(store=store)


def talker(model, store=None, **options):
    async def talk(state: Chat):
        return {"messages": await model.chat(state.messages)}

    return graph_of(talk, store, **options)


HI = {"messages": "hi"}


async def run(app):
    """The chunks that a run streams, and its last message."""
    stream = app.stream(HI, modes="messages")
    chunks = [part.data async for part in stream]
    return chunks, stream.result.state.messages[-1]


def shown(chunks):
    return [chunk.text if chunk.kind == "text" else f"<{chunk.kind}>" for chunk in chunks]


def search(query: str) -> str:
    """Search the web."""
    return query


def delta(finish=None, **fields):
    """One event of Chat Completions, as a step of a script."""
    head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return Raw({**head, "choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def gemini(*parts, finish="STOP", **fields):
    """A whole response in Gemini's format."""
    candidate = {"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}
    return events({"candidates": [candidate], **fields})


def failure_of(model, messages="hi", **arguments):
    with pytest.raises(ModelError) as caught:
        model.sync.chat(messages, **arguments)
    return caught.value


def sent_by(provider, model, messages="hi", **arguments):
    """The request that a call makes, whatever the provider's format."""
    provider.script(Status(400, "Seen."))
    assert "Seen" in str(failure_of(model, messages, **arguments))
    return provider.requests[-1]


def answered(reply):
    """A conversation that goes on from `reply`, with a result for each of its calls."""
    return ["hi", reply, *(Message("tool", "found", tool_call_id=c.id) for c in reply.tool_calls)]
