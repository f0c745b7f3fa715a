"""A chat for a server or worker that tests kill. Importing it stops chunks being stored on a timer.

So a chunk that follows its message's first is sure to be lost, until its task ends.
"""

import os

import anyio

from stepstream import START, MessageChunk, StateGraph
from stepstream.llm import AgentState, Message
from stepstream.runs.journal import notifier

notifier._BATCH_SECONDS = notifier._BATCH_SECONDS_IF_READ_HERE = 3600


async def tell(state, rt):
    """Says "Once upon a", and " time" when the file that the user names exists."""
    id = f"told by {os.getpid()}"
    for word in ("Once", " upon", " a"):
        await rt.emit(MessageChunk(id, word))
        await anyio.sleep(0.01)
    while not await anyio.Path(state.messages[0].content).exists():
        await anyio.sleep(0.01)
    await rt.emit(MessageChunk(id, " time"))
    await rt.emit(MessageChunk(id, "", "end"))
    return {"messages": Message("assistant", "Once upon a time", id)}


story = StateGraph(AgentState).add_node(tell).add_edge(START, "tell").compile()
