"""Opening a store of an older format upgrades its tables."""

import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import anyio
import psycopg
import pytest

from stepstream import StoreError, open_store
from stepstream.checkpoint.backends.postgres import grants
from stepstream.checkpoint.bundled import BUNDLED
from stepstream.checkpoint.format.records import FORMAT
from stepstream.checkpoint.sql import extensions, tables
from stepstream.extend import TEXT, Column, StoreExtension, Table
from tests.checkpoint.postgres.kit import write
from tests.servers import postgres_server, query  # noqa: F401

FORMATS = Path(__file__).with_name("formats")
POSTGRES_SHAPE = (
    "SELECT table_name, column_name, ordinal_position, data_type, collation_name, is_nullable, "
    "column_default, identity_generation FROM information_schema.columns "
    "WHERE table_schema = 'public' ORDER BY 1, 3",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' ORDER BY 1",
    "SELECT conrelid::regclass::text, pg_get_constraintdef(oid) FROM pg_constraint "
    "WHERE connamespace = 'public'::regnamespace ORDER BY 1, 2",
    "SELECT pg_get_triggerdef(oid), pg_get_functiondef(tgfoid) FROM pg_trigger ORDER BY 1",
    "SELECT value FROM stepstream_settings WHERE name = 'format'",
)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own thread does the work


def is_postgres(where):
    return where.startswith("postgresql://")


def execute(where, statement):
    if is_postgres(where):
        return query(where, statement)
    with closing(sqlite3.connect(where, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def shape(where):
    """All that the database says of the tables, and the number of their format."""
    if is_postgres(where):
        return [execute(where, statement) for statement in POSTGRES_SHAPE]
    found = execute(where, "SELECT name, coalesce(sql, '') FROM sqlite_master ORDER BY name")
    definitions = {name: "".join(text.split()) for name, text in found}
    return [definitions, execute(where, "PRAGMA user_version")]


@pytest.fixture
def old(where):
    """A store of format 1."""
    if is_postgres(where):
        query(where, (FORMATS / "1-waiting.sql").read_text())
    else:
        shutil.copy(FORMATS / "1-waiting.db", where)
    return where


@pytest.fixture
def new(where, request, tmp_path):
    """An empty database of the same kind as `old`."""
    if is_postgres(where):
        server = request.getfixturevalue("postgres_server")
        url = server.create_database()
        yield url
        server.drop_database(url)
    else:
        yield str(tmp_path / "new.db")


async def use(where, thread="t"):
    async with open_store(where) as store:
        return await write(store, thread)


async def test_an_upgraded_store_has_the_tables_of_a_new_one_and_keeps_its_rows(old, new):
    rows = (
        "SELECT digest, body FROM stepstream_log ORDER BY seq",
        "SELECT * FROM stepstream_parts",
    )
    before, shape_before = [execute(old, statement) for statement in rows], shape(old)
    for where in (old, new):
        async with open_store(where) as store:
            await store.threads()
    assert shape(old) == shape(new) != shape_before
    assert [execute(old, statement) for statement in rows] == before


async def test_many_stores_upgrade_at_once(old):
    async with anyio.create_task_group() as group:
        for number in range(8):
            group.start_soon(use, old, f"new{number}")
    assert len(execute(old, "SELECT 1 FROM stepstream_threads WHERE thread LIKE 'new_'")) == 8


async def test_an_upgrade_that_fails_halfway_changes_nothing(old, monkeypatch):
    before = shape(old)
    with monkeypatch.context() as patch:
        steps = [*tables.UPGRADES[FORMAT], "DROP TABLE missing"]
        patch.setitem(tables.UPGRADES, FORMAT, steps)
        with pytest.raises(StoreError, match=r"has format 1.*missing.*Nothing was changed"):
            await use(old)
    assert shape(old) == before
    assert await use(old) == ["hello", "seen"]


async def test_a_process_of_format_1_may_write_only_the_threads_of_that_format(old):
    columns = (
        "thread, origin, created, updated, position, digest, status, metadata, epoch, copied, "
        "floor, backlog, snapshot_size"
    )
    key, columns = ("key", f"key, {columns}") if is_postgres(old) else ("thread", columns)

    def claim(thread):
        """As that process does, with a row that has only the columns it knows."""
        execute(
            old,
            f"INSERT INTO stepstream_threads ({columns}) SELECT {columns} FROM stepstream_threads "
            f"WHERE thread = '{thread}' ON CONFLICT ({key}) DO UPDATE SET owner = 'older'",
        )

    await use(old)
    claim("agent")
    with pytest.raises((sqlite3.Error, psycopg.Error), match="upgrade stepstream"):
        claim("t")
    assert execute(old, "SELECT thread FROM stepstream_threads WHERE owner = 'older'") == [
        ("agent",)
    ]


def stepstream(*arguments):
    command = [sys.executable, "-m", "stepstream.cli", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


async def test_a_read_only_file_names_the_command_that_upgrades_it(tmp_path):
    path = Path(shutil.copy(FORMATS / "1.db", tmp_path / "ann's runs.db"))
    content = path.read_bytes()
    # Root may write to a file of any mode, but SQLite only reads one whose header says this.
    path.write_bytes(content[:18] + b"\x03" + content[19:])
    with pytest.raises(StoreError, match=r"has format 1.*readonly") as caught:
        await use(path)
    path.write_bytes(content)
    arguments = shlex.split(re.split("run: stepstream ", str(caught.value))[1])
    assert stepstream(*arguments) == f"The store {path} has format {FORMAT}.\n"
    assert execute(str(path), "PRAGMA user_version") == [(FORMAT,)]


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
async def test_a_role_that_may_not_change_tables_works_once_the_owner_has_upgraded(old):
    query(old, "CREATE ROLE service LOGIN PASSWORD 'hunter2'")
    query(old, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO service")
    async with open_store(f"{old}?user=service&password=hunter2") as store:
        with pytest.raises(StoreError, match="run: stepstream upgrade --store URL") as caught:
            await write(store, "t")
        assert "hunter2" not in str(caught.value)
        stepstream("upgrade", "--store", old)
        assert await write(store, "t") == ["hello", "seen"]


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
async def test_tables_that_an_upgrade_adds_have_the_owner_and_grants_of_the_others(
    old, monkeypatch
):
    monkeypatch.setattr(extensions, "BUNDLED", (*BUNDLED, f"{__name__}:Later"))
    monkeypatch.setattr(grants, "BUNDLED", extensions.BUNDLED)
    for statement in (
        'CREATE ROLE "Odd ""name"',
        "CREATE ROLE keeper",
        "GRANT CREATE ON SCHEMA public TO keeper",
        "ALTER TABLE stepstream_threads OWNER TO keeper",
        'GRANT SELECT, DELETE ON stepstream_threads TO "Odd ""name" WITH GRANT OPTION',
        "GRANT SELECT ON stepstream_threads TO PUBLIC",
    ):
        query(old, statement)
    await use(old)
    rights = "SELECT relowner, (aclexplode(relacl)).* FROM pg_class WHERE relname = '{}'"
    later, threads = (query(old, rights.format(name)) for name in ("later", "stepstream_threads"))
    assert set(later) == set(threads) != set()


class Later(StoreExtension):
    name = "later"
    tables = (Table("later", {"a": Column(TEXT)}),)


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
async def test_an_upgrade_waits_for_a_transaction_that_uses_the_tables(old):
    with psycopg.connect(old) as reader:
        reader.execute("SELECT 1 FROM stepstream_runs")
        async with anyio.create_task_group() as group:
            group.start_soon(use, old)
            await anyio.sleep(1.3)  # longer than one try waits for a lock
            reader.commit()
    assert shape(old)[-1] == [(str(FORMAT),)]
