"""A real PostgreSQL server, with an empty database for each trial."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

URL_ENV = "STEPSTREAM_BENCH_POSTGRES"


class ServerError(Exception):
    """The server did not start, or it refused a command."""


def available() -> bool:
    return bool(os.environ.get(URL_ENV) or _find_programs())


class Server(ExitStack):
    """The server that the environment names, or else one of our own, started on first use."""

    @cached_property
    def _url(self) -> str:
        return os.environ.get(URL_ENV) or self.enter_context(_temporary_server())

    @contextmanager
    def scratch_database(self) -> Iterator[str]:
        """Give the URL of a new database, and drop it afterwards."""
        name = f"stepstream_bench_{secrets.token_hex(6)}"
        server = urlsplit(self._url)
        self._execute(f"CREATE DATABASE {name}")
        try:
            yield f"postgresql://{server.netloc}/{name}?{server.query}".removesuffix("?")
        finally:
            self._execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _execute(self, statement: str) -> None:
        import psycopg

        try:
            with psycopg.connect(self._url, autocommit=True, connect_timeout=10) as connection:
                connection.execute(statement)
        except psycopg.Error as error:
            raise ServerError(f"{statement} failed: {error}") from None


@contextmanager
def _temporary_server() -> Iterator[str]:
    """Run a server on loopback with default settings, so every commit is flushed to disk."""
    programs = _find_programs()
    if programs is None:
        raise ServerError("initdb was not found")
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    password, port = secrets.token_hex(16), _free_port()

    with tempfile.TemporaryDirectory(prefix="stepstream-bench-") as folder:

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "--pgdata=data", *arguments]
            done = subprocess.run(command, cwd=folder, user=user, capture_output=True, text=True)
            if done.returncode:
                raise ServerError(f"{program} failed: {done.stderr.strip()}")

        secret = Path(folder, "password")
        secret.write_text(password)
        if user:
            shutil.chown(folder, user)
            shutil.chown(secret, user)
        run("initdb", "-U", "bench", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8")
        run("pg_ctl", "start", "--log=log", f"--options=-h 127.0.0.1 -p {port} -k ''")
        try:
            yield f"postgresql://bench:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def _find_programs() -> Path | None:
    # Debian keeps the server's programs off PATH.
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = shutil.which("initdb") or (debian[-1] if debian else None)
    return Path(initdb).resolve().parent if initdb else None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
