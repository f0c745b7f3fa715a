"""`count_tokens` and `fit`."""

import subprocess
import sys

import pytest
import tiktoken
from hypothesis import given, settings, strategies as st

from stepstream import StepstreamError
from stepstream.llm import BudgetError, Message, ToolCall, count_tokens, fit
from stepstream.llm.tokens import tokenizer


@pytest.fixture(scope="module", params=["gpt-4o", "gpt-4"])
def reference(request):
    """A model, and its encoding as tiktoken itself builds it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", str(tokenizer.vocabularies()))
        patch.setattr("tiktoken.load.read_file", lambda url: pytest.fail(f"would fetch {url}"))
        return request.param, tiktoken.encoding_for_model(request.param)


BITS = [*"aB1 \n\t/.é語😀\u0301", "  ", "\r\n", "'s", "'LL", "word", " Tides", "<|endoftext|>"]


@settings(max_examples=60)
@given(
    text=st.lists(st.sampled_from(BITS)).map("".join) | st.text(), times=st.sampled_from([1, 90])
)
def test_a_text_counts_as_in_tiktoken_however_it_is_sliced(reference, text, times):
    model, encoding = reference
    text = f"{text}. " * times + text
    expected = len(encoding.encode(text, disallowed_special=()))
    assert count_tokens(text, model=f"openai/{model}") == expected


@pytest.mark.parametrize(
    "text",
    [" " * 10**6, "a" * 10**6, "\n " * 10**5, "語" * 10**5, "\ud800 \udfff", "<|endoftext|>", "\0"],
    ids=lambda text: ascii(text[:4]),
)
def test_odd_text_is_counted(text):
    count = count_tokens(text, model="nobody/knows-this-one")
    assert max(len(text) / 200, 1) <= count <= len(text) * 4
    assert fit([text], tokens=count + 7) == [text]


def test_counting_needs_neither_the_network_nor_litellm():
    script = """
import sys
def refuse(event, _):
    assert not event.startswith("socket."), event
from stepstream.llm import count_tokens
import tiktoken
sys.addaudithook(refuse)
assert count_tokens("hello world") == 2
assert not {"litellm", "langchain_core"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_request_counts_its_calls_images_and_tools():
    def search(query: str) -> str:
        """Look something up."""

    plain = count_tokens([Message("user", "hello world")])
    assert plain == count_tokens([{"role": "user", "content": "hello world"}]) == 9
    assert count_tokens([Message("user", "hello world", images=("data:,",))]) == plain + 765
    assert count_tokens(["hello world"], tools=[search]) > plain + 15
    asks = Message("assistant", "hello world", tool_calls=(ToolCall("1", "f", "word " * 50),))
    assert count_tokens(asks) > plain + 50


@st.composite
def conversations(draw):
    messages = []
    for turn in range(draw(st.integers(1, 8))):
        text = "word " * draw(st.integers(0, 12))
        ids = [f"{turn}.{n}" for n in range(draw(st.integers(0, 2)))]
        if not ids:
            messages.append(Message(draw(st.sampled_from(["user", "assistant", "system"])), text))
            continue
        messages.append(Message("assistant", tool_calls=tuple(ToolCall(id, "f") for id in ids)))
        messages += [Message("tool", text, tool_call_id=id) for id in ids]
    return messages


@given(conversations(), st.integers(0, 200))
def test_fit_keeps_the_system_messages_and_the_longest_whole_tail(messages, tokens):
    starts = [i for i, m in enumerate(messages) if m.role in ("user", "assistant")] or [0]
    options = [[m for i, m in enumerate(messages) if i >= s or m.role == "system"] for s in starts]
    fitting = [option for option in options if count_tokens(option) <= tokens]
    if fitting:
        assert fit(messages, tokens=tokens) == fitting[0]
    else:
        with pytest.raises(BudgetError, match="cannot hold"):
            fit(messages, tokens=tokens)


def test_fit_keeps_a_call_with_a_result_that_came_after_another_message():
    asks = Message("assistant", "word " * 50, tool_calls=(ToolCall("1", "f"),))
    messages = [asks, Message("user", "hurry"), Message("tool", "ok", tool_call_id="1"), "next"]
    assert fit(messages, tokens=50) == ["next"]
    assert fit(messages, tokens=100) == messages


def test_fit_drops_a_result_whose_call_is_gone():
    messages = ["first", Message("tool", "ok", tool_call_id="gone"), "last"]
    assert fit(messages, tokens=100) == ["first", "last"]


def test_fit_tokenizes_only_what_it_keeps(monkeypatch):
    seen, count = [], tokenizer._count_slice
    monkeypatch.setattr(tokenizer, "_count_slice", lambda t, e: seen.append(t) or count(t, e))
    messages = [*(f"old {n}" for n in range(5000)), "long " * 10**5, "new"]
    assert fit(messages, tokens=100) == ["new"]
    assert len(seen) == 2


@pytest.mark.parametrize("tokens", [-1, 1.5, "9", None, True])
def test_fit_refuses_what_is_not_a_count(tokens):
    with pytest.raises(StepstreamError, match="whole number"):
        fit(["hi"], tokens=tokens)
