"""URLs, passwords, and the making and checking of the tables."""

import re
import subprocess
import sys
from pathlib import Path

import anyio
import pytest

from stepstream import StoreError, open_store
from tests import ROOT
from tests.checkpoint.postgres.kit import notebook, notes_of, write
from tests.servers import PASSWORD, USER, free_port, query


def all_that_shows(error):
    """What a log could print of an error and of those chained to it, hidden or not."""
    if error is None:
        return ""
    chained = all_that_shows(error.__cause__) + all_that_shows(error.__context__)
    return f"{error} {error!r} {vars(error)} {chained}"


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("scheme", ["postgresql", "postgres"])
async def test_a_thread_outlives_its_store(postgres_url, scheme):
    url = postgres_url.replace("postgresql", scheme, 1)
    async with open_store(url) as store:
        await write(store, "t", "first")
        assert PASSWORD not in repr(store)
    async with open_store(url) as store:
        assert await write(store, "t", "second") == ["first", "seen", "second", "seen"]


async def test_many_stores_create_the_tables_at_once(postgres_url):
    async def start(thread):
        async with open_store(postgres_url) as store:
            await write(store, thread)

    async with anyio.create_task_group() as group:
        for number in range(12):
            group.start_soon(start, f"t{number}")
    assert query(postgres_url, "SELECT count(*) FROM stepstream_threads") == [(12,)]


async def test_each_schema_is_a_store_of_its_own(postgres_url):
    query(postgres_url, "CREATE SCHEMA tenant")
    tenant_url = f"{postgres_url}?options=-csearch_path%3Dtenant"
    async with open_store(postgres_url) as public, open_store(tenant_url) as tenant:
        assert await write(public, "t", "a") == ["a", "seen"]
        assert await write(tenant, "t", "b") == ["b", "seen"]


async def test_tables_are_found_behind_a_schema_that_has_none(postgres_url):
    async with open_store(postgres_url) as store:
        await write(store, "t", "a")
    query(postgres_url, f"CREATE SCHEMA {USER}")  # the default search path has it before public
    async with open_store(postgres_url) as store:
        assert await write(store, "t", "b") == ["a", "seen", "b", "seen"]
    assert query(postgres_url, "SELECT 1 FROM pg_tables WHERE schemaname = %s", USER) == []


async def test_a_newer_format_is_refused(postgres_url):
    async with open_store(postgres_url) as store:
        await write(store, "t")
    query(postgres_url, "UPDATE stepstream_settings SET value = '99' WHERE name = 'format'")
    async with open_store(postgres_url) as store:
        with pytest.raises(StoreError, match=r"format 99.*Upgrade stepstream"):
            await write(store, "t")


async def test_a_database_that_cannot_hold_all_text_is_refused(postgres_server):
    query(postgres_server.url(), "CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'")
    async with open_store(postgres_server.url("latin")) as store:
        with pytest.raises(StoreError, match=r"LATIN1.*UTF8"):
            await write(store, "t")
    postgres_server.drop_database(postgres_server.url("latin"))


async def test_a_commit_is_synchronous_whatever_the_default(postgres_url):
    async with open_store(f"{postgres_url}?options=-csynchronous_commit%3Doff") as store:
        await store.threads()
        query(
            postgres_url,
            "ALTER TABLE stepstream_log ADD s text DEFAULT current_setting('synchronous_commit')",
        )
        await write(store, "t")
    assert query(postgres_url, "SELECT DISTINCT s FROM stepstream_log") == [("on",)]


async def test_any_text_is_a_thread_id(postgres_url):
    long = "".join(chr(0x4E00 + number * number % 20_011) for number in range(100_000))
    threads = [long, long + "!", "'); DROP TABLE stepstream_log; --", "?$1%s", "\0\ud800", "NULL"]
    async with open_store(postgres_url) as store:
        async with anyio.create_task_group() as group:
            for number, thread in enumerate(threads):
                group.start_soon(write, store, thread, str(number))
        assert {info.thread for info in await store.threads()} == set(threads)
        for number, thread in enumerate(threads):
            assert await notes_of(store, thread) == [str(number), "seen"]


async def test_an_unreachable_server_is_an_error_at_once():
    port = free_port()
    async with open_store(f"postgresql://ada:hunter2@127.0.0.1:{port}/runs") as store:
        with anyio.fail_after(15), pytest.raises(StoreError, match="cannot be reached") as caught:
            await write(store, "t")
    assert f"postgresql://ada@127.0.0.1:{port}/runs" in str(caught.value)
    assert "hunter2" not in all_that_shows(caught.value)


@pytest.mark.parametrize("form", ["{user}:hunter2@{place}", "{user}@{place}?password=hunter2"])
async def test_a_wrong_password_is_not_shown(postgres_url, form):
    place = postgres_url.partition("@")[2]
    async with open_store("postgresql://" + form.format(user="stepstream", place=place)) as store:
        with pytest.raises(StoreError, match="password authentication failed") as caught:
            await store.threads()
    assert "hunter2" not in all_that_shows(caught.value) + repr(store)


@pytest.mark.parametrize(
    "where",
    [
        "postgresql://ada:hunter2%zz@127.0.0.1/runs",
        "postgresql://ada:x@hunter2@127.0.0.1/runs",
        "postgresql://ada:12/hunter2@127.0.0.1/runs",
        "postgresql://ada:hunter2/runs",
        "postgresql://ada:hunter2@[::1/runs",
        "postgresql://ada:hunter2@127.0.0.1/runs?colour=red",
        "postgresql://ada:hunter2\ud800@127.0.0.1/runs",
        "postgresql://ada:hunter2\0@127.0.0.1/runs",
        "postgresql://127.0.0.1?password=hunter2@127.0.0.1",
        "postgresql+psycopg://ada:hunter2@127.0.0.1/runs",
        "postgresql:/ada:hunter2@127.0.0.1/runs",
        " postgresql://ada:hunter2@127.0.0.1/runs",
        "host=127.0.0.1 password=hunter2",
        Path("postgresql://ada:hunter2@127.0.0.1/runs"),
    ],
    ids=ascii,
)
def test_a_malformed_url_is_refused_without_its_password(where):
    with pytest.raises(StoreError, match="postgresql://") as caught:
        open_store(where)
    assert "hunter2" not in all_that_shows(caught.value)


def run_python(code, *arguments):
    command = [sys.executable, "-W", "error", "-c", code, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)


def test_the_missing_extra_is_named():
    done = run_python(
        "import sys, stepstream; sys.modules['psycopg'] = None\n"
        "stepstream.open_store('postgresql://127.0.0.1/runs')"
    )
    assert "needs the 'postgres' extra" in done.stderr


def test_a_store_left_open_lets_the_process_end_and_gives_up_its_lease(postgres_url):
    done = run_python(
        "import asyncio, sys, stepstream; from tests.checkpoint.postgres.kit import write\n"
        "store = stepstream.open_store(sys.argv[1]); asyncio.run(write(store, 't'))",
        postgres_url,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert query(postgres_url, "SELECT status FROM stepstream_threads") == [("completed",)]
    assert query(postgres_url, "SELECT * FROM stepstream_leases") == []
    assert query(postgres_url, "SELECT * FROM stepstream_receipts") == []


async def test_a_role_needs_no_right_to_create_once_the_tables_exist(postgres_url):
    async with open_store(postgres_url) as store:
        await store.threads()
    query(postgres_url, "CREATE ROLE plain LOGIN PASSWORD 'plain'")
    query(
        postgres_url, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO plain"
    )
    async with open_store(f"{postgres_url}?user=plain&password=plain") as store:
        assert await write(store, "t") == ["hello", "seen"]
        assert await store.delete("t")


async def test_the_queries_in_the_manual_run(postgres_url):
    page = (ROOT / "docs" / "postgres.md").read_text()
    examples = re.findall(r"^```sql\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)

    async def try_them(state):
        found.extend(query(postgres_url, example) for example in examples)

    found = []
    async with open_store(postgres_url) as store:
        await notebook(store).invoke({}, thread="odd", metadata={"user": "ada\0", "\0": 1})
        await notebook(store, try_them).invoke({}, thread="order-17", metadata={"user": "ada"})
    assert len(found) == 4
    assert all(found)
    assert [thread for thread, *_ in found[1]] == ["order-17"]
