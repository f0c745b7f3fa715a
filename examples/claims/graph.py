"""A claim as a graph. A session is a thread, and each message from the claimant starts a run.

    greet -> classify -> collect -> decide -> summarize <-> review
                 '-> ask <-'

A run enters wherever the stored claim has got to, so one that failed halfway needs no repair.
The run's `context` is the model.
"""

from decimal import Decimal
from typing import Any, Literal, TypeVar

from msgspec import Struct

from stepstream import END, START, Runtime, StateGraph
from stepstream.llm import ChatModel, Messages

from . import rules

T = TypeVar("T")
Update = dict[str, Any]
Kind = Literal["car", "apartment"]
Status = Literal["collecting", "in_review", "approved", "rejected"]

RECENT_MESSAGES = 20
CLASSIFY = """Read this conversation with an insurance claimant. Is the claim about a car or an \
apartment? Answer "unknown" if they have not said, or if it is about something else."""
COLLECT = """Read this conversation with an insurance claimant. Give a one-sentence description \
of the damage, and the total cost in US dollars exactly as they last stated it. Use null for \
anything that they have not said, and for a cost in another currency. Never estimate."""
OUTCOMES = {
    "in_review": "is waiting for a reviewer",
    "approved": "is approved",
    "rejected": "was rejected by a reviewer",
}


class Turn(Struct):
    """All that a caller may write."""

    messages: Messages = []


class Claim(Turn):
    status: Status = "collecting"
    reference: str = ""
    kind: Kind | None = None
    description: str | None = None
    cost: Decimal | None = None


class Classification(Struct):
    kind: Literal["car", "apartment", "unknown"]


class Details(Struct):
    description: str | None
    cost: float | None


async def greet(claim: Claim, rt: Runtime[ChatModel]) -> Update:
    assert rt.thread is not None
    return {"reference": rules.reference_for(rt.thread), **say("Hello! I can file your claim.")}


async def classify(claim: Claim, rt: Runtime[ChatModel]) -> Update:
    if not claimants_words(claim):
        return {}
    found = await read_chat(rt.context, claim, CLASSIFY, Classification)
    return {} if found.kind == "unknown" else {"kind": found.kind}


async def collect(claim: Claim, rt: Runtime[ChatModel]) -> Update:
    found = await read_chat(rt.context, claim, COLLECT, Details)
    update: Update = {}
    if found.description and found.description.strip():
        update["description"] = found.description.strip()
    if found.cost is not None:
        # A bad cost also clears an earlier one, which the claimant may have meant to correct.
        cost = rules.written_cost(found.cost, claimants_words(claim))
        update["cost"] = cost if cost is not None and rules.is_plausible(cost) else None
    return update


async def ask(claim: Claim) -> Update:
    if claim.kind is None:
        return say("Is your claim about a car or an apartment?")
    if claim.description is None:
        return say(f"What happened to your {claim.kind}?")
    return say(
        "What is the total cost? Give one figure in US dollars, "
        f"above $0 and up to ${rules.LARGEST_COST:,}."
    )


async def decide(claim: Claim) -> Update:
    assert claim.cost is not None
    return {"status": "in_review" if rules.needs_review(claim.cost) else "approved"}


async def review(claim: Claim, rt: Runtime[ChatModel]) -> Update:
    approved = None
    while approved is None:
        answer = await rt.interrupt("review", f"Approve or reject {claim.reference}?", answer=str)
        approved = rules.read_verdict(answer)
    return {"status": "approved" if approved else "rejected"}


async def summarize(claim: Claim) -> Update:
    # A template, because a model could promise money that was not approved.
    return say(
        f"Your {claim.kind} claim for ${claim.cost:,.2f} {OUTCOMES[claim.status]}.\n"
        f"Description: {claim.description}\n"
        f"Reference: {claim.reference}"
    )


def say(text: str) -> Update:
    return {"messages": [("assistant", text)]}


def claimants_words(claim: Claim) -> list[str]:
    return [message.content for message in claim.messages if message.role == "user"]


async def read_chat(model: ChatModel, claim: Claim, task: str, output: type[T]) -> T:
    chat = "\n".join(f"{m.role}: {m.content}" for m in claim.messages[-RECENT_MESSAGES:])
    return await model.chat([("system", task), chat], output=output, quiet=True)


def entry(claim: Claim) -> Literal["greet", "classify", "summarize"]:
    if claim.status != "collecting":
        return "summarize"  # the facts are final, so no later message reaches the model
    return "classify" if claim.reference else "greet"


def after_classify(claim: Claim) -> Literal["ask", "collect"]:
    return "ask" if claim.kind is None else "collect"


def after_collect(claim: Claim) -> Literal["ask", "decide"]:
    return "ask" if claim.description is None or claim.cost is None else "decide"


def is_in_review(claim: Claim) -> bool:
    return claim.status == "in_review"


graph = StateGraph(Claim, input=Turn)
graph.add_node(greet).add_node(classify).add_node(collect).add_node(ask)
graph.add_node(decide).add_node(summarize).add_node(review)
graph.add_conditional_edges(START, entry)
graph.add_edge("greet", "classify")
graph.add_conditional_edges("classify", after_classify)
graph.add_conditional_edges("collect", after_collect)
graph.add_edge("decide", "summarize")
graph.add_conditional_edges("summarize", is_in_review, {True: "review", False: END})
graph.add_edge("review", "summarize")
