"""An agent that looks up orders freely, and refunds one only once a person has approved.

    OPENAI_API_KEY=... python examples/agent_approval.py "Order 1042 arrived broken. Refund it."

MODEL and API_BASE choose another model, as in chat.py.
"""

import os
import sys

from stepstream import Interrupt, Resume, Retry, open_store
from stepstream.llm import Decision, Model, ToolError, agent

PRICES = {1042: 120, 1043: 35}


def look_up(order: int) -> dict[str, int]:
    """Find what an order cost.

    Args:
        order: The order's number.
    """
    if order not in PRICES:
        raise ToolError(f"There is no order {order}.")
    return {"order": order, "paid": PRICES[order]}


def refund(order: int, amount: int) -> str:
    """Pay money back to the customer.

    Args:
        order: The order's number.
        amount: Whole euros, at most what the order cost.
    """
    if not 0 < amount <= look_up(order)["paid"]:
        raise ToolError("The amount must be above 0, and at most what the order cost.")
    print(f"Refunded {amount} for order {order}.")
    return "Refunded."


model = Model(os.environ.get("MODEL", "openai/gpt-4o-mini"), api_base=os.environ.get("API_BASE"))
graph = agent(
    model,
    [look_up, refund],
    system="You handle refunds. Look an order up before you refund it.",
    approve=["refund"],
)


def decide(question: Interrupt) -> Decision:
    print(f"The agent wants to call {question.value['tool']} with {question.value['arguments']}.")
    typed = input("Type yes, or else say why not: ").strip()
    return Decision(True) if typed.lower() in ("y", "yes") else Decision(False, reason=typed)


def main(request: str) -> None:
    app = graph.compile(store=open_store(":memory:"), retry=Retry(), max_steps=20).sync
    result = app.invoke({"messages": request})
    while result.status == "waiting":
        answers = {question.id: decide(question) for question in result.interrupts}
        result = app.invoke(Resume(answers), thread=result.thread)
    print(result.state.messages[-1].content)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "Order 1042 arrived broken. Refund it.")
