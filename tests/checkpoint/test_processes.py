"""Races, kills and full disks, with real processes."""

import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest

from stepstream import END, START, StateGraph, ThreadConflictError, open_store
from stepstream.checkpoint import replicate
from tests.checkpoint.worker import Tally, single, tally
from tests.servers import query, shared_postgres

pytestmark = pytest.mark.slow


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the processes under test have loops of their own


def hear(process):
    return process.stdout.readline().strip()


def signal(*processes):
    for process in processes:
        print(file=process.stdin, flush=True)


def kill(process):
    """Kill the process, and return the lines that were still unread."""
    process.kill()
    process.wait()
    return process.stdout.read().split()


def race(racers):
    """Start the racers together. Returns the index of the only one whose node ran."""
    assert [hear(racer) for racer in racers] == ["ready"] * len(racers)
    signal(*racers)
    outcomes = [hear(racer) for racer in racers]
    assert outcomes.count("in the node") == 1
    assert outcomes.count("ThreadConflictError") == len(racers) - 1
    winner = outcomes.index("in the node")
    signal(racers[winner])
    assert hear(racers[winner]) == "done"
    return winner


async def test_eight_racing_for_a_thread_give_one_winner(where, spawn):
    winner = race([spawn("hold", where, number) for number in range(8)])
    async with open_store(where) as store:
        assert (await tally(store).get_state("t")).state.seen == [winner]


async def test_of_two_answers_at_once_only_one_is_acted_on(where, spawn):
    async def ask(state, rt):
        await rt.interrupt("number")

    async with open_store(where) as store:
        app = single(store, ask)
        [question] = (await app.invoke({}, thread="t")).interrupts
        winner = race([spawn("hold", where, number, question.id) for number in range(2)])
        assert (await app.get_state("t")).state.seen == [winner]


async def test_a_thread_swapped_for_its_twin_as_a_run_opens_it_stays_whole(where):
    async def swap():
        async with open_store(where) as other:
            await other.fork("t", to="twin")
            await other.delete("t")
            await other.fork("twin", to="t")

    def entry(state):  # runs after the thread is loaded, and before it is claimed
        with ThreadPoolExecutor() as pool:
            pool.submit(anyio.run, swap).result()
        return END

    async with open_store(where) as store:
        await tally(store).invoke({}, thread="t")
        app = StateGraph(Tally).add_conditional_edges(START, entry).compile(store=store)
        with pytest.raises(ThreadConflictError):
            await app.invoke({"seen": [9]}, thread="t")
        assert (await tally(store).invoke({}, thread="t")).state.seen == [1, 2]


async def seven(state):
    return {"seen": [7]}


async def test_a_killed_owners_claim_is_free_at_once_on_sqlite(tmp_path, spawn):
    owner = spawn("hold", tmp_path / "runs.db", 0)
    signal(owner)
    assert [hear(owner), hear(owner)] == ["ready", "in the node"]
    async with open_store(tmp_path / "runs.db") as store:
        with pytest.raises(ThreadConflictError):
            await single(store, seven).invoke(None, thread="t")
        kill(owner)
        assert (await single(store, seven).invoke(None, thread="t")).state.seen == [7]
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]


async def test_a_killed_owners_child_does_not_keep_its_claim(tmp_path, spawn):
    owner = spawn("hold_with_child", tmp_path / "runs.db")
    assert hear(owner) == "in the child"
    owner.kill()
    owner.wait()
    async with open_store(tmp_path / "runs.db") as store:
        assert (await single(store, seven).invoke(None, thread="t")).state.seen == [7]


async def test_readers_do_not_mistake_each_other_for_a_killed_owner(tmp_path, spawn):
    owner = spawn("count", tmp_path / "runs.db", 10**6)
    assert hear(owner) == "1"
    kill(owner)
    seen = set()

    async def watch():
        async with open_store(tmp_path / "runs.db") as store:
            for _ in range(100):
                seen.add((await store.info("t")).running)

    async with anyio.create_task_group() as group:
        for _ in range(4):
            group.start_soon(watch)
    assert seen == {False}


async def test_a_killed_writer_loses_nothing_that_was_shown(where, spawn):
    writer = spawn("count", where, 10**6)
    shown = [hear(writer) for _ in range(60)] + kill(writer)
    if where.startswith("postgresql://"):  # spares the wait, which PostgreSQL's own tests cover
        query(where, "UPDATE stepstream_leases SET expires = now()")
    async with open_store(where) as store:
        stored = (await tally(store).get_state("t")).state.seen
        assert stored[: len(shown)] == list(map(int, shown))
        seen = (await tally(store).invoke(None, thread="t", steps=3)).state.seen
    assert len(seen) >= len(stored) + 3
    assert seen == list(range(1, len(seen) + 1))


async def test_a_killed_follower_goes_on_from_its_cursor(where, spawn, tmp_path):
    async with open_store(tmp_path / "source.db") as source, open_store(where) as target:
        await tally(source).invoke({"goal": 3499}, thread="t", durability="exit")
        follower = spawn("follow", where, tmp_path / "source.db")
        shown = int([hear(follower), *kill(follower)][-1])
        assert (await target.info("t")).checkpoint_id >= shown > 0
        await tally(source).invoke({}, thread="t")
        assert 2 <= await replicate(source, target) <= 3502 - shown
        copied, original = await target.changes(), await source.changes()
        assert [change.record for change in copied] == [change.record for change in original]
        assert (await tally(target).invoke({}, thread="t")).state.seen == list(range(1, 3502))


@pytest.fixture
def small_disk():
    """A folder on a file system of 2 MB, or None where one cannot be mounted."""
    with tempfile.TemporaryDirectory() as folder:  # PostgreSQL's account cannot enter tmp_path
        mount = ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]
        if subprocess.run(mount, capture_output=True).returncode:
            yield None
        else:
            yield Path(folder)
            subprocess.run(["umount", "--lazy", folder], check=True)


async def fill_and_go_on(writer, where, filler):
    shown = []
    while (line := hear(writer)).isdigit():
        shown.append(int(line))
    assert line == "StoreError"
    assert len(shown) > 3
    filler.unlink()
    async with open_store(where) as store:
        assert (await tally(store).get_state("t")).state.seen == shown
        signal(writer)
        assert hear(writer) == str(len(shown) + 1)
        seen = (await tally(store).invoke(None, thread="t", steps=1)).state.seen
    assert seen == list(range(1, len(shown) + 3))


async def test_a_full_disk_loses_nothing_on_sqlite(small_disk, spawn, tmp_path):
    path = (small_disk or tmp_path) / "runs.db"
    (filler := path.with_name("filler")).write_bytes(bytes(1_400_000))
    writer = spawn("count_until_full", path, 0 if small_disk else 300_000)
    await fill_and_go_on(writer, path, filler)


async def test_a_full_disk_loses_nothing_on_postgres(small_disk, postgres_url, spawn):
    if small_disk is None:
        pytest.skip("A small file system cannot be mounted here.")
    shutil.chown(small_disk, shared_postgres().folder.owner())
    (filler := small_disk / "filler").write_bytes(bytes(1_400_000))
    query(postgres_url, f"CREATE TABLESPACE small LOCATION '{small_disk}'")
    try:
        url = f"{postgres_url}?options=-cdefault_tablespace%3Dsmall"
        await fill_and_go_on(spawn("count_until_full", url, 0), url, filler)
    finally:
        query(postgres_url, "DROP SCHEMA public CASCADE")
        query(postgres_url, "DROP TABLESPACE small")
