"""Removing data beside another connection's read blocks nobody, and the bytes go after it."""

import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import anyio
import pytest

from stepstream import Overwrite, open_store
from stepstream.checkpoint import replicate
from stepstream.checkpoint.backends.sqlite import scrubbing
from stepstream.testing.workload import counter, write
from tests.checkpoint.postgres.kit import until

SECRET = "a secret of some length"


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own threads do the work


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(scrubbing, "_LOOK_SECONDS", 0.02)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


@pytest.fixture
def reader(path):
    """It stays connected after its read, since the last connection's close would do the scrub."""
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        yield connection


def start_reading(reader):
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM stepstream_log").fetchall()


def has_secret(path):
    # In another process, because closing the files here would drop this one's locks.
    return subprocess.run(["grep", "-rqs", SECRET, path.parent]).returncode == 0


async def until_scrubbed(path):
    async def is_scrubbed():
        return not has_secret(path) and not path.with_name("runs.db-scrub").exists()

    await until(is_scrubbed)


async def write_secret(store):
    await write(store, "t", SECRET, SECRET * 1000)
    await counter(store).invoke({"notes": Overwrite([])}, thread="t")


@pytest.mark.parametrize("removal", ["delete", "prune"])
@pytest.mark.parametrize("way", ["directly", "replicate", "apply"])
async def test_a_removal_waits_for_no_reader(path, reader, removal, way):
    async def copy():
        if way == "replicate":
            await replicate(source, store)
        elif way == "apply":
            async for change in source.changes():
                await store.apply(change)

    async with open_store(path) as store, open_store(":memory:") as other:
        source = store if way == "directly" else other
        await write_secret(source)
        await copy()
        start_reading(reader)
        with anyio.fail_after(20):  # waiting for the reader took 30 s
            await getattr(source, removal)("t")
            await copy()
            await write(store, "other", "x")
        assert has_secret(path)
        reader.execute("COMMIT")
        await until_scrubbed(path)


async def test_the_bytes_go_after_the_store_has_closed(path, reader):
    async with open_store(path) as store:
        await write_secret(store)
        start_reading(reader)
        await store.delete("t")
    await anyio.sleep(0.1)
    assert has_secret(path)
    reader.execute("COMMIT")
    await until_scrubbed(path)


def delete_in_another_process(path):
    code = (
        "import asyncio, sys, stepstream as s; asyncio.run(s.open_store(sys.argv[1]).delete('t'))"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)


async def test_an_idle_store_finishes_what_an_ended_process_left(path, reader):
    async with open_store(path) as store:
        await write_secret(store)
        start_reading(reader)
        delete_in_another_process(path)
        assert has_secret(path)
        reader.execute("COMMIT")
        await until_scrubbed(path)


async def test_opening_finishes_what_an_ended_process_left(path, reader, monkeypatch):
    async with open_store(path) as store:
        await write_secret(store)
    await anyio.sleep(0.1)  # for its last look
    start_reading(reader)
    delete_in_another_process(path)
    reader.execute("COMMIT")
    monkeypatch.setattr(scrubbing, "_LOOK_SECONDS", 5)
    async with open_store(path) as store:
        assert await store.threads() == []
        assert not has_secret(path)


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_deletion_whose_caller_was_cancelled_is_scrubbed_too(path):
    def stall(sql):
        is_stalled.set()
        go_on.wait(60)

    is_stalled, go_on = threading.Event(), threading.Event()
    async with open_store(path) as store, anyio.create_task_group() as group:
        await write_secret(store)
        group.start_soon(store.read, stall)
        await anyio.to_thread.run_sync(is_stalled.wait)
        with anyio.move_on_after(0.01):
            await store.delete("t")
        go_on.set()
        await until_scrubbed(path)
