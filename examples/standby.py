"""A standby takes over an order when the primary's machine is lost.

Run it with: python examples/standby.py
"""

import asyncio
import operator
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from stepstream import START, Runtime, StateGraph, open_store
from stepstream.checkpoint import replicate


class Order(msgspec.Struct):
    item: str = ""
    done: Annotated[list[str], operator.add] = []


async def reserve(order: Order, rt: Runtime) -> dict:
    print(f"{rt.context}: reserving the {order.item}")
    return {"done": ["reserved"]}


async def charge_card(site: str) -> str:
    print(f"{site}: charging the card")
    return "paid"


async def ship(order: Order, rt: Runtime) -> dict:
    receipt = await rt.once("charge", charge_card, rt.context)
    if rt.context == "primary":
        await rt.emit("the machine hangs")
        await asyncio.Event().wait()
    print(f"{rt.context}: shipping the {order.item}")
    return {"done": [receipt, "shipped"]}


graph = StateGraph(Order)
graph.add_node("reserve", reserve)
graph.add_node("ship", ship)
graph.add_edge(START, "reserve")
graph.add_edge("reserve", "ship")
app = graph.compile()


async def main(folder: Path) -> None:
    async with open_store(folder / "standby.db") as standby:
        async with open_store(folder / "primary.db") as primary:
            # Usually a process of its own, which needs none of the code above.
            follower = asyncio.create_task(replicate(primary, standby, follow=True))
            run = app.with_store(primary).stream(
                {"item": "lamp"}, thread="order-1", context="primary", modes="custom"
            )
            async with run as parts:
                print(f"primary: {(await anext(parts)).data}")

            # What had not reached the standby would be done again. Here, all of it arrives.
            follower.cancel()
            with suppress(asyncio.CancelledError):
                await follower
            await replicate(primary, standby)
        (folder / "primary.db").unlink()

        async for info in standby.threads(where={"status": "paused"}):
            result = await app.with_store(standby).invoke(
                None, thread=info.thread, context="standby"
            )
            print(f"{info.thread} is {result.status}: {', '.join(result.state.done)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
