"""The user's own pools, and PgBouncer."""

import anyio
import pytest
import trio
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from stepstream import StoreError, ThreadConflictError, open_store
from stepstream.checkpoint import replicate
from tests.checkpoint.postgres.kit import notebook, notes_of, until, write
from tests.servers import query

SESSION = "SELECT current_setting('lock_timeout') AS timeout, count(*) AS locks FROM pg_locks \
WHERE locktype = 'advisory' AND pid = pg_backend_pid()"


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_pool_is_left_open_and_as_it_was(postgres_url):
    with ConnectionPool(postgres_url, min_size=1, kwargs={"row_factory": dict_row}) as pool:
        async with open_store(pool) as store:
            assert await write(store, "t") == ["hello", "seen"]
            with pytest.raises(ThreadConflictError):  # which ends a transaction early
                await store.fork("t", to="t")
        with pool.connection() as connection:
            assert connection.execute(SESSION).fetchall() == [{"timeout": "0", "locks": 0}]
        assert pool.get_stats()["connections_num"] == 1


async def test_an_async_pool_serves_its_own_loop_and_others(postgres_url):
    async with AsyncConnectionPool(postgres_url, min_size=1, open=False) as pool:
        async with open_store(pool) as store:
            from_trio = await anyio.to_thread.run_sync(trio.run, write, store, "t", "a")
            assert from_trio == ["a", "seen"]
            assert await write(store, "t", "b") == ["a", "seen", "b", "seen"]
        async with pool.connection() as connection:
            assert await (await connection.execute(SESSION)).fetchall() == [("0", 0)]


async def test_a_node_can_have_the_pools_only_connection(postgres_url):
    async def ask(state):
        async with pool.connection() as connection:
            return {"notes": list(await (await connection.execute("SELECT 'mine'")).fetchone())}

    async with AsyncConnectionPool(postgres_url, min_size=1, open=False) as pool:
        async with open_store(pool) as store:
            assert (await notebook(store, ask).invoke({}, thread="t")).state.notes == ["mine"]


async def test_the_lease_is_renewed_in_the_schema_that_the_pool_sets(postgres_url):
    async def expiry():
        return query(postgres_url, "SELECT expires FROM tenant.stepstream_leases")

    async def outlast_a_renewal(state):
        async def is_renewed():
            return await expiry() > first

        first = await expiry()
        with pool.connection():  # the lease must not need it
            await until(is_renewed)

    query(postgres_url, "CREATE SCHEMA tenant")
    with ConnectionPool(
        postgres_url,
        min_size=1,
        kwargs={"autocommit": True},
        configure=lambda connection: connection.execute("SET search_path = tenant"),
    ) as pool:
        async with open_store(pool) as store:
            await notebook(store, outlast_a_renewal).invoke({}, thread="t")
    assert await expiry() == []


async def test_a_pool_whose_connections_have_all_dropped(postgres_server, postgres_url):
    with ConnectionPool(postgres_url, min_size=3) as pool:
        pool.wait()
        async with open_store(pool) as store:
            await write(store, "t", "a")
            postgres_server.restart()
            assert await write(store, "t", "b") == ["a", "seen", "b", "seen"]


@pytest.mark.parametrize("kind", [ConnectionPool, AsyncConnectionPool])
async def test_a_pool_that_is_not_open(postgres_url, kind):
    async with open_store(kind(postgres_url, open=False, name="mine")) as store:
        with pytest.raises(StoreError, match="pool 'mine' is not open"):
            await store.threads()


async def test_a_pool_that_is_not_in_utf8(postgres_url):
    with ConnectionPool(f"{postgres_url}?client_encoding=LATIN1", min_size=1) as pool:
        async with open_store(pool) as store:
            with pytest.raises(StoreError, match="client_encoding=UTF8"):
                await write(store, "é")


async def test_stores_share_two_server_connections_through_pgbouncer(pooled_url):
    async def chat(number):
        async with open_store(pooled_url) as store:
            for turn in range(8):
                await write(store, f"t{number}", str(turn))

    async with anyio.create_task_group() as group:
        for number in range(5):
            group.start_soon(chat, number)
    async with open_store(pooled_url) as store, open_store(":memory:") as copy:
        await store.fork("t0", to="fork")
        await store.prune("t1")
        await store.delete("t2")
        await replicate(store, copy)
        assert {info.thread for info in await copy.threads()} == {"t0", "t1", "t3", "t4", "fork"}
        for info in await copy.threads():
            assert (await notes_of(copy, info.thread))[::2] == list("01234567")


async def test_statements_are_prepared_only_in_a_session_that_is_the_stores_own(
    postgres_url, pooled_url
):
    async def prepared(where):
        async with open_store(where) as store:
            await write(store, "t")
            return await store.read(lambda sql: sql.run("SELECT 1 FROM pg_prepared_statements"))

    assert await prepared(postgres_url)
    assert not await prepared(pooled_url)
    with ConnectionPool(postgres_url, min_size=1, max_size=1) as pool:
        assert not await prepared(pool)
