"""A real model: the small one that `.ci/run` installs, which these tests serve with llama.cpp.

STEPSTREAM_TEST_MODEL_URL names any other OpenAI-compatible server to use in its place. The tests
ask for little, since the small model's answers are poor.
"""

import os
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Literal

import pytest
from msgspec import Struct

from stepstream.llm import ContextOverflowError, Model
from tests.llm.models import run, talker
from tests.servers import free_port, unavailable

pytestmark = pytest.mark.slow

LLAMA = Path.home() / ".cache/stepstream-llama.cpp"


class Verdict(Struct):
    mood: Literal["glad", "sad"]
    is_question: bool


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    if "STEPSTREAM_TEST_MODEL_URL" in os.environ:
        yield os.environ["STEPSTREAM_TEST_MODEL_URL"]
        return
    program, weights = LLAMA / "bin/llama-server", LLAMA / "model.gguf"
    if not (program.exists() and weights.exists()):
        unavailable(f"llama.cpp or its model is missing from {LLAMA}. .ci/run installs both.")
    port, log = free_port(), tmp_path_factory.mktemp("llama") / "log"
    options = f"--host 127.0.0.1 --port {port} --ctx-size 2048 --parallel 1 --threads 1 --offline"
    command = [program, "--model", weights, *options.split()]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            while not is_ready(port):
                assert server.poll() is None, log.read_text()
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_ready(port):
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


@pytest.fixture(params=["direct", "litellm"])
def model(request, url):
    name = os.environ.get("STEPSTREAM_TEST_MODEL", "openai/smol")
    return Model(name, api_base=url, via=request.param, temperature=0, max_tokens=48)


async def test_its_chunks_add_up_to_its_reply(model):
    chunks, message = await run(talker(model))
    assert len(chunks) > 2
    assert "".join(chunk.text for chunk in chunks if chunk.kind == "text") == message.content
    assert chunks[-1].kind == "end"
    assert message.usage.input_tokens > 0
    assert message.usage.output_tokens >= len(chunks) - 1


def test_it_reads_its_prompt(model):
    assert "Paris" in model.sync.chat("What is the capital of France?").content


def test_it_obeys_a_schema(model):
    assert isinstance(model.sync.chat("What a lovely day!", output=Verdict), Verdict)


def test_it_stops_at_max_tokens(model):
    assert model.sync.chat("Tell a long story.", max_tokens=2).finish_reason == "length"


def test_too_long_a_prompt_overflows(model):
    with pytest.raises(ContextOverflowError):
        model.sync.chat("one " * 200_000)
