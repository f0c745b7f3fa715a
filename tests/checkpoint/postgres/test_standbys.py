"""A connection that has landed on a standby is left for the primary."""

import subprocess

import anyio
import pytest
from psycopg_pool import ConnectionPool

from stepstream import StoreError, open_store
from stepstream.checkpoint.backends.postgres import database, sources
from tests.checkpoint.postgres.kit import notebook, notes_of, write
from tests.servers import Postgres, Server, query


class Standby(Postgres):
    """A copy of `primary` that follows it."""

    def __init__(self, primary):
        Server.__init__(self)
        self._initdb = primary._initdb
        copy = [self._initdb.with_name("pg_basebackup"), "-d", primary.url()]
        options = ["-D", "data", "-R", "--checkpoint=fast", "--no-sync"]
        subprocess.run([*copy, *options], cwd=self.folder, check=True, **self._account)


@pytest.fixture(scope="module")
def servers():
    with Postgres() as primary:
        notebook(store := open_store(primary.url())).sync.invoke({}, thread="seed")
        anyio.run(store.close)
        with Standby(primary) as standby:
            yield primary, standby


def url_of(first, second):
    return first.url().replace(f":{first.port}/", f":{first.port},127.0.0.1:{second.port}/")


async def test_a_write_waits_for_the_primary_rather_than_settle_on_a_standby(servers):
    primary, standby = servers

    async def start_later():
        await anyio.sleep(0.3)
        await anyio.to_thread.run_sync(primary.start)

    async with open_store(url_of(primary, standby)) as store, anyio.create_task_group() as group:
        await write(store, "away", "a")
        primary.stop()
        group.start_soon(start_later)
        assert await write(store, "away", "b") == ["a", "seen", "b", "seen"]


async def test_the_primary_is_found_when_a_standby_is_named_first(servers):
    primary, standby = servers
    async with open_store(url_of(standby, primary)) as store:
        assert await write(store, "second") == ["hello", "seen"]


async def test_a_reader_that_began_on_a_standby_moves_to_the_primary(servers, monkeypatch):
    primary, standby = servers
    async with open_store(url_of(primary, standby)) as store:
        primary.stop()
        try:
            assert await notes_of(store, "seed") == ["seen"]
        finally:
            primary.start()
        monkeypatch.setattr(sources, "_STANDBY_SECONDS", 0)
        assert await store.changes(limit=1)  # which a standby refuses


async def test_a_pool_is_rid_of_its_connections_to_a_standby(servers):
    primary, standby = servers
    with ConnectionPool(standby.url(), min_size=2) as pool:
        pool.wait()
        pool.conninfo = primary.url()  # as when a host name is pointed at the new primary
        async with open_store(pool) as store:
            assert await write(store, "pooled") == ["hello", "seen"]


async def test_a_standby_alone_can_be_read_and_refuses_writes(servers, monkeypatch):
    monkeypatch.setattr(database, "_SHORT_RETRY_SECONDS", 0)
    async with open_store(servers[1].url()) as store:
        assert await notes_of(store, "seed") == ["seen"]
        with pytest.raises(StoreError, match="takes no writes: it is a standby"):
            await write(store, "t")
        assert await notes_of(store, "seed") == ["seen"]


async def test_a_session_that_began_while_the_database_was_read_only_is_left(
    postgres_server, postgres_url
):
    """Hosted services set this during a failover, and when a disk is nearly full."""
    change = f"ALTER DATABASE {postgres_url.rpartition('/')[2]} SET default_transaction_read_only"
    async with open_store(postgres_url) as store:
        await write(store, "t", "a")
    query(postgres_server.url(), f"{change} = on")
    async with open_store(postgres_url) as store:
        await store.threads()
        query(postgres_server.url(), f"{change} = off")
        assert await write(store, "t", "b") == ["a", "seen", "b", "seen"]
