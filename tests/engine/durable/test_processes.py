"""Real processes: killed, left to exit with a store open, and started anew."""

import random
import subprocess
import sys
import time

import pytest

from stepstream import open_store
from tests import ROOT
from tests.engine.durable import victim


def kill_partway(path, backend, chance):
    """Continue the thread in a child and kill it. Returns what it printed, as (event, task)."""
    command = [sys.executable, "-m", victim.__name__, path, backend]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as child:
        lines = [child.stdout.readline() for _ in range(chance.randint(10, 100))]
        time.sleep(chance.random() / 500)
        child.kill()
        return [line.split() for line in [*lines, *child.stdout] if line]


async def test_sigkill_loses_no_step_that_was_shown(store, tmp_path, anyio_backend):
    ran_here = []
    app = victim.build(ran_here.append).with_store(store)
    await app.invoke({}, thread="t", steps=0)
    chance, shown = random.Random(anyio_backend), set()
    for _ in range(3):
        printed = kill_partway(tmp_path / "runs.db", anyio_backend, chance)
        assert shown.isdisjoint(task for _, task in printed)
        shown.update(task for event, task in printed if event == "shown")
    result = await app.invoke(None, thread="t", durability="exit")
    assert shown
    assert shown.isdisjoint(ran_here)
    assert result.state == (await victim.build(str).invoke({})).state


def test_a_killed_run_leaves_its_thread_stopped(tmp_path):
    script = """
import os, signal, sys
from stepstream import open_store
from tests.engine.durable.graphs import line, logs

graph = line(a=logs("a"), die=lambda state: os.kill(os.getpid(), signal.SIGKILL))
graph.compile(store=open_store(sys.argv[1])).sync.invoke({}, thread="t")
"""
    assert python("-c", script, tmp_path / "runs.db", cwd=ROOT).returncode == -9
    app = victim.build(str).with_store(open_store(tmp_path / "runs.db"))
    killed = app.sync.get_state("t")
    assert (killed.status, killed.reason, killed.next) == ("paused", "stopped", ("die",))


def python(*arguments, cwd):
    command = [sys.executable, "-W", "error", *arguments]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    "run", ["asyncio.run(app.invoke({}))", "trio.run(app.invoke, {})", "app.sync.invoke({})"]
)
def test_stores_left_open_let_the_process_exit_quietly(tmp_path, run):
    script = f"""
import asyncio, sys, trio
from stepstream import open_store
from tests.engine.durable.graphs import line, logs

apps = [line(a=logs("a")).compile(store=open_store(where)) for where in sys.argv[1:]]
for app in apps:
    print({run}.status)
"""
    done = python("-c", script, tmp_path / "runs.db", ":memory:", cwd=ROOT)
    assert (done.returncode, done.stdout.split(), done.stderr) == (0, ["completed"] * 2, "")
    assert [path.name for path in tmp_path.iterdir()] == ["runs.db"]


def test_the_approval_example_survives_a_restart_and_pays_once(tmp_path):
    def approval(*arguments):
        done = python(ROOT / "examples" / "approval.py", *arguments, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    assert approval() == [
        "Opened ticket T-1042.",
        "Refund 120 for order 1042? Run this again with yes or no.",
    ]
    assert approval("yes") == ["Paid 120.", "Order 1042: refunded (ticket T-1042)."]
    assert approval("yes") == ["Order 1042: refunded (ticket T-1042)."]
