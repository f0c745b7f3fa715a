import json
import os
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatch

import pytest

from stepstream.workflow import Conversation, Refusal, WorkflowError
from tests.workflow.guard.conftest import FAN, node

GROUPS = {"g": {"template": "each", "items": ["a"], "join": "join", "nodes": ["each:a"]}}
OPENED = {
    "active": True,
    "workflow": "default",
    "currentNode": "plan",
    "available": ["each:a"],
    "completed": [],
    "dynamicGroups": GROUPS,
}


def test_the_format(project):
    project.start(FAN).fanout("g", "each", ["a"], "join")
    assert json.loads(project.state.read_text()) == OPENED
    others = set(project.file.parent.iterdir()) - {project.file}
    assert all(fnmatch(path.name, ".state*.json") for path in others)


@pytest.mark.parametrize(
    ("changes", "targets"),
    [
        ({}, ["split", "each:a"]),
        ({"available": ["join"], "completed": ["each:a"]}, ["split", "join"]),
        ({"available": ["join"], "completed": ["each:a", "join"]}, ["split"]),
        ({"available": ["each:a", "join"], "completed": ["each:a", "join"]}, ["split", "each:a"]),
        ({"available": None, "completed": None, "dynamicGroups": None}, ["split"]),
    ],
    ids=["open", "ready", "fired", "repeated", "minimal"],
)
def test_a_state_left_by_the_pi_package_continues(project, changes, targets):
    project.save(FAN)
    project.state.write_text(json.dumps(OPENED | changes))
    assert project.agent.status().data["targets"] == targets


@pytest.mark.parametrize(
    "text", ["", "{", "[]", "{}", '{"active": 0}', json.dumps(OPENED | {"completed": "x"})]
)
def test_a_damaged_state_refuses_until_reset(project, text):
    project.save(FAN)
    project.state.write_text(text)
    with pytest.raises(WorkflowError, match=r"damaged.*\.state\.default\.json.*reset"):
        project.agent.check("read", {"path": "a"})
    project.agent.reset()
    assert project.agent.check("read", {"path": "a"}).data["active"] is False


def test_a_node_or_a_workflow_that_is_gone_refuses(project):
    agent = project.start(FAN)
    project.save({"other": node()})
    with pytest.raises(WorkflowError, match=r"'plan'.*no longer has"):
        agent.check("read", {"path": "a"})
    assert agent.goto("other").data["statusBar"] == "wf:default/other"
    project.file.unlink()
    with pytest.raises(WorkflowError, match="no workflow 'default'"):
        agent.check("read", {"path": "a"})


def test_conversations_are_apart_and_an_id_chooses_no_folder(project):
    project.save(FAN)
    Conversation(project.root, "../a b/é😀").start()
    assert (project.file.parent / ".state..._a_b____.json").exists()
    with pytest.raises(Refusal, match="No workflow is active"):
        project.agent.transition("split")


def test_concurrent_writers_lose_nothing_and_readers_see_whole_files(project):
    agent = project.start(FAN)

    def work(number):
        agent.fanout(f"g{number}", "each", [str(number)], "join")
        agent.check("read", {"path": "a"})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(16)))
    assert len(agent.status().data["available"]) == 16


def test_a_failed_write_leaves_the_old_state(project, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    agent = project.start(FAN)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(WorkflowError, match="No space left"):
        agent.transition("split")
    assert agent.status().data["currentNode"] == "plan"
