"""A lease is renewed only while its store holds something, and a failure to renew is logged."""

import anyio
import pytest

from stepstream import open_store
from stepstream.checkpoint.backends.postgres import lease
from stepstream.runs.crashes import tries
from tests.checkpoint.postgres.kit import notebook, until, write
from tests.servers import query

RENEW_SECONDS = 0.02


@pytest.fixture(autouse=True)
def quick_renewals(monkeypatch):
    monkeypatch.setattr(lease, "_RENEW_SECONDS", RENEW_SECONDS)


def expiry(url):
    return query(url, "SELECT expires FROM stepstream_leases")


async def until_renewed(url):
    async def is_renewed():
        return expiry(url) > first

    first = expiry(url)
    await until(is_renewed)


async def until_left_alone(url):
    async def is_unchanged():
        before = expiry(url)
        await anyio.sleep(10 * RENEW_SECONDS)
        return expiry(url) == before

    await until(is_unchanged)


async def test_an_idle_store_stops_renewing_and_its_next_run_is_alive_at_once(
    postgres_url, monkeypatch
):
    async def look(state):
        assert (await other.info("t")).running
        await until_renewed(postgres_url)

    async with open_store(postgres_url) as store, open_store(postgres_url) as other:
        await write(store, "t")
        await until_left_alone(postgres_url)
        query(postgres_url, "UPDATE stepstream_leases SET expires = now()")
        monkeypatch.setattr(lease, "_LEASE_SECONDS", 0)  # as if its time had passed here too
        await notebook(store, look).invoke({}, thread="t")
        await until_left_alone(postgres_url)


@pytest.mark.parametrize("place", [None, tries.RUNS, tries.TASKS])
async def test_a_run_or_task_keeps_the_lease_without_a_claim(postgres_url, place):
    """As one does that waits for its turn, or that a worker carries out for another process."""

    def accept(sql):
        sql.stay_alive()
        sql.run("INSERT INTO stepstream_runs (id, owner) VALUES ('r', ?)", place or sql.owner)
        sql.run("INSERT INTO stepstream_tasks (id, run, body) VALUES ('r', 'r', '')")
        if place is not None:
            tries.save({tries.Work(place, "r"): {"try": tries.Note()}}, sql)

    async with open_store(postgres_url) as store:
        await store.write(accept)
        for _ in range(3):
            await until_renewed(postgres_url)
        query(postgres_url, "UPDATE stepstream_runs SET ended = 1")
        await until_left_alone(postgres_url)


async def test_a_lease_that_cannot_be_renewed_is_logged_once(postgres_url, caplog):
    async def until_logged(count):
        async def is_logged():
            return len(caplog.messages) >= count

        await until(is_logged)

    async def obstruct(state):
        query(postgres_url, "ALTER TABLE stepstream_leases RENAME TO elsewhere")
        await until_logged(1)
        await anyio.sleep(5 * RENEW_SECONDS)
        query(postgres_url, "ALTER TABLE elsewhere RENAME TO stepstream_leases")
        await until_logged(2)

    async with open_store(postgres_url) as store:
        await notebook(store, obstruct).invoke({}, thread="t")
    failure, recovery = caplog.messages
    assert 'cannot renew its lease: relation "stepstream_leases" does not exist' in failure
    assert "has renewed its lease again" in recovery
