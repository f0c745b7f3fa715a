import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.server.support import Process

APP = Path(__file__).with_name("app")


def as_user(name):
    return {"authorization": f"Bearer {name}"}


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    store = tmp_path_factory.mktemp("shop") / "runs.db"
    with Process("langgraph.json", "--store", store, "--inspect", cwd=APP) as server:
        yield server


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes an app with one graph, and afterwards undoes what loading it did to this process."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(files=(), **keys):
        graph = (
            "from langgraph.graph import START, MessagesState, StateGraph\n"
            "graph = StateGraph(MessagesState).add_node('a', lambda s: {}).add_edge(START, 'a')\n"
        )
        config = json.dumps({"graphs": {"agent": "./agent.py:graph"}, **keys})
        for name, text in {"agent.py": graph, "langgraph.json": config, **dict(files)}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "langgraph.json"

    before = set(sys.modules)
    with mock.patch.dict(os.environ):
        yield write
    for name in sys.modules.keys() - before:
        if str(tmp_path) in repr(sys.modules[name]):
            del sys.modules[name]
