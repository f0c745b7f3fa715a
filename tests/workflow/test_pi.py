"""The real Pi, headless, with our extension installed and a scripted model."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from tests.llm.provider import Call, Provider
from tests.servers import node_environment
from tests.workflow.running import LINGER, TOOLS, lifeline, node, save

pytestmark = pytest.mark.slow

PACKAGES = Path(__file__).with_name("pi")
PI = str(PACKAGES / "node_modules/.bin/pi")
STEPSTREAM = Path(sys.executable).with_name("stepstream")

NODES = {
    "draft": node("review", tools=["write", *TOOLS], description="Write the notes."),
    "review": node(tools=["read", "workflow_fanout", *TOOLS]),
    "each": node("the end", script='echo "did $1"'),
    "the end": node(),
    "slow": node(script=LINGER),
}


class Pi:
    """One Pi in RPC mode."""

    def __init__(self, child, provider, project, launcher):
        self._child, self.provider, self.project, self.launcher = child, provider, project, launcher
        self.bar = None

    def send(self, **request):
        self._child.stdin.write(json.dumps(request) + "\n")
        self._child.stdin.flush()

    def events(self, until):
        events = []
        while not events or events[-1]["type"] != until:
            events.append(json.loads(self._child.stdout.readline()))
            if events[-1].get("method") == "setStatus":
                self.bar = events[-1]["statusText"]
        return events

    def command(self, line):
        self.send(type="prompt", message=f"/workflow {line}")
        [notice] = [event for event in self.events("response") if event.get("method") == "notify"]
        return notice["notifyType"], notice["message"]

    def reply(self, *calls):
        """Have the model make `calls` in one reply. Returns whether each worked, and its text."""
        self.provider.script(*calls)
        self.provider.script("Done.")
        self.send(type="prompt", message="Go on.")
        return self.results()

    def results(self):
        ends = [e for e in self.events("agent_settled") if e["type"] == "tool_execution_end"]
        return [(not end["isError"], end["result"]["content"][0]["text"]) for end in ends]


@pytest.fixture(scope="module")
def running_pi(tmp_path_factory):
    env, folder = node_environment(), tmp_path_factory.mktemp("pi")
    with FileLock(folder.parent.parent / "pi-npm.lock"):
        if not Path(PI).exists():
            install = ["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"]
            subprocess.run(install, cwd=PACKAGES, env=env, check=True)
    project, home, launcher = folder / "project", folder / "home", folder / "stepstream"
    project.mkdir()
    home.mkdir()
    launcher.symlink_to(STEPSTREAM)
    env |= {"PI_CODING_AGENT_DIR": str(home), "PI_OFFLINE": "1", "STEPSTREAM_BIN": str(launcher)}
    extension = subprocess.check_output([STEPSTREAM, "workflow", "pi-path"], text=True).strip()
    subprocess.run([PI, "install", extension], cwd=project, env=env, check=True)
    with Provider() as provider:
        loopback = {"baseUrl": provider.url, "api": "openai-completions", "apiKey": "none"}
        models = {"providers": {"loopback": loopback | {"models": [{"id": "scripted"}]}}}
        (home / "models.json").write_text(json.dumps(models))
        words = [PI, "--mode", "rpc", "--offline", "--model", "loopback/scripted"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(words, cwd=project, env=env, **pipes) as child:
            yield Pi(child, provider, project, launcher)
            child.kill()


@pytest.fixture
def pi(running_pi):
    save(running_pi.project, NODES, finish=["the end"])
    assert running_pi.command("start")[0] == "info"
    return running_pi


@pytest.fixture
def no_python(pi):
    hidden = pi.launcher.rename(pi.launcher.with_name("hidden"))
    yield
    hidden.rename(pi.launcher)


def write(path):
    return Call("write", {"path": path, "content": "x" * 200_000})  # too long for an argument


def move(target):
    return Call("workflow_transition", {"target": target, "reason": "It is time."})


def test_each_call_of_a_reply_meets_the_node_that_is_current_by_then(pi):
    assert pi.bar == "wf:default/draft"
    fanout = {"group": "g", "template": "each", "items": ["../a: b"], "join": "the end"}
    results = pi.reply(
        write("early"),
        move("review"),
        write("late"),
        Call("workflow_fanout", fanout),
        move("the end"),
        move("each:../a: b"),
        Call("workflow_run_node", {"node": "each:../a: b", "runDir": "r"}),
        move("the end"),
    )
    assert [ok for ok, _ in results] == [True, True, False, True, False, True, True, True]
    assert "'review' does not allow the tool 'write'" in results[2][1]
    assert results[6][1].endswith("did ../a: b")
    assert [(pi.project / name).exists() for name in ("early", "late")] == [True, False]
    assert pi.bar == "wf:default/the end"
    assert "Write the notes." in str(pi.provider.requests[-2].body["messages"][0])


def test_the_commands(pi):
    assert "draft -> review" in pi.command("graph")[1]
    assert pi.command("goto the end")[0] == "info"
    assert "node: the end" in pi.command("")[1]
    assert pi.command("strat") == ("error", "There is no /workflow strat. Did you mean 'start'?")
    pi.command("reset")
    assert pi.bar == "wf:off"


def test_an_abort_ends_the_whole_group(pi):
    pi.command("goto slow")
    with lifeline(pi.project) as line:
        pi.provider.script(Call("workflow_run_node", {"node": "slow", "runDir": "r"}))
        pi.send(type="prompt", message="Go on.")
        line.wait_until_held()
        pi.send(type="abort")
        line.wait_until_dropped()
    assert pi.results() == [(False, "workflow_run_node was aborted.")]
    pi.events("response")


@pytest.mark.usefixtures("no_python")
def test_without_python_it_blocks_every_call_where_there_are_workflows(pi):
    [(ok, text)] = pi.reply(write("unguarded"))
    assert (ok, "STEPSTREAM_BIN" in text, pi.bar) == (False, True, "wf:error")
    assert not (pi.project / "unguarded").exists()
    shutil.rmtree(pi.project / ".pi/workflows")
    assert pi.reply(write("free"))[0][0]
