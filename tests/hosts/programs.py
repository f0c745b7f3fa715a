"""Runs a program of this folder in a process of its own, since each host changes its process."""

import json
import subprocess
import sys

from tests import ROOT


def report_of(program, *arguments):
    """What the program has printed, as JSON. It must succeed, and print no warning."""
    command = [sys.executable, "-m", f"tests.hosts.{program}", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=50)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return json.loads(done.stdout)
