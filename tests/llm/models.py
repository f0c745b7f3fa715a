"""Small graphs for the tests of `Model`."""

from msgspec import Struct

from stepstream import START, StateGraph
from stepstream.llm import Messages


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
