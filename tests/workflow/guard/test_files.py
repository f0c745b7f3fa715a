"""Workflow files: what loads, how the rest is reported, and that the schema agrees."""

import json
import shutil
from importlib.resources import files

import pytest
from jsonschema import Draft7Validator

from stepstream.workflow import Refusal, WorkflowError
from stepstream.workflow.files import definition
from tests import ROOT
from tests.workflow.guard.conftest import FAN, node

EXAMPLE = ROOT / "examples/workflows/bugfix.workflow.json"
SCHEMA = json.loads(files("stepstream.workflow").joinpath("workflow.schema.json").read_text())
GOOD = '{\n"entry": "plan",\n"nodes": {"plan": {"allowedTools": ["read"], "next": ["plan"]}}\n}'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '["plan"]',
            '["plna"]',
            "nodes.plan.next[0]: there is no node 'plna'. Did you mean 'plan'",
        ),
        ('"plan",', '"Plan",', "entry: there is no node 'Plan'. Did you mean 'plan'"),
        ('"next"', '"waitFor": ["pln:a"], "next"', "waitFor[0]: there is no node 'pln:a'"),
        ('"next"', '"nxet"', "nodes.plan.nxet: unknown key. Did you mean 'next'"),
        ('"next"', '"pathDenyList": [], "next"', "Did you mean 'pathDenylist'"),
        ('"entry"', '"bashDenylist": [], "entry"', "bashDenylist: this key has no effect here"),
        ('"next"', '"next": [], "next"', "nodes.plan: duplicate key 'next'"),
        ('"nodes": {', '"nodes": {"plan": 1, ', "nodes: duplicate key 'plan'"),
        ('"read"', '"read",', "line 3, column 43: JSON allows no trailing comma"),
        ("}}\n", "}},\n", "line 3, column 64: JSON allows no trailing comma"),
        ('"entry"', '// note\n"entry"', "line 2, column 1: JSON allows no comments"),
        ('["read"]', '"read"', 'nodes.plan.allowedTools: expected a list, found "read"'),
        ('"entry": "plan",', "", "top level: the key 'entry' is missing"),
        (GOOD, "", "the file is empty"),
        pytest.param(GOOD, "[" * 100_000, "too deeply nested", id="deep"),
    ],
)
def test_a_wrong_file_is_reported_with_the_place(project, old, new, message):
    project.file.write_text(GOOD.replace(old, new))
    with pytest.raises(WorkflowError, match=r"^\.pi/workflows/default\.workflow\.json: ") as caught:
        project.agent.start()
    assert message in str(caught.value)
    assert not project.state.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows(project, encoding):
    project.file.write_text(GOOD.replace("plan", "plán"), encoding=encoding, newline="\r\n")
    assert project.agent.start().data["currentNode"] == "plán"


def test_a_key_of_the_users_own_only_warns(project):
    project.save({"a": node(owner="Ada", pathDenylist=None)}, **{"$comment": "", "x-team": 1})
    [warning] = project.agent.validate().data["warnings"]
    assert warning.endswith("nodes.a.owner: unknown key, ignored.")
    assert warning in project.agent.start().text


def test_names(project):
    project.save(FAN)
    with pytest.raises(WorkflowError, match="Did you mean 'default'"):
        project.agent.start("defualt")
    for name in ("../workflows/default", str(project.file.parent / "default"), ""):
        with pytest.raises(WorkflowError, match="not a workflow's name"):
            project.agent.start(name)
    project.file.rename(project.file.with_name("it's a: b.workflow.json"))
    assert project.agent.start("it's a: b").data["statusBar"] == "wf:it's a: b/plan"


def test_the_schema_has_the_parsers_keys():
    Draft7Validator.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]) == set(definition.WORKFLOW_KEYS)
    assert set(SCHEMA["definitions"]["node"]["properties"]) == set(definition.NODE_KEYS)
    assert set(SCHEMA["definitions"]["runner"]["properties"]) == set(definition.RUNNER_KEYS)


def mutations(value):
    """`value` with one thing changed, in every place. "a" is a node, so references hold."""
    yield from (1, "a", [], ["a"], [1], {})
    if isinstance(value, dict):
        yield from (value | {"zzz": 1}, value | {"x-note": 1})
        for key, member in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in mutations(member))


def test_the_schema_accepts_what_the_parser_accepts_without_warning(project):
    runner = {"type": "command", "command": ["a"], "itemArgs": [], "cwd": "a"}
    full = {key: ["a"] for key in definition.NODE_KEYS} | {"description": "", "runner": runner}
    whole = {"entry": "a", "finish": [], "name": "", "runner": runner, "nodes": {"a": full}}
    validator = Draft7Validator(SCHEMA)
    for document in [whole, *mutations(whole)]:
        project.file.write_text(json.dumps(document))
        try:
            accepted = not project.agent.validate().data["warnings"]
        except WorkflowError:
            accepted = False
        assert validator.is_valid(document) == accepted, document


def test_the_example_from_start_to_finish(project):
    Draft7Validator(SCHEMA).validate(json.loads(EXAMPLE.read_text()))
    shutil.copy(EXAMPLE, project.file)
    agent = project.agent
    assert "Warning" not in agent.start().text
    assert project.refusal("edit", path="src/a.py")
    agent.transition("reproduce")
    assert project.allowed("edit", ["src/a.py", "tests/t.py"]) == ["tests/t.py"]
    agent.transition("fix")
    assert project.allowed("edit", ["src/a.py", "tests/t.py"]) == ["src/a.py"]
    with pytest.raises(Refusal):
        agent.transition("report")
    agent.fanout("files", "check_file", ["src/a.py"], "report")
    agent.transition("check_file:src/a.py")
    assert agent.invocation("check_file:src/a.py", "out").argv[-1] == "src/a.py"
    assert agent.transition("report").data["finished"]
