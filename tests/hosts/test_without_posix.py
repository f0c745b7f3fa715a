"""Graphs, SQLite, the server and the commands need no name that only POSIX systems have."""

import json
import re
import signal
import subprocess
import sys
import urllib.request

from tests import ROOT

COMMAND = [sys.executable, "-m", "tests.hosts.without_posix"]
GRAPH = """
from typing import TypedDict
from stepstream import START, StateGraph

class State(TypedDict):
    n: int

inner = StateGraph(State).add_node("add", lambda s: {"n": s["n"] + 1}).add_edge(START, "add")
call = lambda state: inner.compile().sync.invoke(state).state
graph = StateGraph(State).add_node("call", call).add_edge(START, "call")
"""


def stepstream(*arguments):
    done = subprocess.run([*COMMAND, *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_stored_graph_is_run_and_then_served(tmp_path):
    (tmp_path / "counter.py").write_text(GRAPH)
    target = [f"{tmp_path}/counter.py:graph", "--store", tmp_path / "runs.db"]
    assert '"n": 2' in stepstream("run", *target, "--thread", "t", "--input", '{"n": 1}')
    command = [*COMMAND, "serve", *target, "--port", "0"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(filter(None, (re.search(r"http://[\d.:]+", at) for at in server.stderr)))[0]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}/threads/t") as response:
                assert json.load(response)["state"] == {"n": 2}
            server.send_signal(signal.SIGTERM)
            assert server.wait(30) == 0
        finally:
            server.kill()


def test_a_command_that_cleans_up_after_a_signal_catches_one():
    program = """
import tests.hosts.without_posix, anyio, signal
import stepstream.cli.commands.worker, stepstream.cli.workflow.run
from stepstream.cli.signals import run_until_signalled

async def work():
    try:
        signal.raise_signal(signal.SIGTERM)
        await anyio.sleep_forever()
    finally:
        print("cleaned up")

try:
    run_until_signalled(work)
except KeyboardInterrupt:
    print("interrupted", signal.getsignal(signal.SIGTERM) is signal.SIG_DFL)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "cleaned up\ninterrupted True\n", done.stderr
