"""The stepstream graphs that the clients talk to. The agent acts on the user's last words."""

import operator
import os
from collections import Counter, defaultdict
from typing import Annotated

import anyio
from msgspec import Struct

from stepstream import START, Private, Retry, Runtime, StateGraph, get_runtime
from stepstream.llm import FakeModel, Message, agent

released = set()
"""The threads whose held tasks may go on. In another process, the variable RELEASED frees all."""
tries = Counter()
held_on = defaultdict(int)


async def held(*_):
    await held_in(get_runtime().thread)


async def held_in(thread):
    held_on[thread] += 1
    while thread not in released and "RELEASED" not in os.environ:
        await anyio.sleep(0.005)


def pay(amount: int) -> str:
    """Pay."""
    return f"Paid {amount}."


def reply_to(messages):
    prompt = next(message for message in reversed(messages) if message.role == "user")
    if messages[-1].role == "tool":
        return f"Done: {messages[-1].content}"
    tries[prompt.id] += 1
    return {
        "pay": ["Paying.", FakeModel.call("pay", amount=5)],
        "slow": ["Once", held, " upon a time"],
        "flaky": ["Wrong", ConnectionError()] if tries[prompt.id] == 1 else "Right.",
        "think": Message("assistant", "Yes.", reasoning="Hm"),
    }.get(prompt.content, f"Reply {tries[prompt.id]} to {prompt.content}")


async def scripted(call, proceed):
    return await proceed(call.replace(model=FakeModel([reply_to(call.messages)])))


chat = agent(FakeModel([]), [pay], approve=["pay"], around_model=scripted)
chat = chat.compile(retry=Retry(delay=0))


class Order(Struct):
    item: str
    log: Annotated[list[str], operator.add] = []
    approved: bool = False
    secret: Annotated[str, Private] = ""


class OrderInput(Struct):
    item: str
    log: list[str] = []


async def take(state: Order, rt: Runtime) -> dict:
    await rt.emit({"taking": state.item, "context": rt.context})
    if state.item == "slow":
        await held()
    return {"log": [f"took {state.item}"], "secret": "s3cret"}


async def check(state: Order, rt: Runtime) -> dict:
    if state.item == "broken":
        raise ValueError("s3cret text") from KeyError("s3cret cause")
    approved = await rt.interrupt("ok?", state.item, answer=bool) if state.item == "car" else True
    return {"approved": approved, "log": ["checked"]}


review = StateGraph(Order).add_node(check).add_edge(START, "check").compile()
order = StateGraph(Order, input=OrderInput).add_node(take).add_node("review", review)
order = order.add_edge(START, "take").add_edge("take", "review").compile()

GRAPHS = {"chat": chat, "order": order}
