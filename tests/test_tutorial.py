"""Follows docs/tutorial.md in an empty folder, and compares what it prints with what it shows."""

import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from tests import ROOT
from tests.llm.provider import KEY, Call, Provider
from tests.server.support import Process

BLOCK = re.compile(r"(.*?)^```(\w+)[^\n]*\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    prose: str
    language: str
    text: str


INSTALL, *STEPS, REAL_MODEL = map(
    Block._make, BLOCK.findall((ROOT / "docs" / "tutorial.md").read_text())
)


class Reader:
    """Does what each block says. The only liberty it takes is to serve on a free port."""

    def __init__(self, folder, programs):
        self.folder = folder
        self.programs = programs
        self.env = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
        self.server = None

    def follow(self, blocks):
        printed = ""
        with ExitStack() as stack:
            for block in blocks:
                if block.language == "text":
                    assert printed == block.text
                elif block.language == "python":
                    self.save(block)
                elif block.text.startswith("stepstream serve"):
                    self.serve(block.text, stack)
                else:
                    printed = self.run(block.text)

    def save(self, block):
        [name] = re.findall(r"Save this as `(.+)`", block.prose)
        (self.folder / name).write_text(block.text)

    def run(self, script, **env):
        if self.server is not None:
            script = script.replace("localhost:8000", f"localhost:{self.server.port}")
        done = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", script],
            cwd=self.folder,
            env=self.env | env,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def serve(self, command, stack):
        if self.server is not None:
            self.server.stop(signal.SIGINT)
        program, *arguments = shlex.split(command.replace("--port 8000", ""))
        self.server = Process(*arguments, env=self.env, cwd=self.folder)
        self.server.command = [self.programs / program]
        stack.enter_context(self.server)


def test_each_step_prints_what_the_page_shows(tmp_path):
    assert [block.language for block in STEPS].count("text") == 4
    Reader(tmp_path, Path(sys.executable).parent).follow(STEPS)


def test_a_real_model_takes_the_place_of_the_fake(tmp_path):
    reader = Reader(tmp_path, Path(sys.executable).parent)
    reader.follow(block for block in STEPS if block.language == "python")
    shop = tmp_path / "shop.py"
    shop.write_text(re.sub(r"(?m)^model = .*\n", REAL_MODEL.text, shop.read_text()))
    with Provider() as provider:
        provider.script("One ", "moment.", Call("refund", {"order": 1042, "amount": 35}))
        provider.script("It is ", "paid.")
        printed = reader.run("python try_it.py", OPENAI_BASE_URL=provider.url, OPENAI_API_KEY=KEY)
    assert printed.splitlines() == [
        "One moment.",
        "waiting on refund {'order': 1042, 'amount': 35}",
        "It is paid.",
        "completed",
    ]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_steps_need_only_what_the_page_installs(tmp_path):
    script = INSTALL.text.replace("~/stepstream", shlex.quote(str(ROOT)))
    Reader(tmp_path, Path(sys.executable).parent).run(script)
    Reader(tmp_path, tmp_path / ".venv" / "bin").follow(STEPS)
