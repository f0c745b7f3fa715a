"""A thread of format 1, whose snapshots say nothing of parents, can be rewound and corrected."""

import shutil
from itertools import pairwise
from pathlib import Path

import pytest

from stepstream import open_store
from tests.checkpoint.formats.make_1 import ESSAY, errand, notebook


@pytest.fixture
async def store(tmp_path):
    async with open_store(shutil.copy(Path(__file__).with_name("1.db"), tmp_path)) as opened:
        yield opened


@pytest.mark.parametrize("thread", ["snapshot", "ops"])
async def test_each_checkpoint_follows_from_the_one_before(store, thread):
    history = await notebook(store).history(thread)
    assert len(history) > 1
    assert all(new.parent_id == old.checkpoint_id for new, old in pairwise(history))
    assert history[-1].parent_id is None


async def test_it_is_rewound_to_its_snapshot(store):
    app = notebook(store)
    [(at,)] = await store.read(lambda sql: sql.run("SELECT position FROM stepstream_snapshots"))
    assert (await app.rewind("snapshot", to=at)).parent_id == at
    assert (await app.invoke({"log": ["now"]}, thread="snapshot")).state.log == [ESSAY, "now"]


@pytest.mark.parametrize("thread", ["waiting", "pruned"])
async def test_its_waiting_subgraph_is_corrected_and_rewound(store, thread):
    app = errand(store, pay=lambda: "paid again")
    waiting = await app.get_state(thread)
    [question] = waiting.interrupts
    corrected = await app.update_state(thread, {"log": ["mine"]}, namespace=question.namespace)
    _, before = await app.history(thread, limit=2, namespace=question.namespace)
    assert corrected.parent_id == before.checkpoint_id

    await app.rewind(thread, to=waiting.checkpoint_id)
    [again] = (await app.invoke(None, thread=thread)).interrupts
    assert (again.key, again.namespace) == ("first", question.namespace)  # no answer is kept
    assert again.id != question.id
