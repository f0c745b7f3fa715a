"""Expiring idle threads, and erasing a user."""

import os
from datetime import timedelta

import anyio
import pytest

from stepstream import GraphError, StoreError, ThreadConflictError, open_store
from stepstream.checkpoint import new_key, replicate
from stepstream.checkpoint.backends.sqlite import shrinking
from stepstream.extend import INTEGER, TEXT, Column, InsertTarget, StoreExtension, Table, user_key
from stepstream.runs import Runs
from stepstream.server import create_app
from tests.checkpoint.postgres.kit import notebook, notes_of, until, write
from tests.checkpoint.test_upgrade import execute, old  # noqa: F401
from tests.servers import postgres_server  # noqa: F401

pytestmark = pytest.mark.no_reloading
DAY = timedelta(days=1)
on_sqlite = pytest.mark.parametrize("where", ["sqlite"], indirect=True)


async def age(store):
    statement = "UPDATE stepstream_threads SET created = created - 2e5, updated = updated - 2e5"
    await store.write(lambda sql: sql.run(statement))


async def ids(store):
    return {info.thread async for info in store.threads()}


async def column(store, statement):
    return [row[0] for row in await store.read(lambda sql: sql.run(statement))]


async def ask(state, rt):
    await rt.interrupt("go on?")


async def hang(state):
    await anyio.sleep_forever()


async def start_hanging(tasks, store, thread, **options):
    tasks.start_soon(lambda: notebook(store, hang).invoke({}, thread=thread, **options))
    await until(lambda: store.info(thread))


async def test_only_idle_threads_go_and_replicas_follow(where):
    async with open_store(where, key=new_key()) as store, open_store(":memory:") as replica:
        async with anyio.create_task_group() as tasks:
            for thread in ("idle\0", "used again", "queued"):
                await write(store, thread)
            await notebook(store, ask).invoke({}, thread="waiting")
            await start_hanging(tasks, store, "running")
            await age(store)
            await write(store, "used again")
            await replicate(store, replica)
            async with Runs({"g": notebook(None)}, store, backend=NoWorkers()) as runs:
                await runs.start("g", {}, thread="queued")

            found = []
            assert await store.expire(DAY, dry_run=True, on_progress=found.extend) == 1
            assert (found, len(await ids(store))) == (["idle\0"], 5)
            assert await store.expire(idle=DAY) == 1
            assert await store.expire(idle=DAY, waiting=True) == 1
            await replicate(store, replica)
            assert await ids(store) == await ids(replica) == {"used again", "queued", "running"}
            assert await write(store, "idle\0") == ["hello", "seen"]
            tasks.cancel_scope.cancel()


class NoWorkers:
    name = "nowhere"

    async def nothing(self, *_): ...

    open = launch = tend = close = nothing


async def test_stores_expire_at_once_and_spare_a_thread_that_was_just_used(where):
    class Touch(StoreExtension):
        """Stands for a run that commits after the last thread was found to be idle."""

        name = "touch"

        def is_reserved(self, sql, thread):
            if thread == "0":
                sql.run("UPDATE stepstream_threads SET updated = 1e12 WHERE thread = '59'")
            return False

    async with open_store(where, extensions=[Touch()]) as one:
        async with open_store(where, extensions=[Touch()]) as two:
            for number in range(60):
                await write(one, str(number))
            await age(one)
            gone = []
            async with anyio.create_task_group() as tasks:
                for store in (one, two):
                    tasks.start_soon(lambda s=store: s.expire(DAY, on_progress=gone.extend))
            assert sorted(map(int, gone)) == list(range(59))
            assert await ids(one) == {"59"}


async def test_old_markers_go_and_a_follower_that_missed_them_is_told(where, monkeypatch):
    async with open_store(where) as store, open_store(":memory:") as away:
        async with open_store(":memory:") as current:
            for thread in "abc":
                await write(store, thread)
            await replicate(store, away)
            await age(store)
            await store.expire(DAY)
            await replicate(store, current)
            markers = "SELECT thread FROM stepstream_log WHERE kind = 'delete'"
            assert len(await column(store, markers)) == 3
            monkeypatch.setattr("stepstream.checkpoint.sql.markers._KEEP_SECONDS", 0)
            await store.expire(DAY)
            assert await column(store, markers) == ["c"]
            await write(store, "new")
            await replicate(store, current)
            assert await ids(current) == {"new"}
            with pytest.raises(StoreError, match="missed deletions"):
                await replicate(store, away)


async def fill(store):
    for number in range(8):
        await write(store, f"big {number}", "secret" * 50_000)
    await age(store)
    await write(store, "kept")
    await store.close()


@on_sqlite
async def test_a_file_gives_its_space_back(where):
    async with open_store(where) as store:
        await fill(store)
        assert os.path.getsize(where) > 2_400_000
        await store.expire(DAY)
        assert os.path.getsize(where) < 400_000
        assert await notes_of(store, "kept") == ["hello", "seen"]


@on_sqlite
@pytest.mark.parametrize("is_large", [False, True])
async def test_so_does_one_of_format_1(old, is_large, monkeypatch, caplog):  # noqa: F811
    async with open_store(old) as store:
        await fill(store)
        if is_large:
            monkeypatch.setattr(shrinking, "_QUICK_VACUUM_BYTES", 1000)
            await store.expire(DAY)
            assert os.path.getsize(old) > 2_400_000
            assert "--vacuum" in caplog.text
        await store.expire(DAY, vacuum=is_large)
        assert os.path.getsize(old) < 400_000
        assert await write(store, "kept") == ["hello", "seen"] * 2
    assert execute(old, "SELECT * FROM pragma_integrity_check, pragma_auto_vacuum") == [("ok", 2)]


async def test_a_server_expires_its_store():
    async with open_store(":memory:") as store:
        await write(store, "idle")
        await age(store)
        await write(store, "new")

        async def is_expired():
            return await ids(store) == {"new"}

        async with create_app({"g": notebook(store)}, expire=DAY).lifespan():
            await until(is_expired)


def test_bad_arguments_delete_nothing():
    with open_store(":memory:").sync as store:
        with pytest.raises(GraphError, match=r"timedelta\(days=30\)"):
            store.expire(30)
        with pytest.raises(GraphError, match="True or False"):
            store.expire(DAY, waiting="false")
        with pytest.raises(GraphError, match="must be text"):
            store.erase(None)
        assert (store.expire(DAY), store.erase("ann")) == (0, {"threads": 0})


class Likes(StoreExtension):
    name = "likes"
    columns = {"who": Column(TEXT), "number": Column(INTEGER)}
    tables = [Table("likes", columns, keys="PRIMARY KEY (who, number)", user_key="who")]


async def test_erasing_cancels_a_users_runs_and_leaves_others_alone(where):
    async def remember(state, rt):
        await rt.memory.put(("facts",), "pet", "cat")

    graphs = {"done": notebook(None, remember), "hangs": notebook(None, hang)}
    async with open_store(where, extensions=[Likes()]) as store, Runs(graphs, store) as runs:
        for user in ("ann", "anna"):
            await runs.wait((await runs.start("done", {}, thread=user, user=user)).run)
            await runs.schedule("daily", "done", {}, every=DAY, user=user)
            rows = [(user_key(user), number) for number in range(40)]
            await store.write(lambda sql, rows=rows: InsertTarget(*Likes.tables).insert(sql, rows))
        for if_busy in ("reject", "wait"):
            await runs.start("hangs", {}, thread="busy", user="ann", if_busy=if_busy)

        async with open_store(where) as admin:
            removed = await admin.erase("ann")
        assert [removed[kind] for kind in ("threads", "memory", "schedules", "likes")] == [
            2,
            1,
            1,
            40,
        ]
        assert await ids(store) == {"anna"}
        assert await column(store, "SELECT user_id FROM stepstream_runs") == ["anna"]
        assert await store.erase("ann") == {"threads": 0}
        kinds = ("threads", "runs", "memory", "schedules")
        assert await store.erase("anna") == dict.fromkeys(kinds, 1) | {"likes": 40}


async def test_a_thread_that_keeps_running_is_named_once_all_else_is_erased():
    async with open_store(":memory:") as store, anyio.create_task_group() as tasks:
        await notebook(store).invoke({}, thread="done", metadata={"owner": "ann"})
        await start_hanging(tasks, store, "busy", metadata={"owner": "ann"})
        with pytest.raises(ThreadConflictError, match=r"still holds the thread 'busy'"):
            await store.erase("ann", timeout=0)
        assert await ids(store) == {"busy"}
        tasks.cancel_scope.cancel()
