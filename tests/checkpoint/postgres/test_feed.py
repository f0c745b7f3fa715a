"""The feed of changes neither skips a slow transaction nor waits for one."""

import anyio
import psycopg
import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint import replicate
from tests.checkpoint.postgres.kit import notes_of, write
from tests.servers import query


def places(changes):
    return [(change.record.thread, change.record.position) for change in changes]


async def test_a_transaction_that_commits_late_is_not_skipped(postgres_url, relay):
    async with open_store(relay.url) as slow, open_store(postgres_url) as fast:
        async with anyio.create_task_group() as group:
            relay.arm(b"a slow note", relay.stall_halfway)
            group.start_soon(write, slow, "slow", "a slow note")
            assert await anyio.to_thread.run_sync(relay.fired.wait, 30)
            await write(fast, "fast")
            early = await fast.changes()
            relay.resume()
        await write(fast, "fast")
        assert places(early) == [("fast", 1), ("fast", 2)]
        late = await fast.changes(early[-1].cursor)
        assert places(late) == [("slow", 1), ("slow", 2), ("fast", 3), ("fast", 4)]
        for number, change in enumerate(late, 1):
            assert places(await fast.changes(change.cursor)) == places(late[number:])


async def test_an_unrelated_open_transaction_holds_nothing_back(postgres_server, postgres_url):
    async with open_store(postgres_url) as source, open_store(":memory:") as target:
        with psycopg.connect(postgres_server.url()) as unrelated:
            unrelated.execute("SELECT pg_current_xact_id()")
            await write(source, "t")
            await replicate(source, target)
            assert await notes_of(target, "t") == ["hello", "seen"]
        assert await replicate(source, target) == 0


async def test_a_reader_among_writers_sees_each_record_once_and_in_order(postgres_url):
    async def chat(thread):
        async with open_store(postgres_url) as store:
            for _ in range(25):
                await write(store, thread)

    seen, cursor = [], None
    async with open_store(postgres_url) as reader, anyio.create_task_group() as group:
        for thread in "abcd":
            group.start_soon(chat, thread)
        with anyio.fail_after(60):
            while len(seen) < 4 * 50:
                seen += await reader.changes(cursor, limit=5)
                cursor = seen[-1].cursor if seen else None
    for thread in "abcd":
        assert [at for name, at in places(seen) if name == thread] == list(range(1, 51))


@pytest.mark.parametrize("cursor", ["7", "1-2-x", f"1-1-{10**17}", f"1-1-{10**30}", 7])
async def test_a_cursor_from_elsewhere_is_refused(postgres_url, cursor):
    async with open_store(postgres_url) as store:
        with pytest.raises(StoreError, match="not a cursor"):
            await store.changes(cursor)


async def test_a_dump_restored_into_a_younger_cluster_keeps_its_order(postgres_url):
    async with open_store(postgres_url) as store, open_store(":memory:") as copy:
        await write(store, "t", "a")
        await replicate(store, copy)
        await store.close()
        query(postgres_url, "UPDATE stepstream_log SET xid = xid + 1000000")
        await write(store, "t", "b")
        assert places(await store.changes()) == [("t", 1), ("t", 2), ("t", 3), ("t", 4)]
        await replicate(store, copy)
        assert await notes_of(copy, "t") == ["a", "seen", "b", "seen"]
