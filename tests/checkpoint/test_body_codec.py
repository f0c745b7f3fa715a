"""Every body passes through the store's codec, on its way in and on its way out."""

import pytest

from stepstream import open_store
from stepstream.checkpoint import Store, replicate
from stepstream.checkpoint.sql.tables import TABLES
from stepstream.extend import BodyCodec
from stepstream.runs import Runs
from stepstream.runs.queues import mailbox
from stepstream.runs.tables import RunTables
from stepstream.testing import StoreConformance
from tests.checkpoint.postgres.kit import notebook, notes_of, until, write
from tests.checkpoint.test_upgrade import execute

MARK = b"reversed:"


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own thread does the work


class Reversing(BodyCodec):
    def encode(self, body):
        return MARK + body[::-1]

    def decode(self, stored):
        assert stored.startswith(MARK)
        return stored.removeprefix(MARK)[::-1]


def reversing(where):
    return Store(open_store(where).queue.database, codec=Reversing())


@pytest.mark.slow
class TestWithACodec(StoreConformance):
    @pytest.fixture
    def connect(self, tmp_path):
        return lambda: reversing(tmp_path / "runs.db")


async def test_every_body_is_stored_encoded_and_read_back(where):
    async def held(state):
        async def is_released():
            return released

        await until(is_released)

    released, long = False, "secret" * 2000
    async with reversing(where) as store, Runs({"g": notebook(None, held)}, store) as runs:
        for thread in ("snapshot", "pruned", "deleted"):
            await write(store, thread, long)
        await store.prune("pruned")
        await store.delete("deleted")
        await store.fork("snapshot", to="fork")
        first = await runs.start("g", {"notes": ["a"]}, thread="t", modes="values")
        second = await runs.start("g", {"notes": ["b"]}, thread="t", if_busy="wait")
        task, order = (
            mailbox.TaskRef(first.run, "order", "box"),
            mailbox.Order("box", [], 1, frozenset(), frozenset(), 0, []),
        )
        await store.write(lambda sql: mailbox.TASKS.insert(sql, [mailbox.order_row(task, order)]))
        await store.write(lambda sql: mailbox.add_group(task, 1, [mailbox.Begun()], sql))
        assert await store.read(lambda sql: mailbox.find_order(first.run, "order", sql)) == order
        assert await store.read(lambda sql: mailbox.read_groups("box", 1, sql)) == [
            [mailbox.Begun()]
        ]
        waiting = bodies(where)  # an input is kept only until its run starts
        released = True
        assert (await runs.wait(second.run)).status == "completed"
    for column, ended in bodies(where).items():
        assert {body[: len(MARK)] for body in waiting[column] + ended} == {MARK}, column

    async with reversing(where) as store, open_store(":memory:") as plain:
        async with Runs({"g": notebook(None, held)}, store) as runs:
            events = [event async for batch in await runs.follow(first.run) for event in batch]
        assert b'"notes":["a"]' in events[0].json
        await replicate(store, plain)
        for each in (store, plain):
            assert await notes_of(each, "t") == ["a", "b"]
            for thread in ("snapshot", "pruned", "fork"):
                assert await notes_of(each, thread) == [long, "seen"]


def bodies(where):
    """What the database holds in each column that is marked as a body."""
    found = {}
    for table in (*TABLES, *RunTables.tables):
        for name in (name for name, column in table.columns.items() if column.is_body):
            rows = execute(where, f"SELECT {name} FROM {table.name} WHERE {name} IS NOT NULL")
            found[table.name, name] = [body for (body,) in rows]
    return found
