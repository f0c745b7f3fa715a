"""Three ways to call the command: in this process, in a child, and on a terminal."""

import json
import os
import re
import select
import shutil
import subprocess
import sys
import termios
from pathlib import Path
from typing import NamedTuple

import pytest

from stepstream.cli import main
from tests import ROOT

COMMAND = [sys.executable, "-m", "stepstream.cli"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(Path(__file__).with_name("flows.py"), tmp_path)
    monkeypatch.chdir(tmp_path)
    for name in ("STEPSTREAM_STORE", "COLUMNS", "LINES", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def state(self):
        return json.loads(self.out.splitlines()[-1].removeprefix("result "))


@pytest.fixture
def cli(folder, monkeypatch, capsys):
    """Calls the entry point here, and then forgets the files that it imported."""

    def call(*args):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "argv", ["stepstream", *map(str, args)])
            patch.setattr(sys, "path", list(sys.path))
            with pytest.raises(SystemExit) as exit:
                main()
        for name, module in list(sys.modules.items()):
            file = str(getattr(module, "__dict__", {}).get("__file__"))
            if file.startswith((str(folder), str(ROOT / "examples"))):
                del sys.modules[name]
        return Outcome(exit.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def spawn():
    children = []

    def start(*args, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        children.append(subprocess.Popen([*COMMAND, *args], text=True, **pipes | options))
        return children[-1]

    yield start
    for child in children:
        with child:
            child.kill()


class Terminal:
    """The command on a pseudo-terminal of 100 columns and 30 rows."""

    def __init__(self, spawn, args):
        self._ours, theirs = os.openpty()
        termios.tcsetwinsize(theirs, (30, 100))
        env = os.environ | {"TERM": "xterm-256color", "PYTHONUTF8": "1"}
        self.child = spawn(*args, stdin=theirs, stdout=theirs, stderr=theirs, env=env)
        os.close(theirs)
        self.raw = bytearray()
        self._seen = 0

    @property
    def text(self):
        """All that was ever drawn, without colours and cursor movements."""
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", self.raw.decode(errors="replace"))

    def expect(self, pattern):
        while not (found := re.compile(pattern).search(self.text, self._seen)):
            assert self._read(), f"{pattern!r} never appeared in:\n{self.text[-3000:]}"
        self._seen = found.end()
        return found

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def finish(self):
        while self._read():
            pass
        return self.child.wait()

    def close(self):
        os.close(self._ours)

    def _read(self):
        assert select.select([self._ours], [], [], 60)[0], f"Stuck after:\n{self.text[-3000:]}"
        try:
            data = os.read(self._ours, 65536)
        except OSError:  # how Linux says that the other end has closed
            return False
        self.raw += data
        return bool(data)


@pytest.fixture
def terminal(spawn):
    opened = []

    def start(*args):
        opened.append(Terminal(spawn, args))
        return opened[-1]

    yield start
    for each in opened:
        each.close()
