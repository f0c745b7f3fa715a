"""The chat that is served. A user's message says how its turn goes."""

import asyncio
import operator
from typing import Annotated

import msgspec

from stepstream import START, MessageChunk, Runtime, StateGraph

REPLY = [f"word{number} " for number in range(6)]
TOKEN_SECONDS = 0.02
PLANNED = "a failure that the soak asked for"


class Chat(msgspec.Struct):
    messages: Annotated[list[str], operator.add] = []


def screen(state: Chat, rt: Runtime) -> None:
    """A plain function, so that worker threads are under load too."""
    if state.messages[-1] == "ask":
        rt.sync.interrupt("approve", "Shall I answer?", answer=bool)


async def reply(state: Chat, rt: Runtime) -> dict:
    for word in REPLY:
        await rt.emit(MessageChunk(rt.task_id, word))
        if state.messages[-1] == "fail":
            raise ConnectionError(PLANNED)
        await asyncio.sleep(3600 if state.messages[-1] == "hang" else TOKEN_SECONDS)
    return {"messages": ["".join(REPLY)]}


chat = StateGraph(Chat).add_node(screen).add_node(reply)
chat.add_edge(START, "screen").add_edge("screen", "reply")
