"""Each small example runs as a script, and prints what it should."""

import subprocess
import sys

from tests import ROOT

EXAMPLES = ROOT / "examples"


def output_of(name):
    command = [sys.executable, "-W", "error", EXAMPLES / f"{name}.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.splitlines()


def test_greeting():
    assert output_of("greeting") == ["paused before exclaim: Hello, Ada", "completed: Hello, Ada!"]


def test_branch():
    assert output_of("branch") == ["40: approved", "900: sent for review"]


def test_fan_out():
    assert output_of("fan_out") == ["{'tides': 5, 'winds': 3}", "8 words in tides, winds"]


def test_modes():
    assert output_of("modes") == [
        "state at step 0: one two three",
        "3 words to come: three two one",
        "update: {'reverse': {'text': 'three two one'}}",
        "state at step 1: three two one",
    ]


def test_subgraph():
    *parts, badges = output_of("subgraph")
    assert sorted(parts) == [  # the two subgraphs run side by side
        "('welcome:ada',) {'make_badge': {'badges': ['Hi, Ada']}}",
        "('welcome:ada',) {'tidy': {'name': 'Ada'}}",
        "('welcome:alan',) {'make_badge': {'badges': ['Hi, Alan']}}",
        "('welcome:alan',) {'tidy': {'name': 'Alan'}}",
        "() {'welcome': {'badges': ['Hi, Ada']}}",
        "() {'welcome': {'badges': ['Hi, Alan']}}",
    ]
    assert badges == "['Hi, Ada', 'Hi, Alan']"


def test_middleware():
    lines = output_of("middleware")
    assert [line for line in lines if "error" not in line] == [
        "run 2: custom {'circuit': 'opened'}",
        "run 3: custom {'circuit': 'refused'}",
        "run 4: custom {'circuit': 'closed'}",
        "run 4: updates {'fetch': {'price': 42}}",
    ]
