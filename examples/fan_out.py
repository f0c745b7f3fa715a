"""A fan-out whose results are keyed by child, then a join with another branch."""

import asyncio
import operator
from typing import Annotated

import msgspec

from stepstream import START, Send, StateGraph


class State(msgspec.Struct):
    chapters: dict[str, str] = {}
    words: Annotated[dict[str, int], operator.or_] = {}  # each child adds its own key
    contents: str = ""
    report: str = ""


def each_chapter(state: State) -> list[Send]:
    return [Send("count", (title, text), key=title) for title, text in state.chapters.items()]


async def count(chapter: tuple[str, str]) -> dict[str, dict[str, int]]:
    title, text = chapter
    return {"words": {title: len(text.split())}}


async def list_contents(state: State) -> dict[str, str]:
    return {"contents": ", ".join(state.chapters)}


async def report(state: State) -> dict[str, str]:
    return {"report": f"{sum(state.words.values())} words in {state.contents}"}


graph = StateGraph(State)
graph.add_node(count)
graph.add_node(list_contents)
graph.add_node(report)
graph.add_conditional_edges(START, each_chapter, ["count"])
graph.add_edge(START, "list_contents")
# "live" does not wait for a branch that cannot run, as count cannot when there are no chapters.
graph.add_edge(["count", "list_contents"], "report", wait="live")


async def main() -> None:
    chapters = {"tides": "The moon pulls the sea", "winds": "Warm air rises"}
    result = await graph.compile().invoke({"chapters": chapters})
    print(result.state.words)
    print(result.state.report)


if __name__ == "__main__":
    asyncio.run(main())
