"""A store creates, upgrades and cleans up the tables of its extensions."""

import subprocess
import sys

import anyio
import pytest

from stepstream import StoreError, ThreadConflictError, open_store
from stepstream.checkpoint import replicate
from stepstream.extend import (
    BYTES,
    INTEGER,
    TEXT,
    AddColumn,
    AddIndex,
    AddTable,
    Column,
    InsertTarget,
    Sql,
    StoreExtension,
    Table,
    thread_key,
)
from stepstream.runs import Runs
from tests.checkpoint.postgres.kit import notebook, write
from tests.checkpoint.test_upgrade import execute, new, old, shape  # noqa: F401
from tests.servers import postgres_server, query  # noqa: F401

FIRST_TAGS = Table("tags", {"thread": Column(TEXT), "tag": Column(TEXT)}, thread_key="thread")
TAGS = Table(
    "tags",
    {**FIRST_TAGS.columns, "rank": Column(INTEGER, "")},
    indexes={"tags_by_rank": "(rank)"},
    thread_key="thread",
)
COLOURS = Table("colours", {"tag": Column(TEXT, "PRIMARY KEY"), "colour": Column(TEXT, "")})


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the store's own thread does the work


def extension(name="tags", tables=(FIRST_TAGS,), **members):
    return type("Extension", (StoreExtension,), {"name": name, "tables": tables, **members})()


def later_version(*more):
    upgrades = [
        [AddColumn(TAGS, "rank"), "UPDATE tags SET rank = 7", AddTable(COLOURS)],
        [AddIndex(TAGS, "tags_by_rank"), AddColumn(COLOURS, "colour"), *more],
    ]
    return extension(tables=[TAGS, COLOURS], upgrades=upgrades)


async def tag(store, thread):
    await write(store, thread)
    target = InsertTarget(FIRST_TAGS)
    await store.write(lambda sql: target.insert(sql, [(thread_key(thread), f"of {thread}")]))


async def use(where, *extensions, thread="t"):
    async with open_store(where, extensions=extensions) as store:
        await tag(store, thread)


async def test_a_store_that_was_open_before_the_extension_came_deletes_its_rows(where):
    async with open_store(where) as plain:
        await write(plain, "t")
        await use(where, extension())
        await use(where, extension(), thread="other")
        assert await plain.delete("t")
    assert execute(where, "SELECT tag FROM tags") == [("of other",)]


async def test_a_process_that_serves_no_runs_deletes_those_of_a_thread(where):
    async with open_store(where) as store, Runs({"notes": notebook(None)}, store) as runs:
        for thread in ("t", "other"):
            run = (await runs.start("notes", {}, thread=thread)).run
            await runs.wait(run)
            execute(where, f"INSERT INTO stepstream_tasks VALUES ('{thread}', '{run}', '', NULL)")
    program = (
        "import asyncio, sys, stepstream\n"
        "assert asyncio.run(stepstream.open_store(sys.argv[1]).delete('t'))\n"
        "assert [name for name in sys.modules if '.runs.' in name] == ['stepstream.runs.tables']"
    )
    subprocess.run([sys.executable, "-c", program, where], check=True)
    for column, table in (("id", "runs"), ("run", "parts"), ("run", "tasks")):
        assert execute(where, f"SELECT DISTINCT {column} FROM stepstream_{table}") == [(run,)]


async def test_an_upgraded_extension_has_the_tables_of_a_new_one(where, new):  # noqa: F811
    await use(where, extension())
    async with anyio.create_task_group() as group:
        for number in range(4):
            group.start_soon(lambda n: use(where, later_version(), thread=f"new{n}"), number)
    await use(new, later_version())
    assert shape(where) == shape(new)
    assert execute(where, "SELECT tag FROM tags WHERE rank = 7") == [("of t",)]
    with pytest.raises(StoreError, match=r"version 3 of the extension 'tags'.*version 1"):
        await use(where, extension())


async def test_an_extensions_upgrade_that_fails_changes_nothing(where):
    await use(where, extension())
    before = shape(where)
    with pytest.raises(StoreError, match=r"extension 'tags'.*missing.*Nothing was changed"):
        await use(where, later_version("DROP TABLE missing"))
    assert shape(where) == before
    await use(where, extension())


async def test_a_store_of_format_1_is_upgraded_with_its_extensions_or_not_at_all(old):  # noqa: F811
    before = shape(old)
    broken = Table("broken", {"a": Column(TEXT)}, indexes={"by_missing": "(missing)"})
    with pytest.raises(StoreError, match=r"has format 1.*missing"):
        await use(old, extension(tables=[FIRST_TAGS, broken]))
    assert shape(old) == before
    await use(old, extension())
    assert execute(old, "SELECT tag FROM tags") == [("of t",)]


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
async def test_a_role_that_may_not_change_tables_is_told_what_to_do(where):
    await use(where, extension())
    query(where, "CREATE ROLE tagger LOGIN PASSWORD 'secret'")
    query(where, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO tagger")
    await use(f"{where}?user=tagger&password=secret", extension())
    with pytest.raises(StoreError, match=r"role that owns.*once with that extension"):
        await use(f"{where}?user=tagger&password=secret", later_version())


async def test_hooks_run_in_the_source_and_in_its_replica(where):
    def recording(calls):
        return extension(
            on_delete=lambda _, sql, thread: calls.append(thread),
            on_prune=lambda _, sql, thread, floor: calls.append((thread, floor)),
            is_reserved=lambda _, sql, thread: thread == "taken",
        )

    here, there = [], []
    source = open_store(":memory:", extensions=[recording(here)])
    async with source, open_store(where, extensions=[recording(there)]) as replica:
        await tag(source, "t")
        with pytest.raises(ThreadConflictError):
            await source.fork("t", to="taken")
        floor = (await source.info("t")).checkpoint_id
        for change in (source.info, source.prune, source.delete):
            await change("t")
            await replicate(source, replica)
    assert here == there == [("t", floor), "t"]


async def test_a_thread_stays_whole_if_a_hook_fails_or_is_missing(where):
    def fail(_, sql, *arguments):
        sql.run("DELETE FROM tags")
        raise StoreError("not now")

    hooked = open_store(where, extensions=[extension(on_delete=fail, on_prune=fail)])
    async with hooked, open_store(where) as plain:
        await tag(hooked, "t")
        before = await plain.changes()
        for store, message in ((hooked, "not now"), (plain, "extension 'tags'.*lacks it")):
            for change in (store.delete, store.prune):
                with pytest.raises(StoreError, match=message):
                    await change("t")
        assert await plain.changes() == before
    assert execute(where, "SELECT tag FROM tags") == [("of t",)]


async def test_a_registration_cannot_carry_sql(where):
    await use(where, extension())
    value = '{"version": 1, "thread_keys": {"stepstream_log --": "thread"}}'
    async with open_store(where) as store:
        await write(store, "other")
        execute(where, f"INSERT INTO stepstream_settings VALUES ('extension:x', '{value}')")
        with pytest.raises(StoreError, match="'extension:x' is damaged"):
            await store.delete("t")


async def test_the_last_row_with_a_key_counts(where):
    target = InsertTarget(COLOURS, key="tag")
    async with open_store(where, extensions=[later_version()]) as store:
        await store.write(lambda sql: target.insert(sql, [("a", "red")]))
        await store.write(lambda sql: target.insert(sql, [("a", "tan"), ("b", None), ("a", "ash")]))
    assert execute(where, "SELECT * FROM colours ORDER BY tag") == [("a", "ash"), ("b", None)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((thread_key("t"),), "has 1 values"),
        (("t", b"text"), r"notes.thread takes thread_key\(thread\)"),
        ((thread_key("t"), "text"), "notes.text takes bytes, not str"),
    ],
)
async def test_a_faulty_row_is_refused(row, message):
    columns = {"thread": Column(TEXT, "PRIMARY KEY"), "text": Column(BYTES, is_body=True)}
    notes = Table("notes", columns, thread_key="thread")
    async with open_store(":memory:", extensions=[extension(tables=[notes])]) as store:
        with pytest.raises(StoreError, match=message):
            await store.write(lambda sql: InsertTarget(notes).insert(sql, [row]))


async def test_a_batch_shares_a_transaction_and_refuses_only_the_item_at_fault(where):
    batches, results = [], {}

    def halve(sql, numbers):
        batches.append(len(numbers))
        return [ValueError(number) if number % 2 else number // 2 for number in numbers]

    async def call(number):
        try:
            results[number] = await store.write_batched(halve, number)
        except ValueError as error:
            results[number] = error.args

    async with open_store(where) as store, anyio.create_task_group() as group:
        for number in range(40):
            group.start_soon(call, number)
    assert results == {n: (n,) if n % 2 else n // 2 for n in range(40)}
    assert max(batches) > 1


async def test_work_that_is_async_is_refused():
    async def work(sql): ...

    async with open_store(":memory:") as store:
        for call in (store.read, store.write):
            with pytest.raises(StoreError, match="not an async"):
                await call(work)


@pytest.mark.parametrize(
    ("extensions", "message"),
    [
        (extension(), "takes a list"),
        ([StoreExtension], "takes instances"),
        ([extension(name="")], "cannot be the name of a store extension"),
        ([extension(name="runs")], "two extensions named 'runs'"),
        ([extension(), extension(name="more")], "two tables named 'tags'"),
        ([extension(tables=TAGS)], "list of Tables"),
        ([extension(upgrades=[AddColumn(TAGS, "rank")])], "list of changes for each version"),
    ],
)
def test_a_faulty_extension_is_refused_as_the_store_opens(extensions, message):
    with pytest.raises(StoreError, match=message):
        open_store(":memory:", extensions=extensions)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Table("My Tags", {}), "cannot be the name of a table"),
        (lambda: Table("tags", {"tag": TEXT}), "with a Column"),
        (lambda: Table("tags", {"tag": Column(TEXT)}, thread_key="id"), "no column 'id'"),
        (lambda: InsertTarget(TAGS, ["colour"]), "no column 'colour'"),
        (lambda: InsertTarget(TAGS, ["tag"], key="rank"), "not among the columns"),
        (lambda: InsertTarget(TAGS, key=("thread", "tag")), "name of one column"),
        (lambda: InsertTarget(TAGS, key="thread, tag"), "name of one column"),
        (lambda: Table("tags", TAGS.columns, keys=["PRIMARY KEY (tag)"]), "keys.*one string"),
        (lambda: Table("tags", TAGS.columns, indexes={"by_tag": "tag"}), "columns in brackets"),
    ],
)
def test_a_faulty_definition_is_refused(make, message):
    with pytest.raises(StoreError, match=message):
        make()


async def test_a_write_inside_a_read_is_refused_and_changes_nothing(where):
    statements = [
        "DELETE FROM tags",
        "WITH one AS (SELECT 1) UPDATE tags SET tag = 'changed'",
        "DROP TABLE tags",
    ]
    writes = [lambda sql, statement=statement: sql.run(statement) for statement in statements]
    writes.append(lambda sql: InsertTarget(FIRST_TAGS).insert(sql, [(thread_key("t"), "more")]))
    async with open_store(where, extensions=[extension()]) as store:
        await tag(store, "t")
        for work in writes:
            with pytest.raises(StoreError, match=r"store\.read tried to write.*store\.write"):
                await store.read(work)
        selection = "with mine as (select tag from tags) select * from mine"
        assert await store.read(lambda sql: sql.run(selection)) == [("of t",)]
        await tag(store, "u")
    assert execute(where, "SELECT tag FROM tags ORDER BY tag") == [("of t",), ("of u",)]


async def async_hook(*arguments): ...


def generator_hook(*arguments):
    yield


@pytest.mark.parametrize("hook", ["on_delete", "on_prune", "is_reserved"])
@pytest.mark.parametrize("function", [async_hook, generator_hook])
def test_a_hook_that_would_never_run_is_refused_as_the_store_opens(hook, function):
    with pytest.raises(StoreError, match=f"{hook} of the extension 'tags' must be a plain"):
        open_store(":memory:", extensions=[extension(**{hook: function})])


async def test_an_async_hook_behind_a_wrapper_stops_the_deletion():
    wrapped = extension(on_delete=lambda *arguments: async_hook(*arguments))
    async with open_store(":memory:", extensions=[wrapped]) as store:
        await tag(store, "t")
        with pytest.raises(StoreError, match="async_hook must be a plain function"):
            await store.delete("t")
        assert await store.read(lambda sql: sql.run("SELECT tag FROM tags")) == [("of t",)]


def with_rank(constraints):
    table = Table("tags", {**FIRST_TAGS.columns, "rank": Column(INTEGER, constraints)})
    return extension(tables=[table], upgrades=[[AddColumn(table, "rank")]])


@pytest.mark.parametrize("constraints", ["NOT NULL", "not null", Sql(postgres="NOT NULL")])
def test_an_added_column_with_no_value_for_old_rows_is_refused(constraints):
    with pytest.raises(StoreError, match=r"tags\.rank: it is NOT NULL and has no default"):
        open_store(":memory:", extensions=[with_rank(constraints)])


@pytest.mark.parametrize(
    ("constraints", "value"),
    [("NOT NULL DEFAULT 3", 3), ("CHECK (rank IS NOT NULL OR tag <> '')", None)],
)
async def test_an_added_column_may_have_a_default_or_allow_nulls(where, constraints, value):
    await use(where, extension())
    async with open_store(where, extensions=[with_rank(constraints)]) as store:
        assert await store.read(lambda sql: sql.run("SELECT rank FROM tags")) == [(value,)]


async def test_a_mistake_in_a_schema_is_not_blamed_on_permissions(where):
    await use(where, extension())
    reserved = extension("orders", [Table("orders", {"order": Column(TEXT)})])
    for faulty, cause in ((reserved, "syntax error"), (extension("renamed"), "already exists")):
        with pytest.raises(StoreError, match=rf"'{faulty.name}'.*{cause}.*Nothing was changed\.$"):
            await use(where, faulty)


async def test_a_forgotten_upgrade_is_hinted_at(where):
    await use(where, extension())
    async with open_store(where, extensions=[extension(tables=[TAGS, COLOURS])]) as store:
        for work in (
            lambda sql: sql.run("SELECT rank FROM tags"),
            lambda sql: sql.run("SELECT * FROM colours"),
            lambda sql: InsertTarget(TAGS).insert(sql, [(thread_key("t"), "a", 1)]),
        ):
            with pytest.raises(StoreError, match=r"(rank|colours).*`upgrades`"):
                await store.write(work)
    async with open_store(where) as plain:
        with pytest.raises(StoreError) as caught:
            await plain.read(lambda sql: sql.run("SELECT rank FROM tags"))
    assert "upgrades`" not in str(caught.value)
