"""A stored graph in a real Celery worker, whose children are forked with the store in use."""

import os
import signal
import subprocess
import sys

import pytest

from tests import ROOT
from tests.hosts.programs import report_of

pytestmark = pytest.mark.slow


def test_a_node_is_in_its_task_and_a_time_limit_stops_it_and_frees_the_thread(tmp_path):
    for name in ("queue", "results"):
        (tmp_path / name).mkdir()
    command = [sys.executable, "-m", "tests.hosts.celery_tasks", "worker", tmp_path]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as worker:
        try:
            report = report_of("celery_tasks", "call", tmp_path)
        finally:
            os.killpg(worker.pid, signal.SIGKILL)
    assert report == {"logs": [True] * 4, "error": "SoftTimeLimitExceeded", "turns": 2}
