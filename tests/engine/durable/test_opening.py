"""`open_store` on a path and on ":memory:", and what needs a store."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from stepstream import Command, GraphError, Resume, ResumeError, StoreError, open_store
from tests.engine.durable.graphs import asks, line, logs

APP = line(a=logs("a")).compile()


def files(folder):
    return {path.name: path.is_dir() or path.read_bytes() for path in folder.iterdir()}


async def test_a_store_connects_on_first_use_and_leaves_one_file(tmp_path):
    async with open_store(str(tmp_path / "my runs?#%.db")) as store:
        app = APP.with_store(store)
        assert not files(tmp_path)
        await app.invoke({})
    assert [*files(tmp_path)] == ["my runs?#%.db"]


async def test_a_relative_path_is_fixed_when_the_store_is_opened(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path)
    async with open_store("runs.db") as store:
        monkeypatch.chdir("elsewhere")
        await APP.with_store(store).invoke({})
    assert (tmp_path / "runs.db").exists()


async def test_an_empty_file_becomes_a_store(tmp_path):
    (tmp_path / "runs.db").touch()
    async with open_store(tmp_path / "runs.db") as store:
        assert (await APP.with_store(store).invoke({})).status == "completed"


async def test_each_memory_store_is_private_and_ends_with_its_block(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with open_store(":memory:") as one, open_store(":memory:") as other:
        await APP.with_store(one).invoke({}, thread="t")
        assert (await APP.with_store(one).get_state("t")).state.log == ["a"]
        assert (await APP.with_store(other).get_state("t")).status == "new"
    assert not files(tmp_path)
    with pytest.raises(StoreError, match="closed"):
        await APP.with_store(one).get_state("t")


async def test_a_run_without_a_thread_gets_a_new_one(store):
    app = APP.with_store(store)
    first, second = await app.invoke({}), await app.invoke({})
    assert first.thread != second.thread
    assert (await app.get_state(first.thread)).state.log == second.state.log == ["a"]


async def test_a_thread_id_must_be_text(store):
    with pytest.raises(GraphError, match="must be text"):
        await APP.with_store(store).invoke({}, thread=7)


def execute(path, *statements):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)


def newer_store(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(f"PRAGMA application_id = {int.from_bytes(b'stps')}")
        database.execute("PRAGMA user_version = 999")
        database.execute("PRAGMA journal_mode = WAL")


def database_of_a_program_that_crashed(path):
    live = path.with_name("live")
    with closing(sqlite3.connect(live, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE theirs (x)")
        shutil.copy(live, path)
        shutil.copy(f"{live}-wal", f"{path}-wal")


BAD_PATHS = {
    "folder": (lambda path: path.mkdir(), "is a folder"),
    "text": (lambda path: path.write_text("my notes\n" * 99), "not a stepstream store"),
    "database": (lambda path: execute(path, "CREATE TABLE theirs (x)"), "another program's"),
    "database with a WAL": (database_of_a_program_that_crashed, "another program's"),
    "newer format": (newer_store, "format 999.*Upgrade"),
}


@pytest.mark.parametrize("kind", BAD_PATHS)
async def test_a_path_that_is_not_our_store_is_refused_and_left_untouched(tmp_path, kind):
    make, message = BAD_PATHS[kind]
    make(tmp_path / "theirs.db")
    before, ran = files(tmp_path), []
    async with open_store(tmp_path / "theirs.db") as store:
        for _ in range(2):
            with pytest.raises(StoreError, match=rf"theirs\.db.*{message}"):
                await line(a=logs("a", ran)).compile(store=store).invoke({})
    assert files(tmp_path).items() >= before.items()
    assert ran == []


async def test_a_missing_folder_is_named_and_can_be_made(tmp_path):
    async with open_store(tmp_path / "missing" / "runs.db") as store:
        with pytest.raises(StoreError, match="folder that does not exist"):
            await APP.with_store(store).invoke({})
        (tmp_path / "missing").mkdir()
        assert (await APP.with_store(store).invoke({})).status == "completed"


@pytest.mark.parametrize("where", ["", None, 7, "sqlite:///runs.db", "a\0b"], ids=repr)
def test_open_store_says_what_it_takes(where):
    with pytest.raises(StoreError, match="path"):
        open_store(where)


def test_a_path_is_not_a_store():
    with pytest.raises(GraphError, match="open_store"):
        line(a=logs("a")).compile(store="runs.db")


@pytest.mark.parametrize(
    "options",
    [
        {"thread": "t"},
        {"steps": 1},
        {"pause_before": "a"},
        {"pause_after": "a"},
        {"modes": "checkpoints"},
        {"metadata": {"user": "ann"}},
    ],
    ids=str,
)
def test_an_option_of_threads_needs_a_store(options):
    with pytest.raises(GraphError, match="needs a store"):
        APP.stream({}, **options)


@pytest.mark.parametrize("node", [asks("q"), lambda state: Command(pause=True)])
async def test_a_node_that_stops_the_run_needs_a_store(node):
    with pytest.raises(GraphError, match=r"node 'stop'.* needs a store"):
        await line(stop=node).compile().invoke({})


@pytest.mark.parametrize("call", ["get_state", "history", "update_state", "fork"])
async def test_a_call_on_a_thread_needs_a_store(call):
    with pytest.raises(GraphError, match=f"{call} needs a store"):
        await getattr(APP, call)("t")


def test_a_readers_pause_needs_a_store():
    with pytest.raises(GraphError, match="needs a store"):
        APP.stream({}).pause()


@pytest.mark.parametrize("given", [None, Resume({"id": 1})])
async def test_continuing_needs_a_thread(store, given):
    with pytest.raises(ResumeError, match="thread="):
        await APP.with_store(store).invoke(given)
