"""What is new when the server and the worker are apart."""

import shutil
import time
from functools import partial

import anyio
import pytest
from temporalio.api.enums.v1 import EventType

from stepstream import START, StateGraph, StoreError
from stepstream.runs import rows
from stepstream.runs.temporal import Temporal, backend, calls
from stepstream.runs.temporal.workflow import workflow_id
from tests.runs.kit import Script, done, messages, play, read, until

pytestmark = pytest.mark.slow

ALL = ["updates", "values", "messages"]


async def on_workflow(temporal, runs, run, request):
    row = await runs.store.read(partial(rows.find, run=run.run))
    return await temporal.call(lambda client: request(client.get_workflow_handle(workflow_id(row))))


async def history(temporal, runs, run):
    """The events of the run's workflow, once that has completed."""

    async def fetch(handle):
        await handle.result()
        return (await handle.fetch_history()).events

    return await on_workflow(temporal, runs, run, fetch)


def attempts(events):
    """For each activity, the number of its last attempt."""
    started = [e for e in events if e.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_STARTED]
    return [event.activity_task_started_event_attributes.attempt for event in started]


def like(temporal, **options):
    return Temporal(temporal.address, task_queue=temporal.task_queue, **{"timeout": 30} | options)


@pytest.mark.parametrize("anyio_backend", ["trio"])
async def test_runs_that_wait_hold_no_worker(make_server, make_worker, stage, temporal):
    runs, _ = await make_server(), await make_worker(concurrency=2)
    await runs.wait((await play(runs, "ask")).run)
    await play(runs, "hold", thread="t")
    behind = [await play(runs, word, thread="t", if_busy="wait") for word in "ab"]
    assert done(await read(runs, await play(runs, "free"))) == ["free"]
    stage.release("hold")
    events = await history(temporal, runs, behind[-1])
    assert stage.calls[-2:] == ["a", "b"]
    assert EventType.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED in [e.event_type for e in events]


async def test_a_worker_takes_no_more_than_its_concurrency(make_server, make_worker, stage):
    runs, _ = await make_server(), await make_worker(concurrency=1)
    await play(runs, "hold")
    await stage.reached("hold")
    second = await play(runs, "a")
    await anyio.sleep(0.3)
    assert stage.calls == ["hold"]
    stage.release("hold")
    assert done(await read(runs, second)) == ["a"]


async def test_only_ids_enter_the_history(make_server, make_worker, stage, temporal, monkeypatch):
    runs = await make_server()
    worker = await make_worker(context=lambda run: "SECRET")
    faults, really_read = [StoreError("SECRET")], worker.store.read

    async def read_or_fail(work):
        if faults:
            raise faults.pop()
        return await really_read(work)

    monkeypatch.setattr(worker.store, "read", read_or_fail)
    options = dict.fromkeys(["thread", "user", "key"], "SECRET") | {"metadata": {"a": "SECRET"}}
    run = await play(runs, "SECRET", "fail", modes=ALL, **options)
    events = await history(temporal, runs, run)
    stored = b"".join(event.SerializeToString() for event in events)
    assert run.run.encode() in stored
    assert b"StoreError" in stored
    assert [word for word in (b"SECRET", b"on purpose", b"play") if word in stored] == []
    assert attempts(events) == [2]  # for the lost store, and not for the node's own failure
    assert (stage.calls, (await runs.get(run.run)).status) == (["SECRET", "fail"], "failed")


async def test_a_node_that_blocks_its_loop_is_not_taken_for_lost(
    make_server, make_worker, temporal
):
    started = anyio.Event()

    async def block(state):
        started.set()
        await anyio.sleep(0.2)
        time.sleep(3)

    hasty = like(temporal, lost_after=1.5)
    runs = await make_server(hasty)
    graph = StateGraph(Script).add_node(block).add_edge(START, "block")
    worker, run = await make_worker({"play": graph.compile()}, on=hasty), await play(runs)
    await started.wait()
    await worker.close()  # which does not end the heartbeats either
    await make_worker()
    assert attempts(await history(temporal, runs, run)) == [1]


async def test_an_attempt_too_many_leaves_the_first_alone(
    make_server, make_worker, stage, temporal
):
    runs, _ = await make_server(), await make_worker(concurrency=1)
    run = await play(runs, "hold", "b", modes=ALL)
    await stage.reached("hold")
    await make_worker()
    row = await runs.store.read(partial(rows.find, run=run.run))
    # As when Temporal has missed the heartbeats of a worker that is well.
    await temporal.call(
        lambda client: client.get_async_activity_handle(
            workflow_id=workflow_id(row), run_id=None, activity_id="1"
        ).fail(TimeoutError())
    )

    async def has_looked():
        found = await on_workflow(temporal, runs, run, lambda handle: handle.fetch_history())
        return 2 in attempts(found.events)

    await until(has_looked)
    stage.release("hold")
    assert messages(await read(runs, run)) == (["hold", "b"], [])
    assert stage.calls == ["hold", "b"]


async def test_a_hand_over_waits_for_no_timeout(make_server, make_worker, stage, temporal):
    runs, first = await make_server(like(temporal, lost_after=3600)), await make_worker()
    run = await play(runs, "hold", "b")
    await stage.reached("hold")
    async with anyio.create_task_group() as group:
        group.start_soon(first.close)
        await anyio.wait_all_tasks_blocked()
        stage.release("hold")
    await make_worker()
    assert attempts(await history(temporal, runs, run)) == [1, 1]
    assert stage.calls == ["hold", "b"]


async def test_cancel_and_replace_need_no_worker(make_server, make_worker, stage):
    runs = await make_server()
    assert (await runs.cancel((await play(runs, "never")).run)).status == "cancelled"
    first = await play(runs, "never", thread="t")
    second = await play(runs, "b", thread="t", if_busy="replace")
    assert (await runs.wait(first.run)).status == "cancelled"
    await make_worker()
    assert done(await read(runs, second)) == stage.calls == ["b"]


async def test_terminating_the_workflow_cancels_the_run(runs, stage, temporal, monkeypatch):
    monkeypatch.setattr(backend, "_LONGEST_GAP_SECONDS", 0.1)
    run = await play(runs, "hold")
    await stage.reached("hold")
    await on_workflow(temporal, runs, run, lambda handle: handle.terminate())
    assert (await runs.wait(run.run)).status == "cancelled"


async def test_a_run_whose_server_died_before_its_workflow_began_is_started(
    make_server, make_worker, temporal, monkeypatch
):
    first, _ = await make_server(), await make_worker()
    with monkeypatch.context() as patch:
        patch.setattr(calls, "start", lambda *_: anyio.sleep(0))
        run = await play(first, "a")
        await first.close()
    assert done(await read(await make_server(like(temporal, timeout=1)), run)) == ["a"]


async def test_a_worker_that_lacks_the_graph_says_so(make_server, make_worker, stage, caplog):
    runs, _ = await make_server(), await make_worker({"plays": stage.graphs["play"]})
    [part] = await read(runs, await play(runs, "a"))
    assert (part["type"], part["data"]["kind"]) == ("error", "WorkerError")
    assert "has no graph 'play'. Did you mean 'plays'?" in part["data"]["message"]
    assert "has no graph 'play'" in caplog.text


@pytest.mark.parametrize("is_copy", [False, True])
async def test_a_worker_with_another_store_says_so(
    make_server, make_worker, stage, location, caplog, is_copy
):
    runs, other = await make_server(), location.with_name("other.db")
    if is_copy:
        await runs.cancel((await play(runs, "never")).run)
        await runs.close()
        await runs.store.close()
        shutil.copy(location, other)
    await make_worker(at=other)
    info = await runs.wait((await play(runs, "a")).run)
    assert (info.status, info.error.kind, stage.calls) == ("failed", "WorkerError", [])
    assert "has another store" in info.error.message
    assert is_copy or "other.db" in caplog.text
