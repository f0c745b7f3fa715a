"""The package works once installed, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.cli.conftest import ROOT

pytestmark = pytest.mark.slow

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check", "--no-cache-dir")
OFFLINE = ("--no-deps", "--no-build-isolation", "--no-index")

WHERE = """
import stepstream
from flows import chain

def locate(state):
    return {"name": stepstream.__file__}

graph = chain(locate)
"""


def call(*command, **options):
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout


def copy_project(to):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "stepstream", to / "stepstream", ignore=ignore)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, to)


def wheel(project):
    call(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=project)
    [built] = project.glob("dist/*.whl")
    return built


def git_url(project):
    alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.com")
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        call(*git, *step, cwd=project, env=alone)
    return f"git+{project.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_installed_command_runs_a_graph(folder, source):
    project, site = folder / "project", folder / "site"
    copy_project(project)
    call(*PIP, "install", *OFFLINE, "--no-compile", "--target", site, source(project))
    shutil.rmtree(project)
    (folder / "where.py").write_text(WHERE)

    command = (site / "bin/stepstream", "run", "where.py:graph", "--json", "--store", "runs.db")
    part = json.loads(call(*command, env=os.environ | {"PYTHONPATH": str(site)}))

    assert part["data"]["locate"]["name"] == str(site / "stepstream/__init__.py")
    assert (site / "stepstream/py.typed").is_file()
