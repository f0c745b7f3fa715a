"""Runs that kill their process, or raise what is not an `Exception`, and the runs beside them."""

import os
import signal
import sys

import anyio
import pytest

from stepstream import START, StateGraph, StoreError, open_store
from stepstream.checkpoint.backends.sqlite import SqliteDatabase
from stepstream.checkpoint.store import Store
from stepstream.runs import Runs
from tests import ROOT
from tests.servers import postgres_url as postgres_url, query

from . import deadly
from .kit import Script, play, read, until

pytestmark = pytest.mark.slow

GRAPHS = {"graph": deadly.graph}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    (tmp_path / "armed").touch()
    return tmp_path


async def leave(where, *tasks, thread=None):
    """Store a run of each task for the next process, having run none of it."""
    async with open_store(where) as store:
        runs = Runs(GRAPHS, store, context=lambda _: "idle")
        started = [await runs.start("graph", task, thread=thread) for task in tasks]
        await runs.close(grace=0)
    return started


async def deaths_until_the_end_of(run, where):
    """Start one process after another. Returns how many were killed, and the last one's log."""
    for deaths in range(15):
        command = [sys.executable, "-m", "tests.runs.deadly", str(where), run.run]
        process = await anyio.run_process(command, check=False)
        if process.returncode != -signal.SIGKILL:
            assert process.returncode == 0, process.stderr.decode()
            return deaths, process.stderr.decode()
        if str(where).startswith("postgresql://"):
            query(where, "DELETE FROM stepstream_leases")  # as they would lapse in ten seconds
    pytest.fail("Every process was killed.")


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_run_that_kills_its_process_fails_and_the_others_go_on(
    database, request, location, folder, monkeypatch
):
    where = location if database == "sqlite" else request.getfixturevalue("postgres_url")
    monkeypatch.setenv("LOOP", "trio" if database == "sqlite" else "asyncio")
    slow, culprit = await leave(where, {"do": "slow"}, {"do": "kill", "after": ["slow"]})

    deaths, log = await deaths_until_the_end_of(culprit, where)
    assert deaths == deadly.calls().count("kill") == 3
    assert f"Run {culprit.run} died 3 times" in log

    (folder / "go").touch()
    (folder / "armed").unlink()
    async with open_store(where) as store, Runs(GRAPHS, store) as runs:
        [part] = await read(runs, culprit)
        assert (part["type"], part["data"]["kind"]) == ("error", "RunDiedError")
        assert (await runs.get(culprit.run)).status == "failed"
        assert (await runs.wait(slow.run)).status == "completed"
        again = await runs.start("graph", thread=culprit.thread)
        assert (await runs.wait(again.run)).status == "completed"


async def test_a_death_before_the_first_commit_counts(location, folder):
    [run] = await leave(location, {}, thread="deadly context")
    assert (await deaths_until_the_end_of(run, location))[0] == 3


async def test_deaths_with_progress_between_them_do_not_add_up(location, folder):
    [run] = await leave(location, {"do": "kill once a step", "left": 5})
    assert (await deaths_until_the_end_of(run, location))[0] == 5
    async with open_store(location) as store, Runs(GRAPHS, store) as runs:
        assert (await runs.get(run.run)).status == "completed"


async def test_a_step_that_stores_something_new_before_each_death_fails_too(location, folder):
    [run] = await leave(location, {"do": "store and kill"})
    assert (await deaths_until_the_end_of(run, location))[0] == 10


@pytest.mark.parametrize("culprits", [["kill slowly"], ["kill", "kill"]], ids=["slow", "two"])
async def test_slow_runs_are_not_blamed_for_culprits_beside_them(location, folder, culprits):
    names = [f"slow {number}" for number in range(3)]
    tasks = [{"do": do, "after": names} for do in (*culprits, *names)]
    started = await leave(location, *tasks)
    for run in started[: len(culprits)]:
        await deaths_until_the_end_of(run, location)
    (folder / "go").touch()
    (folder / "armed").unlink()
    async with open_store(location) as store, Runs(GRAPHS, store) as runs:
        statuses = [(await runs.wait(run.run)).status for run in started]
    assert statuses == ["failed"] * len(culprits) + ["completed"] * len(names)


async def test_a_lone_suspect_is_not_blamed_for_a_deadly_new_run(location, folder):
    [slow] = await leave(location, {"do": "slow"})
    command = [sys.executable, "-m", "tests.runs.deadly", location, slow.run]
    for count in (1, 2):

        async def is_running(count=count):
            return len(deadly.calls()) == count

        async with await anyio.open_process(command, stderr=None) as process:
            await until(is_running)
            process.kill()
    assert (await anyio.run_process([*command, "kill"], check=False)).returncode == -signal.SIGKILL

    (folder / "go").touch()
    deaths, log = await deaths_until_the_end_of(slow, location)
    assert (deaths, log.count("is not tried again")) == (2, 1)
    async with open_store(location) as store, Runs(GRAPHS, store) as runs:
        assert (await runs.get(slow.run)).status == "completed"


async def test_a_culprit_fails_though_a_new_run_shared_its_last_death(location, folder):
    [culprit] = await leave(location, {"do": "kill when told"})
    command = [sys.executable, "-m", "tests.runs.deadly", location, culprit.run]
    (folder / "told").touch()
    for _ in range(2):
        await anyio.run_process(command, check=False)
    (folder / "told").unlink()
    async with await anyio.open_process([*command, "slow"], stderr=None):

        async def has_company():
            return "slow" in deadly.calls()

        await until(has_company)
        (folder / "told").touch()
    deaths, log = await deaths_until_the_end_of(culprit, location)
    assert deaths == 0
    assert f"Run {culprit.run} died 3 times" in log


async def test_a_crowd_of_slow_suspects_is_soon_running_again(location, folder):
    names = [f"slow {number}" for number in range(300)]
    run, *_ = await leave(location, *({"do": name} for name in names))
    command = [sys.executable, "-m", "tests.runs.deadly", location, run.run]
    for times in (1, 2):

        async def have_all_begun(times=times):
            return len(deadly.calls()) == times * len(names)

        async with await anyio.open_process(command, stderr=None) as process:
            try:
                await until(have_all_begun)  # in 30 s, where a second for each would take 300
            finally:
                process.kill()


class Stop(BaseException):
    pass


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
@pytest.mark.parametrize("error", [Stop, GeneratorExit])
@pytest.mark.parametrize("has_sibling", [False, True])
async def test_a_node_that_raises_a_base_exception_fails_its_run_the_third_time(
    make_runs, caplog, error, has_sibling
):
    calls = []

    async def node(state):
        calls.append(None)
        if len(calls) <= 3:
            raise error

    graph = StateGraph(Script).add_node(node).add_edge(START, "node")
    if has_sibling:
        graph.add_node("sibling", lambda state: None).add_edge(START, "sibling")
    runs = await make_runs({"graph": graph.compile()})
    info = await runs.wait((await runs.start("graph", {})).run)
    assert (info.status, info.error.kind, len(calls)) == ("failed", "RunDiedError", 3)
    assert f"raised {error.__name__}" in info.error.message
    assert f"Run {info.run} died 3 times" in caplog.text
    again = await runs.start("graph", thread=info.thread)
    assert (await runs.wait(again.run)).status == "completed"


async def test_hand_overs_are_not_deaths(make_runs, stage):
    runs = await make_runs()
    run = await play(runs, "hold")
    for count in range(1, 6):

        async def is_running(count=count):
            return len(stage.calls) == count

        await until(is_running)
        await runs.close(grace=0)
        await runs.store.close()
        runs = await make_runs()
    stage.release("hold")
    assert (await runs.wait(run.run)).status == "completed"


class Unsteady(SqliteDatabase):
    is_away = False

    def transact(self, work, write):
        if self.is_away:
            raise StoreError("The disk is away.")
        return super().transact(work, write)


@pytest.mark.parametrize("moves", [False, True], ids=["in one process", "in a new one each time"])
async def test_store_outages_are_not_deaths(make_runs, location, moves):
    outages = []

    async def node(state):
        if len(outages) < 5:
            outages.append(database)
            database.is_away = True

    graphs = {"graph": StateGraph(Script).add_node(node).add_edge(START, "node").compile()}
    runs = await make_runs(graphs, Store(database := Unsteady(location)))
    run = await runs.start("graph", {})
    for _ in range(5):

        async def has_stopped(runs=runs, database=database):
            return database.is_away and not runs.is_here(run.run)

        await until(has_stopped)
        database.is_away = False
        if moves:
            await runs.close(grace=0)
            await runs.store.close()
            runs = await make_runs(graphs, Store(database := Unsteady(location)))
    assert (await runs.wait(run.run)).status == "completed"
