"""A LangGraph app that knows nothing of stepstream."""

import asyncio
import os
from pathlib import Path

from langchain_core.messages import AIMessage
from langgraph.config import get_store, get_stream_writer
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

GREETING = os.environ["SHOP_GREETING"]
GREETED = []


class State(MessagesState):
    seen: dict
    paid: str


async def greet(state: State, config):
    given = config["configurable"]
    user = given["langgraph_auth_user"]
    GREETED.append(user.identity)
    get_stream_writer()({"greeting": user.identity})
    await get_store().aput((user.identity, "orders"), "last", {"text": state["messages"][-1].text})
    seen = {name: given.get(name) for name in ("plan", "x-table", "x-api-key")}
    return {"messages": [AIMessage(f"{GREETING}, {user['name']}")], "seen": seen}


async def pay(state: State):
    order = state["messages"][-2].text
    while order.startswith("wait for ") and not Path(order.removeprefix("wait for ")).exists():
        await asyncio.sleep(0.02)
    return {"paid": interrupt("How?") if order == "ask" else "cash"}


till = StateGraph(State).add_node(pay).add_edge(START, "pay").compile()
builder = StateGraph(State).add_sequence([greet, ("till", till)]).add_edge(START, "greet")
graph = builder.compile()


def make(config):
    name = config["configurable"]["langgraph_auth_user"]["name"]
    return StateGraph(State).add_node(name, lambda state: {"paid": name}).add_edge(START, name)


def embed(texts):
    return [[text.count("tea"), text.count("cake")] for text in texts]
