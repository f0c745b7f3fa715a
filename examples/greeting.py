"""A greeting that pauses between two nodes, and is continued from its checkpoint."""

import asyncio

import msgspec

from stepstream import END, START, StateGraph, open_store


class State(msgspec.Struct):
    name: str = "world"
    greeting: str = ""


async def greet(state: State) -> dict[str, str]:
    return {"greeting": f"Hello, {state.name}"}


async def exclaim(state: State) -> dict[str, str]:
    return {"greeting": state.greeting + "!"}


graph = StateGraph(State)
graph.add_node(greet)
graph.add_node(exclaim)
graph.add_edge(START, "greet")
graph.add_edge("greet", "exclaim")
graph.add_edge("exclaim", END)


async def main() -> None:
    # With a path for ":memory:", another process could make the second call.
    async with open_store(":memory:") as store:
        app = graph.compile(store=store)

        result = await app.invoke({"name": "Ada"}, thread="ada", pause_before="exclaim")
        print(f"{result.status} before {result.next[0]}: {result.state.greeting}")

        result = await app.invoke(None, thread="ada")  # None continues the thread
        print(f"{result.status}: {result.state.greeting}")


if __name__ == "__main__":
    asyncio.run(main())
