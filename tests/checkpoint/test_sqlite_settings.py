"""Who may read a SQLite store's files, how they are synced, and which SQLite will do."""

import fcntl
import os
import sqlite3
import stat
from contextlib import closing

import anyio
import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint.backends.sqlite import database
from tests.checkpoint.postgres.kit import write

SIDE_FILES = ["runs.db", "runs.db-owner", "runs.db-scrub", "runs.db-shm", "runs.db-wal"]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own thread does the work


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture(params=[0o000, 0o077], ids=oct)
def umask(request):
    before = os.umask(request.param)
    yield
    os.umask(before)


async def status_of_every_file(path):
    """Use the store at `path` so that it has each kind of side file."""
    async with open_store(path) as store:
        await write(store, "t")
        with closing(sqlite3.connect(path)) as reader:
            reader.execute("BEGIN")
            reader.execute("SELECT 1 FROM stepstream_log").fetchall()
            await store.delete("t")
            files = sorted(path.parent.iterdir())
            assert ["-".join(file.name.split("-")[:2]) for file in files] == SIDE_FILES
            return [file.stat() for file in files]


async def modes(path):
    return {stat.S_IMODE(status.st_mode) for status in await status_of_every_file(path)}


async def test_a_new_store_is_private(path, umask):
    assert await modes(path) == {0o600}


@pytest.mark.parametrize("mode", [0o600, 0o664], ids=oct)
async def test_side_files_take_the_mode_that_a_store_has(path, umask, mode):
    path.touch()
    path.chmod(mode)
    assert await modes(path) == {mode}


async def test_side_files_that_are_there_already_follow_a_change_of_mode(path):
    path.touch()
    path.chmod(0o644)
    with closing(sqlite3.connect(path)) as other:
        async with open_store(path) as store:
            await write(store, "t")
            other.execute("SELECT 1 FROM stepstream_log").fetchall()  # which keeps the WAL
        path.chmod(0o600)
        assert await modes(path) == {0o600}


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give a file away.")
async def test_root_leaves_side_files_that_the_stores_owner_can_use(path):
    path.touch(0o600)
    os.chown(path, 65534, 65534)
    owners = {(status.st_uid, status.st_gid) for status in await status_of_every_file(path)}
    assert owners == {(65534, 65534)}


async def test_commits_reach_the_disk_itself(store):
    def settings(sql):
        return [sql.run(f"PRAGMA {name}")[0][0] for name in ("synchronous", "fullfsync")]

    assert await store.read(settings) == [2, 1]


async def test_an_old_sqlite_is_refused_before_a_file_is_made(path, monkeypatch):
    async with open_store(path) as store:
        monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
        with pytest.raises(StoreError, match=r"needs SQLite 3\.32 or later.*has 3\.31\.1"):
            await write(store, "t")
        assert not path.exists()
        monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 32, 0))
        assert await write(store, "t") == ["hello", "seen"]


async def test_writers_take_turns_by_a_lock_that_covers_their_checkpoints(path):
    """That keeps them from the WAL-reset bug, which needs a commit during another's checkpoint."""

    def is_locked(sql):
        try:
            fcntl.flock(wal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    async with open_store(path) as store:
        await write(store, "t", "a")
        with open(f"{path}-wal", "rb") as wal:
            assert await store.write(is_locked)
            assert not await store.read(is_locked)  # so now the test has the lock
            with anyio.move_on_after(0.1) as wait:
                await store.delete("t")
            assert wait.cancelled_caught
        assert await store.info("t") is None


async def test_a_file_that_stays_locked_is_an_error(path, monkeypatch):
    async with open_store(path) as store:
        await write(store, "t", "a")
        with closing(sqlite3.connect(path)) as other, monkeypatch.context() as patch:
            other.execute("BEGIN IMMEDIATE")
            patch.setattr(database, "_BUSY_SECONDS", 0.05)
            with pytest.raises(StoreError, match="another connection has kept the database locked"):
                await store.fork("t")
        assert await write(store, "t", "b") == ["a", "seen", "b", "seen"]
