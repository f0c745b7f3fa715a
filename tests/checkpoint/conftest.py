import subprocess
import sys

import pytest

from tests import ROOT
from tests.servers import postgres_url  # noqa: F401


@pytest.fixture(params=["sqlite", "postgres"])
def where(request, tmp_path):
    """What `open_store` takes, for a new database that several processes can share."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return str(tmp_path / "runs.db")


@pytest.fixture
def spawn():
    """Starts a command of `tests.checkpoint.worker` in a process that ends with the test."""
    started = []

    def spawn(*arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", "tests.checkpoint.worker", *map(str, arguments)],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    yield spawn
    for process in started:
        with process:
            process.kill()
