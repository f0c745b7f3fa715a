"""Memory on its way to another store, and through expiry, erasure and changes of key."""

import shutil
import sqlite3
import struct
import time
from contextlib import closing
from datetime import timedelta
from functools import partial

import anyio
import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint import new_key, replicate, rotate_keys
from stepstream.checkpoint.encryption import status
from tests.runs.kit import together, until

from .kit import BRIEF, NOTES, Counts, contents, file_bytes, keys


@pytest.fixture
async def other(tmp_path):
    async with open_store(tmp_path / "other.db") as opened:
        yield opened


@pytest.mark.parametrize("direction", [1, -1])
async def test_items_vectors_and_deletions_reach_a_replica(options, tmp_path, direction):
    embed = Counts()
    ends = [options, {"where": tmp_path / "other.db", "key": new_key()}][::direction]
    async with open_store(**ends[0], embed=embed) as source:
        async with open_store(**ends[1], embed=embed) as target:
            ada = source.memory.for_user("ada")
            await ada.put(NOTES, "a", "tea", ttl=timedelta(days=1))
            for key in ("b", "c", "d"):
                await ada.put(NOTES, key, "cats")
            assert await replicate(source, target) == 4
            await ada.put(NOTES, "b", "dogs")
            await ada.delete(NOTES, "c")
            await ada.delete(NOTES, "d")
            await ada.put(NOTES, "d", "again")
            assert [await replicate(source, target) for _ in range(2)] == [4, 0]

            copy, embed.texts = target.memory.for_user("ada"), []
            assert await copy.search() == await ada.search()
            assert await keys(copy.search(query="dogs")) == ["b", "a", "d"]
            assert embed.texts == ["dogs"]
            assert await contents(target.memory) == {}


async def test_a_follower_misses_nothing_from_writers_at_once(store, options, other):
    await store.memory.put(NOTES, "0", 0)

    async def has_all():
        return len(await contents(other.memory)) == 600

    async with open_store(**options) as second, anyio.create_task_group() as group:
        group.start_soon(partial(replicate, store, other, follow=True))
        writers = [store.memory, second.memory] * 300
        await together(*(partial(each.put, NOTES, str(n), n) for n, each in enumerate(writers)))
        await until(has_all)
        group.cancel_scope.cancel()


async def test_the_later_change_wins_in_both_directions(store, other):
    for key in "abcd":
        await store.memory.put(NOTES, key, "first")
    await replicate(store, other)
    await store.memory.put(NOTES, "a", "earlier")
    await other.memory.put(NOTES, "a", "later")
    await other.memory.put(NOTES, "b", "earlier")
    await store.memory.delete(NOTES, "b")
    await store.memory.delete(NOTES, "c")
    await other.memory.put(NOTES, "c", "later")
    for _ in range(2):
        await replicate(other, store)
        await replicate(store, other)
    wanted = {(NOTES, "a"): "later", (NOTES, "c"): "later", (NOTES, "d"): "first"}
    assert await contents(store.memory) == await contents(other.memory) == wanted
    assert await replicate(other, store) == await replicate(store, other) == 0


async def test_a_restored_source_is_followed_even_if_its_clock_was_ahead(
    tmp_path, other, monkeypatch
):
    path, backup, now = tmp_path / "source.db", tmp_path / "backup.db", time.time_ns
    async with open_store(path) as source:
        await source.memory.put(NOTES, "kept", 1)
    shutil.copy(path, backup)
    async with open_store(path) as source:
        with monkeypatch.context() as patch:
            patch.setattr(time, "time_ns", lambda: now() + 10**12)
            await source.memory.put(NOTES, "lost", 2)
        await replicate(source, other)
    async with open_store(backup) as restored:
        await restored.memory.put(NOTES, "new", 3)
        await restored.memory.delete(NOTES, "kept")
        await replicate(restored, other)
        await replicate(other, restored)
        await restored.memory.put(NOTES, "lost", 4)
        await replicate(restored, other)
        for memory in (restored.memory, other.memory):
            assert await contents(memory) == {(NOTES, "lost"): 4, (NOTES, "new"): 3}


async def test_an_item_that_expires_unseen_goes_from_the_replica_too(store, other):
    await store.memory.put(NOTES, "a", "for good")
    await store.memory.put(NOTES, "b", "brief", ttl=BRIEF)
    await replicate(store, other)
    await store.memory.put(NOTES, "a", "brief", ttl=BRIEF)
    await store.memory.put(NOTES, "b", "renewed")
    for each in (store, other):
        await each.expire(idle=timedelta(days=1))
    assert await store.read(lambda sql: sql.run("SELECT key FROM stepstream_memory")) == [("b",)]
    await replicate(store, other)
    assert await contents(other.memory) == {(NOTES, "b"): "renewed"}


async def test_erasing_a_user_leaves_no_value_or_key_in_either_store(store, other, tmp_path):
    for user in ("ada", "bob"):
        for n in range(6):
            await store.memory.for_user(user).put(NOTES, f"{user}'s key {n}", f"{user}'s value")
        await store.memory.for_user(user).delete(NOTES, f"{user}'s key 0")
    await replicate(store, other)
    assert (await store.erase("ada"))["memory"] == 5
    await store.memory.for_user("ada").put(NOTES, "since", 1)
    await replicate(other, store)
    await replicate(store, other)
    for each in (store, other):
        assert await contents(each.memory.for_user("ada")) == {(NOTES, "since"): 1}
        assert len(await contents(each.memory.for_user("bob"))) == 5
    for name in ("runs.db", "other.db"):
        assert b"ada's" not in file_bytes(tmp_path / name)


async def test_values_and_vectors_are_hidden_and_outlast_a_change_of_key(tmp_path, monkeypatch):
    monkeypatch.setattr(status, "RECHECK_SECONDS", 0.01)
    path, first, second = tmp_path / "runs.db", new_key(), new_key()
    secrets, embed = (b"oolong", struct.pack("<4f", 0.6, 0.8, 0, 0)), Counts()
    value = {"text": "oolong " + "tea " * 3 + "coffee " * 4, "n": 1}
    async with open_store(path, embed=embed) as store:
        await store.memory.put(NOTES, "a", value)
    assert all(secret in file_bytes(path) for secret in secrets)
    for key in ([first], [second, first]):
        async with open_store(path, key=key, embed=embed) as store:
            await rotate_keys(store)
            await store.memory.put(NOTES, "b", value)
            assert not any(secret in file_bytes(path) for secret in secrets)
    async with open_store(path, key=second, embed=embed) as store:
        assert await keys(store.memory.search(query="tea", where={"n": 1})) == ["a", "b"]
    assert len(embed.texts) == 4
    async with open_store(path) as store:
        with pytest.raises(StoreError, match="no key was given"):
            await store.memory.search(where={"n": 1})


async def test_a_value_that_is_moved_to_another_user_is_refused(tmp_path, other):
    path, key = tmp_path / "runs.db", new_key()
    async with open_store(path, key=key) as store:
        await store.memory.for_user("ada").put(NOTES, "a", "secret")
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE stepstream_memory SET owner = ''")
    async with open_store(path, key=key) as store:
        for call in (store.memory.get(NOTES, "a"), replicate(store, other)):
            with pytest.raises(StoreError, match="moved"):
                await call
        await store.memory.delete(NOTES, "a")
        assert await replicate(store, other) == 1
