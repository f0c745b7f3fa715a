"""A graph to watch in the inspector. It needs no key and no network.

    stepstream serve examples/showcase.py:briefing --inspect

It researches each angle of a topic in a subgraph, streams a draft, revises it until the critic is
content, and asks before it publishes. Sleeps stand in for the work, and PACE=0 leaves them out.
"""

import operator
import os
import re
from typing import Annotated

import anyio
import msgspec

from stepstream import START, MessageChunk, Retry, Runtime, Send, StateGraph

PACE = float(os.environ.get("PACE", "1"))


class Request(msgspec.Struct):
    topic: str = "Tidal power"
    angles: list[str] = msgspec.field(default_factory=lambda: ["cost", "output", "wildlife"])


class Briefing(Request):
    notes: Annotated[list[str], operator.add] = []
    sections: list[str] = []
    draft: str = ""
    revisions: int = 0
    score: float = 0.0
    published: bool = False


class Inquiry(msgspec.Struct):
    angle: str
    sources: int = 0
    notes: Annotated[list[str], operator.add] = []


async def work(seconds: float) -> None:
    await anyio.sleep(seconds * PACE)


async def plan(state: Briefing) -> dict[str, int]:
    await work(0.4)
    return {"revisions": 0}


def each_angle(state: Briefing) -> list[Send]:
    return [Send("research", {"angle": angle}, key=angle) for angle in state.angles]


async def search(state: Inquiry, rt: Runtime) -> dict[str, int]:
    await work(0.12 * len(state.angle))
    if state.angle == "cost" and rt.attempt == 1:
        raise ConnectionError("The archive hung up.")  # a retry, for the timeline
    await rt.emit({"sources found": len(state.angle)})
    return {"sources": len(state.angle)}


async def summarise(state: Inquiry) -> dict[str, list[str]]:
    await work(0.1 * state.sources)
    return {"notes": [f"{state.sources} sources on {state.angle}"]}


async def outline(state: Briefing) -> dict[str, list[str]]:
    await work(0.9)
    return {"sections": ["Summary", *(angle.title() for angle in state.angles)]}


async def write(state: Briefing, rt: Runtime) -> dict[str, object]:
    text = f"{state.topic} deserves a closer look. We read {', '.join(state.notes) or 'nothing'}."
    if state.revisions:
        text += (
            "\n\nThey agree on more than they dispute. We recommend a small pilot, with a review"
            " after its first year, before any larger commitment."
        )
    message = f"draft-{state.revisions}"
    for word in re.findall(r"\S+\s*", text):
        await rt.emit(MessageChunk(message, word))
        await work(0.05)
    await rt.emit(MessageChunk(message, kind="end"))
    return {"draft": text, "revisions": state.revisions + 1}


async def critique(state: Briefing) -> dict[str, float]:
    await work(0.5)
    return {"score": 0.9 if "recommend" in state.draft else 0.6}


def verdict(state: Briefing) -> str:
    return "good" if state.score > 0.8 else "revise"


async def publish(state: Briefing, rt: Runtime) -> dict[str, bool]:
    question = f"Publish the briefing on {state.topic}?"
    return {"published": await rt.interrupt("approve", question, answer=bool)}


research = StateGraph(Inquiry).add_node(search, retry=Retry(delay=0.1 * PACE)).add_node(summarise)
research.add_edge(START, "search").add_edge("search", "summarise")

graph = StateGraph(Briefing, input=Request)
graph.add_node(plan).add_node("research", research.compile()).add_node(outline)
graph.add_node(write).add_node(critique).add_node(publish)
graph.add_edge(START, "plan").add_edge("plan", "outline")
graph.add_conditional_edges("plan", each_angle, ["research"])
graph.add_edge(["research", "outline"], "write", wait="live").add_edge("write", "critique")
graph.add_conditional_edges("critique", verdict, {"revise": "write", "good": "publish"})
briefing = graph.compile()
