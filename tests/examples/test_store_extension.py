"""The example's notes go with their thread, on both databases."""

import anyio
import pytest

from examples.store_extension import Notes, add_note, graph, main, notes_on
from stepstream import open_store
from tests.checkpoint.conftest import where  # noqa: F401
from tests.servers import postgres_url  # noqa: F401


async def test_it_prints_the_notes_that_are_left(where, capsys):  # noqa: F811
    await main(where)
    assert capsys.readouterr().out.splitlines() == [
        "ticket-1: []",
        "ticket-2: ['Too vague.', 'Asked the warehouse.']",
    ]


async def test_two_stores_add_notes_at_once_but_none_to_a_missing_thread(where):  # noqa: F811
    first, second = (open_store(where, extensions=[Notes()]) for _ in range(2))
    async with first, second:
        await graph.compile(store=first).invoke({"question": "?"}, thread="t")
        async with anyio.create_task_group() as group:
            for number, store in enumerate([first, second] * 5):
                group.start_soon(add_note, store, "t", str(number))
        assert sorted(await notes_on(first, "t")) == list("0123456789")
        with pytest.raises(LookupError):
            await add_note(first, "missing", "lost")
