"""Real servers for tests. Each listens on a free port of the loopback address.

`postgres_url` is a fresh database on the PostgreSQL that a test process shares. It needs no other
fixture, so importing it is enough. Restart that server freely, but leave it running.
"""

import atexit
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import pytest

USER, PASSWORD = "stepstream", "open-sesame"
_START_SECONDS = 60
_TOOLS = Path(os.getenv("STEPSTREAM_TEST_TOOLS") or "~/.cache/stepstream-tools/bin").expanduser()


def unavailable(reason):
    """Skip the test, or fail it in CI, which has everything."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


def find_program(name, package):
    folders = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", *map(str, folders)])
    return shutil.which(name, path=path) or unavailable(f"{name} is missing. Install {package}.")


def node_environment():
    """The environment in which `node` and `npm` are those of Node 22 or later."""
    env = os.environ | {"PATH": f"{_TOOLS}{os.pathsep}{os.environ['PATH']}"}
    found = shutil.which("node", path=env["PATH"])
    if not found or int(subprocess.check_output([found, "-v"])[1:].split(b".")[0]) < 22:
        unavailable("Node 22 or later is missing. Install nodejs.")
    return env


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def query(url, statement, *parameters):
    """Run one statement on a connection of its own, and return its rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


class Server:
    """A process that speaks PostgreSQL's protocol, with a folder of its own."""

    def __init__(self):
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="stepstream-server-"))
        self.process = None
        self._account = {}
        if os.geteuid() == 0:  # both servers refuse to run as root
            shutil.chown(self.folder, "nobody")
            self._account = {"user": "nobody", "group": 65534, "extra_groups": []}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.remove()

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def command(self):
        raise NotImplementedError

    def start(self):
        import psycopg

        log = self.folder / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self.command(), cwd=self.folder, stdout=output, stderr=output, **self._account
            )
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                query(self.url(), "SELECT 1")
                return
            except psycopg.OperationalError:
                time.sleep(0.02)
        self.stop()
        pytest.fail(f"The server did not start:\n{log.read_text()}")

    def stop(self, crash=False):
        """Drop every connection and stop. With `crash`, write nothing more, as in a power cut."""
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self.process.wait()
            self.process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def remove(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder, ignore_errors=True)


class Postgres(Server):
    """A new cluster. It asks for a password, and leaves syncing its files to the system."""

    def __init__(self, initdb=None):
        self._initdb = Path(initdb or find_program("initdb", "postgresql")).resolve()
        super().__init__()
        self._names = (f"test_{number}" for number in itertools.count())
        (self.folder / "password").write_text(PASSWORD)
        options = f"-D data -U {USER} --pwfile password -A password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [self._initdb, *options.split()],
            cwd=self.folder,
            check=True,
            capture_output=True,
            **self._account,
        )

    def command(self):
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "off",
            "shared_buffers": "32MB",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [self._initdb.with_name("postgres"), "-D", "data", *options]

    def create_database(self):
        """The URL of a new, empty database."""
        name = next(self._names)
        query(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def drop_database(self, url):
        query(self.url(), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class Pgvector(Postgres):
    """A cluster of conda-forge's build, which has the pgvector extension."""

    def __init__(self):
        prefixes = [Path("/opt/stepstream-pgvector")]
        if os.geteuid() != 0:  # root's servers run as nobody, who cannot enter root's home
            prefixes.append(_TOOLS.parent)
        found = [p for p in prefixes if (p / "share/extension/vector.control").exists()]
        if not found:
            unavailable(f"Install conda-forge's postgresql and pgvector into {prefixes[-1]}.")
        super().__init__(found[0] / "bin/initdb")


class PgBouncer(Server):
    """A pooler in transaction mode that shares `connections` to each database of `postgres`."""

    def __init__(self, postgres, connections=2):
        self._program = find_program("pgbouncer", "pgbouncer")
        super().__init__()
        (self.folder / "users").write_text(f'"{USER}" "{PASSWORD}"\n')
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = plain\nauth_file = users\n"
            f"pool_mode = transaction\ndefault_pool_size = {connections}\nserver_round_robin = 1\n"
            # Wiping the session after each transaction exposes any reliance on it.
            "server_reset_query = DISCARD ALL\nserver_reset_query_always = 1\n"
        )

    def command(self):
        return [self._program, "pgbouncer.ini"]


class TemporalServer:
    """Temporal's development server. It keeps its workflows in a file, so they outlive a kill."""

    def __init__(self):
        found = shutil.which("temporal", path=_TOOLS)
        self._program = found or find_program("temporal", "conda-forge's temporalio-cli")
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.folder = Path(tempfile.mkdtemp(prefix="stepstream-temporal-"))
        self.process = None

    def start(self):
        options = f"--headless --ip 127.0.0.1 --port {self.port} --db-filename temporal.db"
        options += " --sqlite-pragma journal_mode=wal --sqlite-pragma synchronous=off"
        options += " --dynamic-config-value frontend.enableCancelWorkerPollsOnShutdown=true"
        log = self.folder / "log"
        with log.open("wb") as output:
            self.process = subprocess.Popen(
                [self._program, "server", "start-dev", *options.split()],
                cwd=self.folder,
                stdout=output,
                stderr=output,
            )
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if "Metrics:" in log.read_text():  # the last line of its greeting
                return
            time.sleep(0.02)
        self.kill()
        pytest.fail(f"Temporal did not start:\n{log.read_text()}")

    def kill(self):
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def remove(self):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


@cache
def _shared(kind):
    """This process's one server of a kind, started on first use."""
    server = kind()
    atexit.register(server.remove)
    server.start()
    return server


def shared_temporal():
    return _shared(TemporalServer)


@pytest.fixture
def temporal_server():
    """The Temporal that a test process shares. Use a task queue of your own on it."""
    server = shared_temporal()
    yield server
    if server.process is None:
        server.start()


def shared_postgres():
    return _shared(Postgres)


@pytest.fixture
def postgres_server():
    """The server of `postgres_url`."""
    return shared_postgres()


@pytest.fixture
def postgres_url():
    server = shared_postgres()
    url = server.create_database()
    yield url
    if server.process is None:
        server.start()
    server.drop_database(url)
