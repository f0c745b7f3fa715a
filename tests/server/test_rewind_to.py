"""The run option `rewind_to`, on which a chat UI's edits are built."""

import operator
from typing import Annotated

import pytest
from msgspec import Struct

from stepstream import START, StateGraph, open_store
from stepstream.engine import find_onset
from stepstream.errors import GraphError, ResumeError, UpdateError


class Log(Struct):
    items: Annotated[list[int], operator.add] = []


async def nothing(state):
    return None


@pytest.fixture
async def app():
    async with open_store(":memory:") as store:
        yield StateGraph(Log).add_node(nothing).add_edge(START, "nothing").compile(store=store)


async def test_the_rewind_is_stored_with_the_input_or_not_at_all(app):
    first = await app.invoke({"items": [1]}, thread="t")
    second = await app.invoke({"items": [2]}, thread="t")
    with pytest.raises(UpdateError):
        await app.invoke({"items": "bad"}, thread="t", rewind_to=first.checkpoint_id)
    with pytest.raises(ResumeError):
        await app.invoke({}, thread="t", rewind_to=99)
    with pytest.raises(GraphError, match="thread="):
        await app.invoke({}, rewind_to=1)
    assert (await app.get_state("t")).checkpoint_id == second.checkpoint_id
    options = {"thread": "t", "rewind_to": first.checkpoint_id, "modes": "checkpoints"}
    kinds = [part.data.kind async for part in app.stream({"items": [3]}, **options)]
    assert (kinds, (await app.get_state("t")).state.items) == (["rewind", "input", "step"], [1, 3])


async def test_a_search_follows_the_branch_over_many_pages(app):
    async def has_seven(position):
        return 7 in (await app.get_state("t", at=position)).state.items

    first = await app.invoke({"items": [1]}, thread="t")
    await app.invoke({"items": [7]}, thread="t")
    rewound = await app.rewind("t", first.checkpoint_id)
    for item in range(7, 150):
        await app.invoke({"items": [item]}, thread="t")
    onset = await find_onset(app.store, "t", has_seven)
    assert (onset.before, onset.is_pruned) == (rewound.checkpoint_id, False)
