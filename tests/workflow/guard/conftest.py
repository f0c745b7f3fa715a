import io
import json
import sys

import pytest

from stepstream.cli import main
from stepstream.workflow import Conversation, Refusal
from tests.cli.conftest import Outcome

FILE_TOOLS = ["read", "write", "edit", "ls", "grep", "find"]
TOOLS = [*FILE_TOOLS, "bash", "workflow_transition", "workflow_fanout", "workflow_run_node"]


def node(*onward, **more):
    return {"allowedTools": TOOLS, "next": list(onward), **more}


FAN = {"plan": node("split"), "split": node(), "each": node("join"), "join": node("end", "split")}
FAN["end"] = node()


class Project:
    def __init__(self, root):
        self.root = root
        self.file = root / ".pi/workflows/default.workflow.json"
        self.state = root / ".pi/workflows/.state.default.json"
        self.file.parent.mkdir(parents=True)
        self.agent = Conversation(root)

    def save(self, nodes, **more):
        self.file.write_text(json.dumps({"entry": next(iter(nodes)), "nodes": nodes, **more}))

    def start(self, nodes, **more):
        self.save(nodes, **more)
        self.agent.start()
        return self.agent

    def limit(self, **lists):
        """Start a workflow of one node."""
        self.start({"work": node(**lists)})

    def touch(self, *paths):
        for path in paths:
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).touch()

    def refusal(self, tool, **tool_input):
        try:
            self.agent.check(tool, tool_input)
        except Refusal as refusal:
            return str(refusal)
        return None

    def allowed(self, tool, values):
        """Those of the commands or paths that pass."""
        key = "command" if tool == "bash" else "path"
        return [value for value in values if not self.refusal(tool, **{key: value})]


@pytest.fixture
def project(tmp_path, monkeypatch):
    made = Project(tmp_path / "project")
    monkeypatch.chdir(made.root)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)
    return made


@pytest.fixture
def cli(project, monkeypatch, capsys):
    def call(*args, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["stepstream", "workflow", *map(str, args)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as exit:
            main()
        return Outcome(exit.value.code, *capsys.readouterr())

    return call
