"""`stepstream serve --workers`: real processes on one port."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from tests.server.support import ROOT, Process, client_of, frames, parts, start, until
from tests.servers import postgres_url as postgres_url

GRAPHS = "tests.server.graphs"


class Workers(Process):
    def __init__(self, store):
        options = ["--store", store, "--workers", 2, "--auth", f"{GRAPHS}:only_at_worker"]
        super().__init__(f"{GRAPHS}:located", *options)

    def __exit__(self, *error):
        for worker in self.workers():
            worker.kill()
        super().__exit__(*error)

    def workers(self):
        with suppress(psutil.NoSuchProcess):
            children = psutil.Process(self.process.pid).children()
            return [child for child in children if "spawn_main" in " ".join(child.cmdline())]
        return []

    @contextmanager
    def client_at(self, worker):
        """A client whose connection is to that worker. It connects until that one accepts."""

        def connect():
            client = client_of(self.url, headers={"x-worker": str(worker.pid)})
            return client if client.get("/graphs").is_success else client.close()

        others = [other for other in self.workers() if other != worker]
        for other in others:
            other.suspend()
        try:
            client = until(connect)
        finally:
            for other in others:
                other.resume()
        try:
            yield client
        finally:
            client.close()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def held_run(client, gate):
    return start(client, "located", input={"gate": str(gate)}, modes=["messages", "updates"])["run"]


def first_part(client, run):
    with client.stream("GET", f"/runs/{run}/stream") as response:
        return next(parts(response))


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_any_worker_reaches_any_run_and_a_dead_ones_runs_go_on(tmp_path, request, kind):
    store = tmp_path / "runs.db" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    gate = tmp_path / "gate"
    with Workers(store) as server:
        one, other = server.workers()
        with server.client_at(one) as client:
            cancelled, orphaned = held_run(client, gate), held_run(client, gate)
        with server.client_at(other) as client:
            assert client.post(f"/runs/{cancelled}/cancel").json()["status"] == "cancelled"
            first = first_part(client, orphaned)
        assert first["data"]["text"] == str(one.pid)

        one.kill()
        until(lambda: has_ended(one))
        gate.touch()
        rest = list(parts(server.client.get(f"/runs/{orphaned}/stream?after={first['seq']}")))
        assert rest[0]["data"]["kind"] == "discard"
        assert [part["node"] for part in rest if part["type"] == "updates"] == ["say_where", "sign"]

        [new] = until(lambda: set(server.workers()) - {one, other})
        with server.client_at(new) as client:
            assert client.get(f"/runs/{orphaned}").json()["status"] == "completed"
        assert f"Worker {one.pid} was killed by signal 9" in server.log
        assert server.stop() == 0
        assert has_ended(new)
        assert has_ended(other)
        assert (server.log.count("Serving"), "Traceback" in server.log) == (1, False)


def is_refused(port):
    try:
        socket.create_connection(("127.0.0.1", port)).close()
    except ConnectionError:
        return True
    return False


@pytest.mark.parametrize(
    "how",
    [
        "ctrl-c",
        pytest.param("sigterm", marks=pytest.mark.slow),
        pytest.param("supervisor killed", marks=pytest.mark.slow),
    ],
)
def test_a_stop_lets_every_worker_finish_its_step(tmp_path, how):
    gate = tmp_path / "gate"
    with Workers(tmp_path / "runs.db") as server:
        workers = server.workers()
        run = held_run(server.client, gate)
        with server.client.stream("GET", f"/runs/{run}/stream") as response:
            stream = frames(response)
            next(stream)
            number = {"ctrl-c": signal.SIGINT, "sigterm": signal.SIGTERM}.get(how, signal.SIGKILL)
            # A terminal sends Ctrl-C to every process of the command.
            for process in [server.process, *(workers if how == "ctrl-c" else ())]:
                os.kill(process.pid, number)
            until(lambda: is_refused(server.port))
            gate.touch()
            said, last = stream
        assert ('"node":"say_where"' in said, last) == (True, ": rejoin")
        assert server.process.wait(60) == (-number if number == signal.SIGKILL else 0)
        until(lambda: all(map(has_ended, workers)))
        assert "Traceback" not in server.log


@pytest.mark.slow
def test_a_second_signal_ends_every_worker_at_once(tmp_path):
    with Workers(tmp_path / "runs.db") as server:
        workers = server.workers()
        first_part(server.client, held_run(server.client, tmp_path / "never"))
        server.process.terminate()
        until(lambda: is_refused(server.port))
        assert server.stop() == 128 + signal.SIGTERM
        until(lambda: all(map(has_ended, workers)))


@pytest.mark.parametrize(
    ("arguments", "status", "told"),
    [
        ([f"{GRAPHS}:in_memory"], 2, "one in memory cannot be shared"),
        ([f"{GRAPHS}:echo", "--store", "tests"], 1, "is a folder"),
    ],
)
def test_a_fault_at_the_start_is_told_once(arguments, status, told):
    command = [*Process.command, *arguments, "--workers", "3", "--port", "0"]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, timeout=60)
    assert (ended.returncode, ended.stderr.count(told)) == (status, 1)
    assert "Traceback" not in ended.stderr
