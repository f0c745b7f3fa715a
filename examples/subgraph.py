"""A subgraph started once for each name. A part's namespace says which one it comes from."""

import asyncio
import operator
from typing import Annotated

import msgspec

from stepstream import START, Send, StateGraph


class Guest(msgspec.Struct):
    name: str = ""
    badges: Annotated[list[str], operator.add] = []  # shared with the parent, so handed back


class Party(msgspec.Struct):
    names: list[str] = []
    badges: Annotated[list[str], operator.add] = []


async def tidy(guest: Guest) -> dict[str, str]:
    return {"name": guest.name.title()}


async def make_badge(guest: Guest) -> dict[str, list[str]]:
    return {"badges": [f"Hi, {guest.name}"]}


def each_guest(party: Party) -> list[Send]:
    return [Send("welcome", {"name": name}, key=name) for name in party.names]


welcome = StateGraph(Guest)
welcome.add_node(tidy)
welcome.add_node(make_badge)
welcome.add_edge(START, "tidy")
welcome.add_edge("tidy", "make_badge")

graph = StateGraph(Party)
graph.add_node("welcome", welcome.compile())
graph.add_conditional_edges(START, each_guest, ["welcome"])


async def main() -> None:
    async with graph.compile().stream({"names": ["ada", "alan"]}) as parts:
        async for part in parts:
            print(part.namespace, part.data)
    print(parts.result.state.badges)


if __name__ == "__main__":
    asyncio.run(main())
