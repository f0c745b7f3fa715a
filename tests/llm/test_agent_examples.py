"""The agent, and the examples that use a model, over HTTP against a loopback provider."""

import os
import signal
import subprocess
import sys

import pytest

from stepstream import Retry
from stepstream.llm import agent
from tests import ROOT
from tests.llm.agents import ASK, add, outline
from tests.llm.provider import KEY, Call, Cut, Provider, Stall

EXAMPLES = ROOT / "examples"


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def start(provider, tmp_path):
    def start(name):
        settings = {"MODEL": "openai/gpt-4o-mini", "API_BASE": provider.url, "OPENAI_API_KEY": KEY}
        return subprocess.Popen(
            [sys.executable, "-W", "error", EXAMPLES / f"{name}.py"],
            cwd=tmp_path,
            env=os.environ | settings,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def finish(process, typed):
    output, errors = process.communicate(typed, timeout=60)
    assert (process.returncode, errors) == (0, "")
    return output


def sent(exchange):
    return [(message["role"], message["content"]) for message in exchange.body["messages"]]


async def test_an_agent_survives_a_cut_reply_and_sends_results_by_call_id(provider):
    provider.script("Let me", Call("add", '{"a": 9,'), Cut())
    provider.script(Call("add", '{"a": 1,', ' "b": 2}', id="x"), Call("add", {"a": "?"}, id="y"))
    provider.script("Three", ".")
    app = agent(provider.model(), [add]).compile(retry=Retry(delay=0))
    lines = outline((await app.invoke(ASK)).state.messages)
    assert lines[1:] == ["assistant: add() add()", "add: 3", "add: error", "assistant: Three."]
    body = provider.requests[-1].body
    assert body["tools"][0]["function"]["parameters"]["required"] == ["a", "b"]
    assert [message.get("tool_call_id") for message in body["messages"]] == [None, None, "x", "y"]


def test_chat_keeps_its_thread_and_what_ctrl_c_cut_short(provider, start):
    provider.script("Once upon", Stall())
    with start("chat") as first:
        first.stdin.write("A story?\n")
        first.stdin.flush()
        assert first.stdout.read(len("> Once upon")) == "> Once upon"
        first.send_signal(signal.SIGINT)
        assert first.stdout.readline() == " [stopped]\n"
        finish(first, "")
    provider.script("The ", "end.")
    assert finish(start("chat"), "Go on.\n") == "> A story?\nOnce upon\n> The end.\n> \n"
    turns = [("user", "A story?"), ("assistant", "Once upon"), ("user", "Go on.")]
    assert sent(provider.requests[1])[1:] == turns


def test_agent_approval_refunds_only_what_was_approved(provider, start):
    provider.script(Call("look_up", {"order": 1042}))
    provider.script(Call("refund", {"order": 1042, "amount": 120}))
    provider.script(Call("refund", {"order": 1042, "amount": 60}))
    provider.script("Half is refunded.")
    output = finish(start("agent_approval"), "Only half.\nyes\n")
    assert output.endswith("Refunded 60 for order 1042.\nHalf is refunded.\n")
    assert "Refunded 120" not in output
    assert sent(provider.requests[2])[-1][1].endswith("Only half.")


def test_sentiment_asks_when_unsure(provider, start):
    provider.script('{"sentiment": "unsure"}')
    provider.script("We are sorry.")
    output = finish(start("sentiment"), "meh\nnegative\n")
    assert "Type positive or negative." in output
    assert output.endswith("negative: We are sorry.\n")
    assert "Apologize" in sent(provider.requests[1])[0][1]


def test_sentiment_does_not_ask_when_sure(provider, start):
    provider.script('{"sentiment": "positive"}')
    provider.script("Thank you!")
    assert finish(start("sentiment"), "") == "positive: Thank you!\n"
