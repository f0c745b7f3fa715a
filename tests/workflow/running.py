"""What the tests of running commands share."""

import json
import os
import select
import sys
from contextlib import contextmanager

import pytest

from stepstream.cli import main
from tests.cli.conftest import Outcome

TOOLS = ["workflow_run_node", "workflow_transition"]
AWKWARD = ["two words", 'it\'s "quoted"', "urn:x:1", "../../out", "{node}", "$(touch x); ü", "-rf"]

LINGER = "head -c 70000 /dev/zero; exec 3>lifeline; sleep 600 & echo >&3; wait"
"""A script with a child. Both hold the lifeline.

It first overfills its output, so by then whoever started it has got as far as reading.
"""


def sh(script, *words, **more):
    return {"type": "command", "command": ["sh", "-c", script, "sh", *words], **more}


def node(*onward, script=None, tools=TOOLS, **more):
    runner = {"runner": sh(script, "{item}")} if script else {}
    return {"allowedTools": tools, "next": list(onward), **runner, **more}


def writes(value):
    """A script that makes a choice."""
    text = json.dumps(value).replace("'", "'\\''")
    return f"printf %s '{text}' > \"$STEPSTREAM_RESULT\""


def save(project, nodes, name="default", **more):
    folder = project / ".pi/workflows"
    folder.mkdir(parents=True, exist_ok=True)
    workflow = {"entry": next(iter(nodes)), "nodes": nodes, **more}
    (folder / f"{name}.workflow.json").write_text(json.dumps(workflow))


@pytest.fixture
def workflow(tmp_path, monkeypatch, capsys):
    """Calls `stepstream workflow` in this process, in an empty project."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPSTREAM_STORE", raising=False)

    def call(*args):
        monkeypatch.setattr(sys, "argv", ["stepstream", "workflow", *map(str, args)])
        with pytest.raises(SystemExit) as exit:
            main()
        return Outcome(exit.value.code, *capsys.readouterr())

    return call


class Lifeline:
    """A named pipe, which ends when the last process that holds it has died."""

    def __init__(self, descriptor):
        self._descriptor = descriptor

    def wait_until_held(self):
        assert self._read() == b"\n"

    def wait_until_dropped(self):
        while self._read():
            pass

    def _read(self):
        assert select.select([self._descriptor], [], [], 30)[0], "nothing happened to the command"
        return os.read(self._descriptor, 1)


@contextmanager
def lifeline(folder):
    os.mkfifo(path := folder / "lifeline")
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        yield Lifeline(descriptor)
    finally:
        os.close(descriptor)
        path.unlink()
