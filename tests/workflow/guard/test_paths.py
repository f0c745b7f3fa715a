import os

import pytest

from tests.workflow.guard.conftest import FILE_TOOLS


@pytest.mark.parametrize("key", ["read", "write", "edit", "path"])
def test_each_allowlist_covers_its_own_tools(project, key):
    project.limit(**{f"{key}Allowlist": ["docs/**"]})
    limited = [tool for tool in FILE_TOOLS if project.refusal(tool, path="src/a")]
    assert limited == (["ls", "grep", "find"] if key == "path" else [key])
    assert not any(project.refusal(tool, path="docs/a") for tool in FILE_TOOLS)


def test_a_deny_wins_for_all_six_tools(project):
    project.limit(readAllowlist=["**"], writeAllowlist=[], pathDenylist=["**/.env"])
    for tool in FILE_TOOLS:
        assert project.allowed(tool, [".env", "a/b/.env", "../.env", "a.env"]) == ["a.env"]


def test_wildcards(project):
    project.limit(readAllowlist=["src/*.py", "./docs/**/*.md", "app/[id]?.ts", "**.txt"])
    good = ["src/a.py", "docs/a.md", "docs/a/b/c.md", "app/[id]?.ts", "a/b.txt", "src/a\nb.py"]
    bad = ["src/a/b.py", "src/a.pyc", "src/a.py\n", "app/i.ts", "xsrc/a.py", "../b.txt"]
    assert project.allowed("read", good + bad) == good


def test_the_resolved_path_is_matched(project, tmp_path):
    project.touch("docs/a/b/c", "src/a")
    (project.root / "docs/out").symlink_to(tmp_path)
    (project.root / "docs/deep").symlink_to("a/b")
    (project.root / "docs/dangling").symlink_to("../src/new")
    project.limit(writeAllowlist=["docs/**"])
    good = ["src/../docs/new/x", f"{project.root}/docs/x", "~/project/docs/x", "docs/deep/x"]
    bad = ["docs/../../x", "docs/out/x", "docs/dangling", "docs/out/../x", "docs/deep/../../x"]
    bad += ["/docs/x", "~/docs/x", "docs/x\0", "docs/\ud800", "docs", "../project2/docs/x"]
    assert project.allowed("write", good + bad) == good


def test_a_denied_file_in_any_spelling(project):
    project.touch("vault/key", "it\u2019s", "a b", "cafe\u0301")
    (project.root / "secrets").symlink_to("vault")
    (project.root / "alias").symlink_to(".env")
    project.limit(pathDenylist=[".env", "secrets/**", "it\u2019s", "a b", "caf\u00e9"])
    paths = ["@.env", "~/project/.env", f"file://{project.root}/%2Eenv", ".env/", "alias", ".env "]
    paths += ["secrets/key", "vault/key", "it's", "a\u00a0b", "cafe\u0301", "@other"]
    assert project.allowed("read", paths) == ["@other"]


def test_case_is_ignored_where_the_file_system_ignores_it(project):
    project.limit(pathDenylist=[".env"])
    if not (project.root / ".PI").exists():
        assert not project.refusal("read", path=".ENV")
        (project.root / ".PI/WORKFLOWS").mkdir(parents=True)  # what such a system would show
    assert project.refusal("read", path=".ENV")


def test_only_a_pattern_that_says_so_leads_out_of_the_project(project, tmp_path):
    project.limit(readAllowlist=["**", "../shared/**", "~/notes/*", f"{tmp_path}/one"])
    paths = ["../shared/a", "~/notes/a", "../one", "../other"]
    assert project.allowed("read", paths) == paths[:3]


def test_folders_above_the_project_are_not_matched(project):
    project.limit(pathDenylist=["**/project/**"])
    assert project.allowed("read", ["a", "project/a"]) == ["a"]


@pytest.mark.parametrize("tool", ["ls", "grep", "find"])
def test_a_search_with_no_path_is_a_search_of_the_root(project, tool):
    project.limit(pathAllowlist=["docs/**"])
    for tool_input in ({}, {"path": ""}, {"path": None}, {"cwd": "docs"}):
        assert "'.'" in project.refusal(tool, **tool_input)
    assert not project.refusal(tool, path="docs")
    project.limit(pathAllowlist=["."])
    assert not project.refusal(tool)


def test_a_search_may_not_reach_a_denied_file(project):
    project.touch("src/a.py", "deploy/prod/.env", "secrets/key.txt")
    project.limit(pathDenylist=["**/.env", "secrets/**"])
    for tool in ("grep", "find"):
        assert project.allowed(tool, [".", "..", "deploy", "secrets", "src"]) == ["src"]
    assert "'deploy/prod/.env'" in project.refusal("grep", path="deploy")
    assert not project.refusal("ls")
    assert not project.refusal("grep", glob="*.py")
    assert project.refusal("grep", glob="*.txt")
    assert project.refusal("find", path="src", pattern="../secrets/*.py")


@pytest.mark.parametrize("tool", ["write", "edit"])
def test_file_tools_cannot_change_the_workflow_or_its_state(project, tool):
    project.limit()
    project.file.rename("shared.json")
    project.file.symlink_to("../../shared.json")
    os.link(project.state, "hard")
    (project.root / "link").symlink_to(".pi")
    paths = [str(project.state), str(project.file), "shared.json", "hard", "link/workflows/new"]
    paths += ["@.pi/workflows/x", "a/../.pi/workflows/x", ".pi/workflows.md"]
    assert project.allowed(tool, paths) == [".pi/workflows.md"]
    assert not project.refusal("read", path=str(project.file))
    assert "needs a string 'path'" in project.refusal(tool)
    project.agent.reset()
    assert project.allowed(tool, paths) == paths
