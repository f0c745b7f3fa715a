"""Graphs in a real Jupyter kernel, whose thread runs a loop and whose cells are run again."""

import pytest
from jupyter_client import KernelManager

pytestmark = pytest.mark.slow

CELL = """
import dataclasses, enum, operator
from typing import Annotated
import pydantic
from stepstream import START, StateGraph

class Mood(enum.Enum):
    GLAD = "glad"

@dataclasses.dataclass
class Note:
    mood: Mood

class Source(pydantic.BaseModel):
    note: Note

class State(pydantic.BaseModel):
    sources: Annotated[list[Source], operator.add] = []
    latest: Note | None = None

def write(state: State, rt):
    rt.sync.emit("writing")
    return {"sources": [Source(note=Note(Mood.GLAD))], "latest": Note(Mood.GLAD)}

app = StateGraph(State).add_node(write).add_edge(START, "write").compile(store=store)
app.sync.invoke({}, thread="t")
await app.invoke({}, thread="t")
print([part.data for part in app.sync.stream({}, thread="t", modes="custom")])
sources = app.sync.get_state("t").state.sources
print(len(sources), sources == [Source(note=Note(Mood.GLAD))] * len(sources))
"""

STUCK = """
import time

def stuck(state):
    print("stuck", flush=True)
    time.sleep(60)

slow = StateGraph(State).add_node(stuck).add_edge(START, "stuck").compile(store=store)
slow.sync.invoke({}, thread="t")
"""


class Notebook:
    def __init__(self, kernel, client):
        self._kernel, self._client = kernel, client

    def run(self, cell):
        """What the cell prints, and the name of what it raises. It is interrupted if stuck."""
        shown = []

        def show(message):
            content = message["content"]
            if message["msg_type"] == "stream":
                shown.append(content["text"])
                if "stuck" in content["text"]:
                    self._kernel.interrupt_kernel()
            elif message["msg_type"] == "error":
                shown.append(f"{content['ename']}: {content['evalue']}")

        self._client.execute_interactive(cell, output_hook=show, timeout=40)
        return "".join(shown)


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    kernel = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    kernel.start_kernel(cwd=str(tmp_path))
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready(40)
        yield Notebook(kernel, client)
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)


def test_a_cell_may_be_run_again_or_interrupted_while_its_store_stays_open(notebook):
    opening = "from stepstream import open_store\nstore = open_store('runs.db')"
    assert notebook.run(opening) == ""
    assert notebook.run(CELL) == "['writing']\n3 True\n"
    assert notebook.run(CELL) == "['writing']\n6 True\n"
    assert notebook.run(STUCK).replace("\n", "") == "stuckKeyboardInterrupt: "
    assert notebook.run(opening) == ""
    assert notebook.run(CELL) == "['writing']\n9 True\n"
    assert notebook.run("print([info.thread for info in store.sync.threads()])") == "['t']\n"
