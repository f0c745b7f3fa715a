"""Several modes in one stream, told apart with `match`."""

import asyncio

import msgspec

from stepstream import (
    START,
    CustomPart,
    MessageChunk,
    MessagesPart,
    Runtime,
    StateGraph,
    UpdatesPart,
    ValuesPart,
)


class State(msgspec.Struct):
    text: str = ""


async def reverse(state: State, rt: Runtime) -> dict[str, str]:
    words = state.text.split()[::-1]
    await rt.emit({"words": len(words)})
    for word in words:
        await rt.emit(MessageChunk("reply", f" {word}"))
    await rt.emit(MessageChunk("reply", kind="end"))
    return {"text": " ".join(words)}


graph = StateGraph(State)
graph.add_node(reverse)
graph.add_edge(START, "reverse")


async def main() -> None:
    app = graph.compile()
    async for part in app.stream(
        {"text": "one two three"}, modes=["values", "updates", "custom", "messages"]
    ):
        match part:
            case ValuesPart(data=state, step=step):
                print(f"state at step {step}: {state.text}")
            case CustomPart(data={"words": words}):
                print(f"{words} words to come:", end="")
            case MessagesPart(data=MessageChunk(kind="text", text=text)):
                print(text, end="", flush=True)
            case MessagesPart(data=MessageChunk(kind="end")):
                print()
            case UpdatesPart(data=update):
                print(f"update: {update}")


if __name__ == "__main__":
    asyncio.run(main())
