"""A value that many tasks share is stored and loaded once."""

import operator
from typing import Annotated

from msgspec import Struct

from stepstream import START, Send, StateGraph, open_store

ROWS = [{"text": f"{number:0100}"} for number in range(500)]


class State(Struct):
    rows: list[dict[str, str]] = []
    seen: Annotated[list[int], operator.add] = []


async def test_sends_share_a_large_field_through_a_snapshot(tmp_path):
    objects = set()

    async def look(arg):
        assert arg["context"]["rows"] == ROWS
        objects.add(id(arg["context"]["rows"]))
        return {"seen": [arg["number"]]}

    def scatter(state):
        return [Send("look", {"number": n, "context": {"rows": state.rows}}) for n in range(200)]

    graph = StateGraph(State).add_node(look).add_conditional_edges(START, scatter)
    path = tmp_path / "runs.db"
    async with open_store(path) as store:
        await graph.compile(store=store).invoke({"rows": ROWS}, thread="t", steps=0)
    assert path.stat().st_size < 500_000  # the rows take 54 kB, and would for each Send
    async with open_store(path) as store:
        result = await graph.compile(store=store).invoke(None, thread="t")
    assert result.state.seen == list(range(200))
    assert len(objects) == 1
