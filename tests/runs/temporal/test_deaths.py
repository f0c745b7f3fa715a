"""Runs and queued tasks that kill their worker, or raise what is not an `Exception`."""

import signal

import anyio
import pytest

from stepstream import Retry
from tests.runs import deadly
from tests.runs.kit import until
from tests.runs.test_deaths import Stop, folder as folder
from tests.servers import postgres_url as postgres_url

from .queues_kit import Fleet, fleet as fleet, impatient, one, worker_command

pytestmark = pytest.mark.slow


@pytest.fixture
def temporal(temporal_server):
    return impatient(temporal_server)


@pytest.fixture(params=["sqlite", "postgres"])
def any_location(request, tmp_path):
    is_sqlite = request.param == "sqlite"
    return tmp_path / "runs.db" if is_sqlite else request.getfixturevalue("postgres_url")


@pytest.mark.slow
@pytest.mark.timeout(240)
@pytest.mark.parametrize("graph", ["graph", "queued"])
async def test_what_kills_its_worker_fails_its_run_and_no_other(
    stack, any_location, temporal, folder, graph
):
    fleet = Fleet(stack, any_location, temporal)
    await fleet.serve(getattr(deadly, graph))
    slow = await fleet.runs.start("graph", {"do": "slow"})
    culprit = await fleet.runs.start("graph", {"do": "kill", "after": ["slow"]})
    (folder / "app.py").write_text(f"from tests.runs.deadly import {graph} as graph")
    command = worker_command("app.py:graph", any_location, temporal)
    command += ["--queue", "gpu"] if graph == "queued" else []

    async def keep_a_worker_up():
        while True:
            process = await anyio.run_process(command, check=False, stderr=None)
            assert process.returncode == -signal.SIGKILL

    async with anyio.create_task_group() as group:
        group.start_soon(keep_a_worker_up)
        info = await fleet.runs.wait(culprit.run)
        assert (info.status, info.error.kind) == ("failed", "RunDiedError")
        (folder / "go").touch()
        assert (await fleet.runs.wait(slow.run)).status == "completed"
        (folder / "armed").unlink()
        # On a busy machine the slow run may come back so much sooner that a fourth death is needed.
        assert deadly.calls().count("kill") in (3, 4)
        again = await fleet.runs.start("graph", thread=culprit.thread)
        assert (await fleet.runs.wait(again.run)).status == "completed"
        group.cancel_scope.cancel()


@pytest.mark.parametrize("queue", [pytest.param(None, marks=pytest.mark.slow), "gpu"])
async def test_a_base_exception_fails_the_run_the_third_time(fleet, queue):
    calls = []

    async def node(state):
        calls.append(None)
        raise Stop

    await fleet.serve(one(node, queue=queue, retry=Retry(), on_failure=lambda state, error: None))
    await fleet.worker("both", [queue] if queue else [])
    parts = await fleet.parts(await fleet.start())
    assert (parts[-1]["data"]["kind"], len(calls)) == ("RunDiedError", 3)
    assert "raised Stop" in parts[-1]["data"]["message"]


@pytest.mark.slow
async def test_a_task_whose_workers_stop_on_purpose_is_not_failed(fleet):
    calls = []

    async def node(state):
        calls.append(None)
        if len(calls) < 5:
            await anyio.sleep_forever()

    await fleet.serve(one(node))
    await fleet.worker("home")
    run = await fleet.start()
    await until(fleet.rows)
    for count in range(1, 5):

        async def is_running(count=count):
            return len(calls) == count

        worker = await fleet.worker("gpu", "gpu")
        await until(is_running)
        await worker.close(grace=0)
        await worker.store.close()
    await fleet.worker("gpu", "gpu")
    assert (await fleet.runs.wait(run.run)).status == "completed"
