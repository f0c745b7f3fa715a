"""A server that says nothing, though its machine still answers, holds nobody for long."""

import os
import signal
import time
from contextlib import ExitStack, suppress

import anyio
import pytest
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepstream import StoreError, open_store
from stepstream.checkpoint.backends.postgres import database, pools, wire
from tests.checkpoint.postgres.kit import notebook, notes_of, noting, until, write
from tests.servers import query

SESSIONS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database() \
AND backend_type = 'client backend' AND pid <> pg_backend_pid()"


@pytest.fixture
def impatient(monkeypatch):
    """Shortens the waits for a silent server. Call it once the tables exist."""

    def shorten():
        monkeypatch.setattr(wire, "SILENCE_SECONDS", 0.5)
        monkeypatch.setattr(pools, "CONNECT_SECONDS", 0.5)

    return shorten


@pytest.fixture
def freeze(postgres_url):
    """Stops the backends that now serve the test's database, until the test ends."""

    def thaw(pid):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)

    def freeze():
        for (pid,) in query(postgres_url, SESSIONS):
            with suppress(ProcessLookupError):  # one of an earlier query, on its way out
                os.kill(pid, signal.SIGSTOP)
                frozen.callback(thaw, pid)

    with ExitStack() as frozen:
        freeze.end = frozen.close
        yield freeze


async def test_a_run_leaves_a_frozen_backend_for_another(postgres_url, freeze, impatient):
    async def stall(state):
        impatient()
        freeze()
        return {"notes": ["during"]}

    async with open_store(postgres_url) as store:
        await notebook(store, stall, noting("after")).invoke({}, thread="t")
        freeze.end()  # the commit that it was sent must not be stored now
        assert await write(store, "t") == ["during", "after", "hello", "seen"]
    async with open_store(postgres_url) as store:
        assert await notes_of(store, "t") == ["during", "after", "hello", "seen"]


async def test_a_pools_check_of_a_frozen_backend_is_left_behind(postgres_url, freeze, impatient):
    check = ConnectionPool.check_connection
    with ConnectionPool(postgres_url, min_size=1, max_size=2, check=check) as pool:
        pool.wait()
        async with open_store(pool) as store:
            await store.threads()
            impatient()
            freeze()
            assert await write(store, "t") == ["hello", "seen"]
            freeze.end()

            async def is_whole():
                stats = pool.get_stats()
                return stats["pool_available"] == stats["pool_size"]

            await until(is_whole)


async def test_a_blocked_loop_is_not_taken_for_a_stalled_server(
    postgres_url, impatient, monkeypatch
):
    async def block():
        time.sleep(1)

    check = AsyncConnectionPool.check_connection
    async with AsyncConnectionPool(postgres_url, min_size=1, open=False, check=check) as pool:
        async with open_store(pool) as store, anyio.create_task_group() as group:
            await store.threads()
            monkeypatch.setattr(pools, "CONNECT_SECONDS", 0.1)
            monkeypatch.setattr(database, "RETRY_SECONDS", 0)
            group.start_soon(block)
            assert await store.info("t") is None


async def test_a_large_deletion_may_be_silent_for_longer(postgres_url, impatient):
    async with open_store(postgres_url) as store:
        await write(store, "t")
        query(
            postgres_url,
            "CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN PERFORM pg_sleep(0.8); RETURN NULL; END'; "
            "CREATE TRIGGER dawdle AFTER DELETE ON stepstream_log EXECUTE FUNCTION dawdle()",
        )
        impatient()
        assert await store.delete("t")


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_cancelling_gets_out_and_the_thread_is_freed_later(postgres_url, relay, monkeypatch):
    async def cancel_once_stalled():
        await anyio.to_thread.run_sync(relay.fired.wait)
        monkeypatch.setattr(database, "_STALL_SECONDS", 0.1)
        group.cancel_scope.cancel()

    async def is_free():
        return not (await other.info("t")).running

    relay.arm(b"the output", relay.stall_before)
    began = time.monotonic()
    async with anyio.create_task_group() as group, open_store(relay.url) as store:
        group.start_soon(cancel_once_stalled)
        await notebook(store, noting("the output"), noting("more")).invoke({}, thread="t")
    assert time.monotonic() - began < wire.SILENCE_SECONDS
    relay.resume()
    async with open_store(postgres_url) as other:
        await until(is_free)
        assert await notes_of(other, "t") == ["the output"]


@pytest.mark.slow
async def test_every_call_fails_within_twenty_seconds_of_a_stall(relay):
    async def fails(call, *arguments):
        with pytest.raises(StoreError, match="cannot be reached"):
            await call(*arguments)

    async with open_store(relay.url) as store:
        app = notebook(store, noting("the output"))
        relay.arm(b"the output", relay.stall_before)
        async with anyio.create_task_group() as group:
            group.start_soon(fails, lambda: app.invoke({}, thread="t"))
            await anyio.to_thread.run_sync(relay.fired.wait)
            began = time.monotonic()
            for thread in "abcde":
                group.start_soon(fails, store.info, thread)
        assert 15 < time.monotonic() - began < 22
        relay.resume()
        assert (await app.invoke(None, thread="t")).state.notes == ["the output"]
