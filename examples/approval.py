"""A refund that waits for a person's approval, however often the process restarts.

    python examples/approval.py        # asks, and exits
    python examples/approval.py yes    # a new process takes the answer

The thread lives in approvals.db. Delete that file to start again.
"""

import sys

from msgspec import Struct

from stepstream import START, Resume, Runtime, StateGraph, open_store


class Refund(Struct):
    order: int
    amount: int
    ticket: str = ""
    outcome: str = "undecided"


def open_ticket(order: int) -> str:
    print(f"Opened ticket T-{order}.")
    return f"T-{order}"


def pay(amount: int) -> None:
    print(f"Paid {amount}.")


async def review(state: Refund, rt: Runtime) -> dict[str, str]:
    # After the answer this node runs again from its top. `once` keeps it from opening two tickets.
    ticket = await rt.once("ticket", open_ticket, state.order)
    question = f"Refund {state.amount} for order {state.order}?"
    if not await rt.interrupt("approve", question, answer=bool):
        return {"ticket": ticket, "outcome": "declined"}
    await rt.once("pay", pay, state.amount)
    return {"ticket": ticket, "outcome": "refunded"}


graph = StateGraph(Refund).add_node(review).add_edge(START, "review")


def main(answer: str | None) -> None:
    app = graph.compile(store=open_store("approvals.db")).sync
    thread = "refund-1042"

    result = app.get_state(thread)
    if result.status == "new":
        result = app.invoke({"order": 1042, "amount": 120}, thread=thread)
    elif result.status == "paused":  # the last process died partway
        result = app.invoke(None, thread=thread)
    elif result.status == "waiting" and answer in ("yes", "no"):
        result = app.invoke(Resume({result.interrupts[0].id: answer == "yes"}), thread=thread)

    if result.status == "waiting":
        print(result.interrupts[0].value, "Run this again with yes or no.")
    else:
        refund = result.state
        print(f"Order {refund.order}: {refund.outcome} (ticket {refund.ticket}).")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else None)
