"""Schedules on PostgreSQL, where writers do not take turns by themselves."""

from functools import partial

import pytest

from stepstream.runs import TooManyRunsError
from stepstream.runs.schedules import declaring
from tests.runs.kit import count, together, until
from tests.runs.schedules.kit import clock as clock, hourly
from tests.runs.schedules.suite import Timely
from tests.runs.test_postgres import anyio_backend as anyio_backend, location as location
from tests.servers import postgres_url as postgres_url, query


class TestOnPostgres(Timely):
    pass


async def test_servers_that_declare_at_once_keep_to_the_limit(make_runs, monkeypatch):
    monkeypatch.setattr(declaring, "_FOR_A_USER", declaring._Allowance(1, 60))
    servers = [await make_runs() for _ in range(3)]
    calls = (partial(hourly, runs, name=str(n), user="ada") for n, runs in enumerate(servers))
    assert [type(each) for each in await together(*calls)].count(TooManyRunsError) == 2


async def test_nothing_is_written_while_nothing_is_due(runs, clock, postgres_url):
    stamps = "SELECT xmin::text, xmax::text FROM stepstream_schedules"
    await hourly(runs, "a")
    before, writes = query(postgres_url, stamps), []
    runs.store.write = writes.append
    await clock.looked_at()
    del runs.store.write
    assert (query(postgres_url, stamps), writes) == (before, [])


@pytest.mark.slow
async def test_many_that_are_due_at_once_each_run_once(make_runs, stage, clock):
    servers = [await make_runs() for _ in range(3)]
    words = sorted(map(str, range(200)))
    for word in words:
        await hourly(servers[0], word, name=word, thread=f"t{int(word) % 50}")
    clock.advance(hours=1)

    async def have_ended():
        return all(s.last_run and s.last_run.ended for s in await servers[0].schedules())

    await until(have_ended)
    assert (sorted(stage.calls), await count(servers[0].store, "stepstream_runs")) == (words, 200)
