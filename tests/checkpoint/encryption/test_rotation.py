"""Encrypting a plain store, and changing a store's key."""

import anyio
import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint import prepare_for_key, replicate, rotate_keys
from stepstream.checkpoint.encryption import status, sweep
from stepstream.extend import BYTES, BodyColumn, Column, InsertTarget, StoreExtension, Table
from tests.checkpoint.encryption.kit import NEW, OLD, SECRET, check_whole, everything_in, fill
from tests.checkpoint.postgres.kit import notes_of, write
from tests.checkpoint.test_upgrade import execute

from_either = pytest.mark.parametrize("old", [[], [OLD]], ids=["plain", "encrypted"])


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own thread does the work


@pytest.fixture(autouse=True)
def in_small_steps(monkeypatch):
    monkeypatch.setattr(status, "RECHECK_SECONDS", 0.05)
    monkeypatch.setattr(sweep, "_ROWS_PER_BATCH", 4)
    monkeypatch.setattr(sweep, "_BYTES_PER_BATCH", 15_000)


async def rotate(where, keys, on_progress=None):
    async with open_store(where, key=keys) as store:
        return await rotate_keys(store, on_progress)


@from_either
async def test_afterwards_the_new_key_alone_reads_all(where, old):
    async with open_store(":memory:") as source:
        await write(source, "copied")
        async with open_store(where, key=old) as store:
            run = await fill(store)
            await replicate(source, store)
            changes = await store.changes()
        done = await rotate(where, [NEW, *old])
        assert done.rows > len(changes)
        assert done.plain_rows == (0 if old else done.rows)
        stored = everything_in(where)
        digests = [change.record.digest for change in changes]
        assert not any(text.encode() in stored for text in (SECRET, *digests))
        async with open_store(where, key=NEW) as store:
            await check_whole(store, run)
            assert await store.changes() == changes
            assert await replicate(source, store) == 0
    assert (await rotate(where, NEW)).rows == 0
    async with open_store(where, key=old) as store:
        with pytest.raises(StoreError, match="key"):
            await write(store, "late")


@from_either
async def test_it_can_be_stopped_anywhere_and_run_again(where, old):
    class Stopped(Exception):
        pass

    def stop(progress):
        if progress.rows:
            raise Stopped

    async with open_store(where, key=old) as store:
        run = await fill(store)
    for _ in range(6):
        with pytest.raises(Stopped):
            await rotate(where, [NEW, *old], stop)
        async with open_store(where, key=[NEW, *old]) as store:
            await check_whole(store, run)
    await rotate(where, [NEW, *old])
    async with open_store(where, key=NEW) as store:
        await check_whole(store, run)


@from_either
async def test_processes_go_on_writing_meanwhile(where, old, monkeypatch):
    monkeypatch.setattr(status, "RECHECK_SECONDS", 0.5)
    turns, is_done = dict.fromkeys("abc", 0), False

    async def chat(store, thread):
        while not is_done:
            await write(store, thread, SECRET)
            await store.prune(thread, keep=3)
            turns[thread] += 1
            await anyio.sleep(0.01)

    async with open_store(where, key=old) as store:
        await write(store, "before", SECRET)
    async with open_store(where, key=[*old, NEW]) as store:
        await prepare_for_key(store)
        async with anyio.create_task_group() as group:
            for thread in turns:
                await write(store, thread, SECRET)
                group.start_soon(chat, store, thread)
            await rotate(where, [NEW, *old])
            is_done = True
    assert SECRET.encode() not in everything_in(where)
    async with open_store(where, key=NEW) as store:
        for thread, count in turns.items():
            assert await notes_of(store, thread) == [SECRET, "seen"] * (count + 1)
        assert await store.changes()


@pytest.mark.no_reloading  # one of its stores is locked out by the end
async def test_a_prepared_store_is_shared_until_it_is_encrypted(where):
    async with open_store(where) as without, open_store(where, key=NEW) as keyed:
        await write(without, "t", "a")
        await prepare_for_key(keyed)
        await write(keyed, "t", "b")
        await write(without, "t", "c")
        await rotate(where, NEW)
        with pytest.raises(StoreError, match="no key"):
            await write(without, "new")
        assert (await notes_of(keyed, "t"))[::2] == ["a", "b", "c"]


@pytest.mark.parametrize(("keys", "message"), [([], "no key"), (NEW, "wrong key")])
async def test_without_the_stores_key_nothing_changes(where, keys, message):
    async with open_store(where, key=OLD) as store:
        await write(store, "t")
    with pytest.raises(StoreError, match=message):
        await rotate(where, keys)
    async with open_store(where, key=OLD) as store:
        assert await write(store, "t") == ["hello", "seen"] * 2


async def test_a_damaged_row_is_named_and_holds_up_no_other(where):
    async with open_store(where, key=OLD) as store:
        for thread in ("bad", "good"):
            await write(store, thread)
    execute(where, "UPDATE stepstream_log SET body = substr(body, 1, 40) WHERE thread = 'bad'")
    with pytest.raises(StoreError, match=r"'bad'.* is damaged"):
        await rotate(where, [NEW, OLD])
    async with open_store(where, key=NEW) as store:
        assert await notes_of(store, "good") == ["hello", "seen"]
        await store.delete("bad")
    await rotate(where, [NEW, OLD])


@pytest.mark.parametrize("is_cache", [False, True])
async def test_an_extensions_rows_are_done_without_its_code(where, is_cache):
    columns = {"id": Column(BYTES, "PRIMARY KEY"), "text": Column(BYTES, is_body=True)}
    table = Table("notes", columns, is_cache=is_cache)
    notes = type("Notes", (StoreExtension,), {"name": "notes", "tables": [table]})()

    def read(sql):
        rows = sql.run("SELECT text, id FROM notes")
        return [BodyColumn(table, "text").decode(sql, *row) for row in rows], sql.codec.hash(b"a")

    async with open_store(where, extensions=[notes]) as store:
        await store.write(lambda sql: InsertTarget(table).insert(sql, [(b"\0", b"text")]))
        _, plain_hash = await store.read(read)
    await rotate(where, NEW)
    async with open_store(where, key=NEW, extensions=[notes]) as store:
        texts, keyed_hash = await store.read(read)
    assert texts == ([] if is_cache else [b"text"])
    assert keyed_hash != plain_hash
