"""Dropped connections and restarts lose nothing, and repeat nothing."""

import anyio
import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint.backends.postgres import database
from tests.checkpoint.postgres.kit import notebook, notes_of, noting, write
from tests.servers import query

FAULTS = ["lose_request", "lose_reply", "deliver_late"]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("marker", [b"pg_advisory", b"the input", b"the output"], ids=bytes.decode)
async def test_a_step_is_stored_once(relay, marker, fault):
    async with open_store(relay.url) as store:
        await store.threads()
        relay.arm(marker, getattr(relay, fault))
        await notebook(store, noting("the output")).invoke({"notes": ["the input"]}, thread="t")
        assert relay.fired.wait(10)
    async with open_store(relay.url) as store:
        assert await notes_of(store, "t") == ["the input", "the output"]
        assert not (await store.info("t")).running


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_thread_that_one_statement_creates_is_stored_once(relay, fault):
    async with open_store(relay.url) as store:
        await write(store, "first")  # which takes the lease
        relay.arm(b"the input", getattr(relay, fault))
        await write(store, "t", "the input")
        assert await notes_of(store, "t") == ["the input", "seen"]
        await store.delete("t")
        assert relay.fired.wait(10)
        await anyio.sleep(0.05)
        assert await store.info("t") is None


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_deletion_gives_its_first_answer(relay, fault):
    async with open_store(relay.url) as store:
        await write(store, "t")
        relay.arm(b"COMMIT\0", getattr(relay, fault))
        assert await store.delete("t") is True
        assert relay.fired.wait(10)
        assert [change.record.kind for change in await store.changes()] == ["delete"]


@pytest.mark.parametrize("crash", [False, True], ids=["shutdown", "crash"])
async def test_a_run_waits_for_the_server_to_restart(postgres_server, postgres_url, crash):
    async def stop(state):
        postgres_server.stop(crash)
        group.start_soon(start_later)
        return {"notes": ["during"]}

    async def start_later():
        await anyio.sleep(0.2)
        await anyio.to_thread.run_sync(postgres_server.start)

    async with open_store(postgres_url) as store, anyio.create_task_group() as group:
        await notebook(store, noting("before"), stop, noting("after")).invoke({}, thread="t")
    async with open_store(postgres_url) as store:
        assert await notes_of(store, "t") == ["before", "during", "after"]


async def test_a_commit_that_a_crash_lost_is_made_again(postgres_server, postgres_url, relay):
    """Others commit before the store is back, and may be given its lost transaction's id."""

    def crash(data, client, server):
        postgres_server.restart(crash=True)
        for _ in range(10):
            query(postgres_url, "SELECT pg_current_xact_id()")
        relay.lose_request(data, client, server)

    async with open_store(relay.url) as store:
        relay.arm(b"the output", lambda *ends: relay.stall_during(crash, *ends))
        await notebook(store, noting("the output")).invoke({}, thread="t")
    async with open_store(postgres_url) as store:
        assert await notes_of(store, "t") == ["the output"]


async def test_a_long_outage_is_an_error_and_the_thread_continues_after_it(
    postgres_server, postgres_url, monkeypatch
):
    async def stop_once(state):
        if not stops:
            stops.append(postgres_server.stop())
        return {"notes": ["during"]}

    stops = []
    async with open_store(postgres_url) as store:
        app = notebook(store, noting("before"), stop_once)
        with monkeypatch.context() as patch:
            patch.setattr(database, "RETRY_SECONDS", 0.2)
            with pytest.raises(StoreError, match="cannot be reached"):
                await app.invoke({}, thread="t")
        postgres_server.start()
        assert (await app.invoke(None, thread="t")).state.notes == ["before", "during"]
