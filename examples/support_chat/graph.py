"""The agent: what it knows, and the tools that it runs on the server."""

import operator
from typing import Annotated

from msgspec import Struct

from stepstream import Command, StateGraph
from stepstream.llm import (
    AgentState,
    ChatModel,
    InjectedState,
    Message,
    Messages,
    ToolError,
    agent,
)

SYSTEM = (
    "You are the support assistant of Kettle & Leaf, a tea shop. Be brief and friendly, and write "
    "plain text with no Markdown. When the customer asks about an order, show it on their page "
    "and look it up. They are asked to confirm each return, so do not ask them yourself."
)


class Order(Struct, frozen=True):
    number: int
    item: str
    price: str
    is_delivered: bool
    tracking: str


ORDERS = {
    order.number: order
    for order in [
        Order(1044, "Jasmine tea", "€14", False, "It is on its way, and due on Friday."),
        Order(1043, "Cast-iron teapot", "€58", True, "It was left with a neighbour on Monday."),
        Order(1042, "Glass tea set", "€32", True, "It was delivered last week."),
    ]
}


class Support(AgentState):
    returns: Annotated[list[int], operator.add] = []
    """The orders that are being sent back. The page shows them."""


class Input(Struct):
    """All that a page may write. Without this it could add to `returns` with no approval."""

    messages: Messages = []


def look_up_order(number: int) -> Order:
    """Find what was ordered, and where the parcel is.

    Args:
        number: The order's number.
    """
    if number not in ORDERS:
        raise ToolError(f"There is no order {number}.")
    return ORDERS[number]


def start_return(number: int, returns: Annotated[list[int], InjectedState("returns")]) -> Command:
    """Send a delivered order back, for a refund.

    Args:
        number: The order's number.
    """
    order = look_up_order(number)
    if not order.is_delivered:
        raise ToolError(f"Order {number} has not been delivered yet.")
    if number in returns:
        raise ToolError(f"Order {number} is being returned already.")
    result = Message("tool", f"The return is booked, and {order.price} will be refunded.")
    return Command(update={"returns": [number], "messages": result})


def support_agent(model: ChatModel) -> StateGraph[Support]:
    """The page's own tool, `show_order`, needs no mention here: it comes with each request."""
    return agent(
        model,
        [look_up_order, start_return],
        system=SYSTEM,
        approve=["start_return"],
        state=Support,
        input=Input,
    )
