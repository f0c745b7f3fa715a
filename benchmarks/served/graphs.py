"""What `stepstream serve` is given."""

import asyncio
import time

import msgspec

from stepstream import START, MessageChunk, Runtime, StateGraph


class Reply(msgspec.Struct):
    tokens: int = 0
    first: float = 0.0
    """When the first token is due, by the machine's monotonic clock."""
    gap: float = 0.0


async def speak(state: Reply, rt: Runtime) -> None:
    for number in range(state.tokens):
        # Tokens that are overdue come at once, as they would from a provider's socket.
        if (early := state.first + number * state.gap - time.monotonic()) > 0:
            await asyncio.sleep(early)
        await rt.emit(MessageChunk("reply", f"w{number} "))


async def rush(state: Reply, rt: Runtime) -> None:
    for number in range(state.tokens):
        await rt.emit(MessageChunk("reply", f"w{number} "))


paced = StateGraph(Reply).add_node(speak).add_edge(START, "speak")
fast = StateGraph(Reply).add_node(rush).add_edge(START, "rush")
