"""`stepstream worker` processes that get SIGKILL in the middle of a queued task."""

import os
import subprocess

import pytest

from tests.runs.kit import data, until

from . import queues_graphs
from .queues_kit import fleet as fleet, impatient, worker_command

pytestmark = pytest.mark.slow


@pytest.fixture
def temporal(temporal_server):
    return impatient(temporal_server)


@pytest.fixture
def spawn(location, temporal):
    processes = []

    def start(*options):
        command = worker_command(f"{queues_graphs.__file__}:graph", location, temporal)
        processes.append(subprocess.Popen([*command, *options]))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


def calls_in(folder):
    lines = (folder / "calls").read_text().splitlines()
    return [(what, int(pid)) for what, pid in map(str.split, lines)]


def check(parts, discarded, standing):
    chunks = [chunk["text"] or chunk["kind"] for chunk in data(parts, "messages")]
    assert chunks == [str(discarded), "discard", str(standing), "end"]
    assert [next(iter(update)) for update in data(parts, "updates")] == ["prepare", "speak", "work"]


async def test_a_killed_workers_task_goes_on_elsewhere_from_its_last_step(fleet, spawn, tmp_path):
    await fleet.serve(queues_graphs.graph)
    await fleet.worker("home")
    run = await fleet.start({"folder": str(tmp_path)})
    await until(fleet.rows)
    victim, here = spawn("--queue", "gpu"), os.getpid()
    await fleet.heard(run, "messages")
    victim.kill()
    victim.wait()
    (tmp_path / "go").touch()
    await fleet.worker("gpu", "gpu")

    check(await fleet.parts(run), discarded=victim.pid, standing=here)
    before = [(what, victim.pid) for what in ("prepare", "speak", "pay")]
    assert calls_in(tmp_path) == [*before, ("speak", here)]
    assert (await fleet.state()).done == ["prepared", "spoken"]


async def test_a_task_is_not_repeated_when_its_runs_worker_is_killed(fleet, spawn, tmp_path):
    await fleet.serve(queues_graphs.graph)
    victim, here = spawn(), os.getpid()
    run = await fleet.start({"folder": str(tmp_path)})
    await until(fleet.rows)
    await fleet.worker("gpu", "gpu")
    await fleet.heard(run, "messages")
    victim.kill()
    victim.wait()
    (tmp_path / "go").touch()

    check(await fleet.parts(run), discarded=here, standing=here)
    assert calls_in(tmp_path) == [(what, here) for what in ("prepare", "speak", "pay")]
    assert (await fleet.state()).done == ["prepared", "spoken"]
