"""A worker gets SIGKILL while it has chunks that it never stored."""

import subprocess

import pytest

from stepstream import open_store
from stepstream.llm import FakeModel, agent
from stepstream.runs import Runs
from stepstream.runs.temporal import TemporalBackend
from tests import ROOT
from tests.runs.kit import checked, data, messages

from .queues_kit import impatient, worker_command


@pytest.fixture
def temporal(temporal_server):
    return impatient(temporal_server)


@pytest.mark.slow
async def test_a_reader_on_a_server_gets_a_discard_and_the_whole_message(
    location, temporal, tmp_path
):
    command = worker_command("tests.server.forgetful:story", location, temporal)
    gate = tmp_path / "gate"
    graphs = {"story": agent(FakeModel([])).compile()}  # a server needs only the story's state
    async with (
        open_store(location) as store,
        Runs(graphs, store, backend=TemporalBackend(temporal)) as runs,
    ):
        run = await runs.start("story", {"messages": str(gate)}, modes=["messages", "updates"])
        follower, events = await runs.follow(run.run), []
        for is_last in (False, True):
            with subprocess.Popen(command, cwd=ROOT) as worker:
                try:
                    events += await anext(follower)
                    if is_last:
                        gate.touch()
                        events += [event async for more in follower for event in more]
                finally:
                    worker.kill()
    parts = checked(events)
    assert messages(parts) == (["Once upon a time"], ["Once"])
    assert len(data(parts, "updates")) == 1
    assert parts[1]["seq"] > 2
