"""A real model, behind any OpenAI-compatible server at STEPSTREAM_TEST_MODEL_URL.

These assert only what holds however poor its answers are.
"""

import os
from typing import Literal

import pytest
from msgspec import Struct

from stepstream.llm import ContextOverflowError, Model
from tests.llm.models import run, talker

URL = os.environ.get("STEPSTREAM_TEST_MODEL_URL")
pytestmark = pytest.mark.skipif(not URL, reason="STEPSTREAM_TEST_MODEL_URL names no server")


class Verdict(Struct):
    mood: Literal["glad", "sad"]
    is_question: bool


@pytest.fixture(params=["direct", "litellm"])
def model(request):
    name = os.environ.get("STEPSTREAM_TEST_MODEL", "openai/smol")
    return Model(name, api_base=URL, via=request.param, temperature=0, max_tokens=48)


async def test_its_chunks_add_up_to_its_reply(model):
    chunks, message = await run(talker(model))
    assert len(chunks) > 2
    assert "".join(chunk.text for chunk in chunks if chunk.kind == "text") == message.content
    assert chunks[-1].kind == "end"
    assert message.usage.input_tokens > 0
    assert message.usage.output_tokens >= len(chunks) - 1


def test_it_obeys_a_schema(model):
    assert isinstance(model.sync.chat("What a lovely day!", output=Verdict), Verdict)


def test_it_stops_at_max_tokens(model):
    assert model.sync.chat("Tell a long story.", max_tokens=2).finish_reason == "length"


def test_too_long_a_prompt_overflows(model):
    with pytest.raises(ContextOverflowError):
        model.sync.chat("one " * 200_000)
