"""Servers for the HTTP workloads, each run in a process of its own, and their client."""

import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def serving(contender: str, folder: Path) -> Iterator[tuple[int, int]]:
    """The port and process id of a contender's server, with default settings."""
    if contender == "stepstream":
        graphs = [f"{__name__}.graphs:{name}" for name in ("paced", "fast")]
        module = ["stepstream.cli", "serve", *graphs, "--store", f"{folder}/runs.db", "--port", "0"]
    else:
        module = [f"{__name__}.bare"]
    log = folder / "log"
    with log.open("w") as output:
        server = subprocess.Popen([sys.executable, "-m", *module], stderr=output)
    try:
        while not (found := re.search(r"127\.0\.0\.1:(\d+)\s", log.read_text())):
            try:
                server.wait(0.02)
            except subprocess.TimeoutExpired:
                continue
            raise RuntimeError(f"The server did not start:\n{log.read_text()}")
        yield int(found[1]), server.pid
    finally:
        server.kill()
        server.wait()
