"""Claims last while their process lives. A lease takes ten seconds to run out, so cases share."""

import os
import signal
from functools import partial

import anyio
import psycopg
import pytest

from stepstream import ThreadConflictError, open_store
from tests.checkpoint.postgres.kit import notebook, notes_of, noting, until, worker
from tests.servers import query

pytestmark = pytest.mark.slow

LONG_ENOUGH = 12  # seconds, for a lease that is not renewed to expire


async def take_over(url, thread):
    async def is_free():
        return not (await store.info(thread)).running

    async with open_store(url) as store:
        await until(is_free)
        await notebook(store, noting("from the heir")).invoke(None, thread=thread)


async def assert_heir_won(url, thread):
    async with open_store(url) as store:
        assert await notes_of(store, thread) == ["input", "from the heir"]


async def assert_is_held(url, thread):
    async with open_store(url) as store:
        with pytest.raises(ThreadConflictError):
            await notebook(store).invoke(None, thread=thread)


async def killed(url):
    async with worker(url, "t") as writer:
        assert await writer.line() == "in the node"
        await assert_is_held(url, "t")
        writer.process.kill()
        await writer.process.wait()
    # By the server's clock, so that a slow machine cannot fail this.
    assert query(url, "SELECT expires < now() + '15 s' FROM stepstream_leases") == [(True,)]
    await take_over(url, "t")
    await assert_heir_won(url, "t")


async def frozen(url, holding_locks):
    async def is_blocked():
        return query(url, waiting)

    waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() \
AND wait_event = 'relation'"
    # A large step takes a snapshot, so its commit is not all sent at once.
    async with worker(url, "t", *(["large"] if holding_locks else [])) as writer:
        assert await writer.line() == "in the node"
        with psycopg.connect(url) as obstacle:
            if holding_locks:  # its commit takes the thread's lock, then stops at this table
                obstacle.execute("LOCK stepstream_threads")
                await writer.go_on()
                await until(is_blocked)
            writer.process.send_signal(signal.SIGSTOP)
            # A signal takes a moment, in which the commit could slip past the lifted obstacle.
            os.waitid(os.P_PID, writer.process.pid, os.WSTOPPED | os.WNOWAIT)
        await take_over(url, "t")
        await assert_heir_won(url, "t")
        writer.process.send_signal(signal.SIGCONT)
        if not holding_locks:
            await writer.go_on()
        assert await writer.line() == "ThreadConflictError"
    await assert_heir_won(url, "t")


async def cut_off_halfway_through_a_statement(url, relay):
    async with worker(relay.url, "t") as writer:
        assert await writer.line() == "in the node"
        relay.arm(b"from the worker", relay.stall_halfway)
        await writer.go_on()
        await take_over(url, "t")
        relay.resume()
        assert await writer.line() == "ThreadConflictError"
    await assert_heir_won(url, "t")


async def test_writers_that_stop_lose_their_threads(postgres_server, postgres_url, relay):
    cases = [killed, partial(frozen, holding_locks=False), partial(frozen, holding_locks=True)]
    urls = [postgres_server.create_database() for _ in cases]
    async with anyio.create_task_group() as group:
        group.start_soon(cut_off_halfway_through_a_statement, postgres_url, relay)
        for case, url in zip(cases, urls, strict=True):
            group.start_soon(case, url)
    for url in urls:
        postgres_server.drop_database(url)


async def test_a_node_that_blocks_its_loop_keeps_its_thread(pooled_url):
    """On the hardest footing: an async pool of that very loop, behind PgBouncer."""
    async with worker(pooled_url, "t", "pool") as writer:
        assert await writer.line() == "in the node"
        await anyio.sleep(LONG_ENOUGH)
        await assert_is_held(pooled_url, "t")
        await writer.go_on()
        assert await writer.line() == "done"
