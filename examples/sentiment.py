"""Branches on a review's sentiment, and asks a person when the model is unsure.

    OPENAI_API_KEY=... python examples/sentiment.py "Well, it arrived."

MODEL and API_BASE choose another model, as in chat.py.
"""

import os
import sys
from typing import Literal

from msgspec import Struct

from stepstream import START, Resume, ResumeError, Retry, Runtime, StateGraph, open_store
from stepstream.llm import Model

Sentiment = Literal["positive", "negative"]


class Verdict(Struct):
    sentiment: Sentiment | Literal["unsure"]


class Review(Struct):
    text: str
    sentiment: Sentiment | Literal["unsure"] = "unsure"
    reply: str = ""


model = Model(os.environ.get("MODEL", "openai/gpt-4o-mini"), api_base=os.environ.get("API_BASE"))


async def classify(review: Review) -> dict[str, str]:
    task = "Give the review's sentiment. If it is mixed or unclear, say that you are unsure."
    verdict = await model.chat([("system", task), review.text], output=Verdict, quiet=True)
    return {"sentiment": verdict.sentiment}


async def ask(review: Review, rt: Runtime) -> dict[str, str]:
    # A node of its own, since it runs again after the answer and the model's call should not.
    question = f"Is {review.text!r} positive or negative?"
    return {"sentiment": await rt.interrupt("sentiment", question, answer=Sentiment)}


async def thank(review: Review) -> dict[str, str]:
    reply = await model.chat([("system", "Thank this customer in one sentence."), review.text])
    return {"reply": reply.content}


async def apologize(review: Review) -> dict[str, str]:
    reply = await model.chat([("system", "Apologize to this customer briefly."), review.text])
    return {"reply": reply.content}


def by_sentiment(review: Review) -> str:
    return review.sentiment


BRANCHES = {"positive": "thank", "negative": "apologize"}
graph = StateGraph(Review).add_node(classify).add_node(ask).add_node(thank).add_node(apologize)
graph.add_edge(START, "classify")
graph.add_conditional_edges("classify", by_sentiment, {**BRANCHES, "unsure": "ask"})
graph.add_conditional_edges("ask", by_sentiment, BRANCHES)


def main(text: str) -> None:
    app = graph.compile(store=open_store(":memory:"), retry=Retry()).sync
    result = app.invoke({"text": text})
    while result.status == "waiting":
        [question] = result.interrupts
        answer = input(f"{question.value} ").strip().lower()
        try:
            result = app.invoke(Resume({question.id: answer}), thread=result.thread)
        except ResumeError:
            print("Type positive or negative.")
    print(f"{result.state.sentiment}: {result.state.reply}")


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or "Well, it arrived.")
