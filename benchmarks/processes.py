"""A web server in a process of its own, on a port of its choosing."""

import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

CHECKOUT = Path(__file__).parent.parent
STOP_SECONDS = 30


@contextmanager
def listening(
    arguments: list[str],
    log: Path,
    python: str = sys.executable,
    env: Mapping[str, str] | None = None,
    cwd: Path = CHECKOUT,
) -> Iterator[tuple[int, int]]:
    """Run `python -m ARGUMENTS`, and give the port that it announces and its process id."""
    with log.open("w") as output:
        command = [python, "-m", *arguments]
        server = subprocess.Popen(command, cwd=cwd, env=env, stdout=output, stderr=output)
    try:
        while not (found := re.search(r"http://127\.0\.0\.1:(\d+)\s", log.read_text())):
            with suppress(subprocess.TimeoutExpired):
                server.wait(0.02)
                raise RuntimeError(f"The server did not start:\n{log.read_text()}")
        yield int(found[1]), server.pid
    finally:
        server.terminate()
        try:
            server.wait(STOP_SECONDS)
        finally:
            server.kill()
