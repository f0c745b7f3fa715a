"""Schedules whose runs are carried out by Temporal's workers."""

import socket

import pytest

from stepstream.runs.temporal import Temporal
from tests.runs.schedules.kit import clock as clock, ended, hourly, once
from tests.runs.schedules.suite import Timely

pytestmark = pytest.mark.slow


class TestOnTemporal(Timely):
    pass


async def test_a_run_that_falls_due_while_temporal_is_away_starts_later(
    make_server, make_worker, temporal, stage, clock
):
    with socket.socket() as deaf:  # it has a port, and takes no connection
        deaf.bind(("127.0.0.1", 0))
        cut_off = await make_server(Temporal(f"127.0.0.1:{deaf.getsockname()[1]}", timeout=0.2))
        await hourly(cut_off, "a")
        clock.advance(hours=1)
        assert (await once(cut_off, lambda schedule: schedule.last_run)).last_run.status == "queued"
        await cut_off.close()
    await make_worker()
    server = await make_server(Temporal(temporal.address, task_queue=temporal.task_queue))
    assert (await ended(server, clock.now)).last_run.status == "completed"
    assert stage.calls == ["a"]
