"""The claims service as the docs run it: under uvicorn, on PostgreSQL, with its terminal client."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx2
from click.testing import CliRunner

from examples.claims.client import main
from tests import ROOT
from tests.examples.claims import TOKEN, model_reads, say, state_of
from tests.servers import free_port, postgres_url, query  # noqa: F401


@contextmanager
def service(database, folder):
    """Its URL. Requests wait in the socket until it has started, and it ends by SIGKILL."""
    environment = {**os.environ, "DATABASE_URL": database, "REVIEWER_TOKEN": TOKEN}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "uvicorn", "examples.claims.service:app"]
        command += ["--app-dir", ROOT, "--fd", str(fd)]
        process = subprocess.Popen(command, cwd=folder, env=environment, pass_fds=[fd])
    try:
        yield url
    finally:
        process.kill()
        process.wait()


def terminal(url, *options, typed="", token=None):
    return CliRunner().invoke(main, ["--url", url, *options], typed, {"REVIEWER_TOKEN": token})


def test_sessions_survive_a_kill(provider, postgres_url, tmp_path):  # noqa: F811
    with service(postgres_url, tmp_path) as url, httpx2.Client(base_url=url, timeout=60) as http:
        model_reads(provider, description="A \x1b[2J dent.")
        model_reads(provider, description=None, cost=2400)
        filed = terminal(url, typed="My car is dented\n$2,400\n")
        assert filed.exit_code == 0, filed.output
        assert "Your car claim for $2,400.00 is waiting for a reviewer." in filed.output
        waiting = filed.output.splitlines()[0].split()[-1]
        reference = state_of(http, waiting)["reference"]

        model_reads(provider, "apartment", "A leak.")
        half_done = say(http, "My flat has a leak \0")["session_id"]

    with service(postgres_url, tmp_path) as url:
        options = ["--session", waiting, "--review"]
        refused = terminal(url, *options, typed="approve\n", token="wrong")
        assert refused.exit_code == 1
        assert "401" in refused.output

        reviewed = terminal(url, *options, typed="hmm\nnot approved\n", token=TOKEN)
        assert "> My car is dented" in reviewed.output
        assert "That is unclear" in reviewed.output
        assert reviewed.output.splitlines()[-3:] == [
            "Your car claim for $2,400.00 was rejected by a reviewer.",
            "Description: A  [2J dent.",
            f"Reference: {reference}",
        ]

        model_reads(provider, "apartment", None, 300)
        finished = terminal(url, "--session", half_done, typed="300\n")
        assert "$300.00 is approved.\nDescription: A leak." in finished.output

    assert query(postgres_url, "SELECT count(*) FROM stepstream_threads") == [(2,)]
    assert list(tmp_path.iterdir()) == []


def test_the_client_says_what_is_missing():
    url = f"http://127.0.0.1:{free_port()}"
    assert "Is it running?" in terminal(url).output
    assert "--review needs --session" in terminal(url, "--review").output
