"""A damaged store gives an error that says where, and never a wrong state."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint import replicate
from stepstream.testing.workload import contents, counter, notes_of, write
from tests.servers import query

pytestmark = pytest.mark.no_reloading

BULK = "x" * 10_000  # enough to bring on a snapshot

DAMAGE = {
    "cut": "UPDATE stepstream_log SET body = substr(body, 1, length(body) - 1)",
    "swapped": "UPDATE stepstream_log SET body = (SELECT body FROM stepstream_log "
    "WHERE thread = 't' AND position = 1)",
    "status": "UPDATE stepstream_log SET status = 'waiting'",
    "missing": "DELETE FROM stepstream_log",
}


@pytest.fixture
def anyio_backend():
    return "trio"


def tamper(where, statement):
    if str(where).startswith("postgresql://"):
        return query(where, statement)
    with closing(sqlite3.connect(where, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.fixture
async def store(where):
    async with open_store(where) as store:
        yield store


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("position", [2, 3])
async def test_a_damaged_record_is_named_and_harms_no_other_thread(store, where, damage, position):
    await write(store, "t", "a", "b", "c")
    await write(store, "other", "x")
    tamper(where, f"{DAMAGE[damage]} WHERE thread = 't' AND position = {position}")
    app, named = counter(store), f"Record {position} of thread 't'"
    for use in (
        lambda: app.get_state("t"),
        lambda: app.history("t"),
        lambda: app.invoke({}, thread="t"),
        lambda: app.update_state("t", {"left": 1}),
        lambda: store.fork("t"),
    ):
        with pytest.raises(StoreError, match=named):
            await use()
    await write(store, "other", "y")
    assert await notes_of(store, "other") == ["x", "y"]
    rescued = await app.fork("t", at=position - 1)
    assert rescued.state.notes == ["a", "b"][: position - 1]
    assert await store.delete("t")


@pytest.mark.parametrize("damage", ["cut", "missing"])
async def test_damage_is_not_replicated_and_holds_up_no_other_thread(store, where, damage):
    await write(store, "t", "a", "b", "c")
    await write(store, "other", "x")
    tamper(where, f"{DAMAGE[damage]} WHERE thread = 't' AND position = 2")
    async with open_store(":memory:") as replica:
        with pytest.raises(StoreError, match="Record 2 of thread 't'"):
            await replicate(store, replica)
        assert [await notes_of(replica, thread) for thread in ("t", "other")] == [["a"], ["x"]]
        await store.delete("t")
        await replicate(store, replica)
        assert await contents(replica) == await contents(store)


async def test_prune_never_drops_good_records_for_a_damaged_one(store, where):
    await write(store, "t", "a", "b", "c")
    tamper(where, f"{DAMAGE['cut']} WHERE position = 3")
    with pytest.raises(StoreError, match="Record 3 of thread 't'"):
        await store.prune("t")
    assert (await counter(store).get_state("t", at=2)).state.notes == ["a", "b"]


async def test_a_damaged_snapshot_is_only_a_lost_cache(store, where):
    await write(store, "t", "a", BULK, "c")
    assert tamper(where, "SELECT position FROM stepstream_snapshots") == [(2,)]
    tamper(where, "UPDATE stepstream_snapshots SET body = substr(body, 1, 500)")
    assert await notes_of(store, "t") == ["a", BULK, "c"]


@pytest.mark.parametrize("damage", ["cut", "missing"])
async def test_a_damaged_base_is_named(store, where, damage):
    await write(store, "t", "a", "b", "c")
    await store.prune("t", keep=2)
    tamper(where, f"{DAMAGE[damage]} WHERE position = 2")
    with pytest.raises(StoreError, match="Record 2 of thread 't'"):
        await notes_of(store, "t")


async def test_replicate_names_a_missing_base(store, where):
    await write(store, "t", "a", "b")
    await store.prune("t")
    tamper(where, f"{DAMAGE['missing']} WHERE position = 2")
    async with open_store(":memory:") as replica:
        with pytest.raises(StoreError, match="of thread 't' is missing"):
            await replicate(store, replica)


async def test_a_damaged_copy_holds_up_no_other_thread(store, where):
    async with open_store(":memory:") as source:
        await write(source, "t", "a", "b")
        await replicate(source, store)
        tamper(where, f"{DAMAGE['cut']} WHERE position = 1")
        await source.prune("t")
        await write(source, "other", "x")
        with pytest.raises(StoreError, match="Record 1 of thread 't'"):
            await replicate(source, store)
        assert await notes_of(store, "other") == ["x"]
        await store.delete("t")
        await replicate(source, store)
        assert await contents(store) == await contents(source)


async def test_a_damaged_marker_is_named(store, where):
    await write(store, "t", "a")
    await store.delete("t")
    tamper(where, DAMAGE["cut"])
    with pytest.raises(StoreError, match="'t'"):
        await store.changes()


async def test_damaged_metadata_is_named_and_a_fork_mends_it(store, where):
    await counter(store).invoke({}, thread="t", metadata={"user": "ann"})
    tamper(where, "UPDATE stepstream_threads SET metadata = substr(metadata, 1, 5)")
    with pytest.raises(StoreError, match="metadata of thread 't'"):
        await store.threads()
    await store.fork("t")
    await store.delete("t")
    assert [info.metadata async for info in store.threads()] == [{"user": "ann"}]


@pytest.mark.parametrize("value", ["7", "'text'", "CAST(x'ff00' AS TEXT)"])
@pytest.mark.parametrize("column", ["body", "kind", "time", "digest"])
async def test_a_sqlite_column_of_the_wrong_type_is_named(tmp_path, column, value):
    async with open_store(tmp_path / "runs.db") as store, open_store(":memory:") as replica:
        await write(store, "t", "a", "b", "c")
        await write(store, "other", "x")
        statement = f"UPDATE stepstream_log SET {column} = {value} WHERE position = 2"
        tamper(tmp_path / "runs.db", statement)
        with pytest.raises(StoreError, match="Record 2 of thread 't'"):
            await notes_of(store, "t")
        with pytest.raises(StoreError, match="Record 2 of thread 't'"):
            await replicate(store, replica)


async def test_a_cut_sqlite_file_is_an_error(tmp_path):
    async with open_store(path := tmp_path / "runs.db") as store:
        await write(store, "t", BULK, BULK + "y")
    path.write_bytes(path.read_bytes()[:-10_000])
    async with open_store(path) as store:
        with pytest.raises(StoreError, match=r"runs\.db"):
            await notes_of(store, "t")


async def test_a_follower_skips_nothing_after_its_source_is_restored_from_a_backup(tmp_path):
    source = open_store(path := tmp_path / "runs.db")
    async with open_store(":memory:") as replica:
        async with source:
            await write(source, "t", "a")
        shutil.copy(path, tmp_path / "backup")
        async with source:
            await write(source, "lost", "x", "y")
            await replicate(source, replica)
        shutil.copy(tmp_path / "backup", path)
        async with source:
            await write(source, "new", "n")
            await write(source, "t", "b")
            await replicate(source, replica)
        found = [await notes_of(replica, thread) for thread in ("t", "new", "lost")]
        assert found == [["a", "b"], ["n"], ["x", "y"]]
