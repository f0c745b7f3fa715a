"""A store works on both sides of a fork. `tests/checkpoint/forks.py` has the programs."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from tests import ROOT
from tests.servers import query


def run(program, where):
    warnings = [
        "-W",
        "error",
        "-W",
        "ignore:This process:DeprecationWarning",
    ]  # of threads, in 3.12
    with subprocess.Popen(
        [sys.executable, *warnings, "-m", "tests.checkpoint.forks", program, str(where)],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            _, complaints = process.communicate(timeout=100)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert (process.returncode, complaints) == (0, ""), complaints


@pytest.mark.parametrize(
    "program",
    [
        "the_parent_closes_first",
        "children_end_while_the_parent_runs",
        pytest.param("forks_land_among_commits", marks=pytest.mark.slow),
        pytest.param("forks_land_in_the_first_use", marks=pytest.mark.slow),
        "the_child_takes_over_from_its_killed_parent",
        "a_node_forks_workers_that_use_the_store",
    ],
)
def test_any_database(program, where):
    run(program, where)


@pytest.mark.parametrize(
    "program",
    [
        "a_fork_does_not_wait_for_a_locked_file",
        "a_subprocess_leaves_the_connection_open",
        "the_programs_own_connection_is_inherited",
        "a_database_that_cannot_be_reset_refuses",
    ],
)
def test_a_file(program, tmp_path):
    run(program, tmp_path / "runs.db")


def test_memory():
    run("each_side_keeps_its_own_copy", ":memory:")


@pytest.mark.parametrize(
    "program", ["a_pool_is_inherited", "an_async_pool_is_inherited", "each_child_opens_the_pool"]
)
def test_a_pool(program, postgres_url):
    query(postgres_url, "CREATE SCHEMA tenant")
    run(program, postgres_url)
