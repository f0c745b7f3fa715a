"""A branch on state, run from plain code through `app.sync`."""

from typing import Literal

import msgspec

from stepstream import START, StateGraph


class Refund(msgspec.Struct):
    amount: int = 0
    decision: str = ""


def by_amount(refund: Refund) -> Literal["approve", "review"]:
    """The return type tells `compile` where this router can go."""
    return "approve" if refund.amount <= 100 else "review"


def approve(refund: Refund) -> dict[str, str]:
    return {"decision": "approved"}


def review(refund: Refund) -> dict[str, str]:
    return {"decision": "sent for review"}


graph = StateGraph(Refund)
graph.add_node(approve)
graph.add_node(review)
graph.add_conditional_edges(START, by_amount)


def main() -> None:
    app = graph.compile()
    for amount in (40, 900):
        print(f"{amount}: {app.sync.invoke({'amount': amount}).state.decision}")


if __name__ == "__main__":
    main()
