"""`Message`, and the `Messages` field type."""

import subprocess
import sys
from typing import Annotated

import msgspec
import pytest
from hypothesis import given, strategies as st

from stepstream import START, Json, Overwrite, StateGraph, UpdateError, keep_last, open_store
from stepstream.llm import Message, Messages, Remove, ToolCall, Usage


def chat_graph(cap=None, node=lambda state: None):
    hint = Messages if cap is None else Annotated[Messages, keep_last(cap)]
    state = msgspec.defstruct("Chat", [("messages", hint, [])])
    return StateGraph(state).add_node("node", node).add_edge(START, "node")


def written(first, then=None, cap=None):
    app = chat_graph(cap, lambda state: None if then is None else {"messages": then}).compile()
    return app.sync.invoke({"messages": first}).state.messages


def said(text, id=None):
    return Message("user", text, id or text)


def texts(messages):
    return [message.content for message in messages]


def test_a_message_is_frozen_and_has_its_own_id():
    one, two = Message("user", "hi"), Message("user", "hi")
    assert one.id != two.id
    with pytest.raises(AttributeError):
        one.content = "bye"


@pytest.mark.parametrize(
    ("form", "role", "content"),
    [
        ("hi", "user", "hi"),
        ('{"role": "system"}', "user", '{"role": "system"}'),
        (("assistant", "hi"), "assistant", "hi"),
        ([("ai", "hi")], "assistant", "hi"),
        ({"role": "developer", "content": "hi"}, "system", "hi"),
        ({"role": "assistant", "content": None, "refusal": None}, "assistant", ""),
    ],
)
def test_the_forms_of_a_message(form, role, content):
    [message] = written(form)
    assert (message.role, message.content) == (role, content)


def test_openai_dicts_keep_their_images_calls_and_ids():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}
    call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    assert written(
        [
            {"id": "1", "role": "user", "content": [{"type": "text", "text": "see"}, image]},
            {"id": "2", "role": "assistant", "content": None, "tool_calls": [call]},
            {"id": "3", "role": "tool", "content": "ok", "tool_call_id": "c"},
        ]
    ) == [
        Message("user", "see", "1", images=("data:image/png;base64,AA",)),
        Message("assistant", "", "2", tool_calls=(ToolCall("c", "f", '{"a": 1}'),)),
        Message("tool", "ok", "3", tool_call_id="c"),
    ]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (5, "not int"),
        ({"role": "usr"}, "Did you mean 'user'"),
        ({"role": "user", "contnet": "hi"}, "Did you mean 'content'"),
        ({"role": "user", "content": 5}, "does not fit"),
        ({"role": "user", "content": [{"type": "audio"}]}, "not 'audio' content"),
        ({"role": "assistant", "tool_calls": [{"name": "f"}]}, "lacks the key 'id'"),
        (Message("robot", "hi"), "role"),
        (Remove("nope"), "no message with the id 'nope'"),
    ],
)
def test_a_bad_write_says_why(bad, reason):
    with pytest.raises(UpdateError, match=reason):
        written(bad)


def test_a_known_id_replaces_in_place_and_remove_removes():
    changes = [said("B", id="b"), Remove("a"), "d"]
    assert texts(written([said("a"), said("b"), said("c")], changes)) == ["B", "c", "d"]


def test_overwrite_takes_the_same_forms():
    assert texts(written(["a", "b"], Overwrite(["c"]))) == ["c"]


def test_two_tasks_may_remove_one_message():
    graph = chat_graph(node=lambda state: {"messages": Remove("a")})
    graph.add_node("other", lambda state: {"messages": Remove("a")}).add_edge(START, "other")
    result = graph.compile().sync.invoke({"messages": [said("a"), said("b")]})
    assert texts(result.state.messages) == ["b"]


EXCHANGE = [
    said("q"),
    Message("assistant", "calls", tool_calls=(ToolCall("1", "f"), ToolCall("2", "f"))),
    Message("tool", "one", tool_call_id="1"),
    Message("tool", "two", tool_call_id="2"),
]


def test_a_cap_leaves_no_result_without_its_call():
    assert texts(written(EXCHANGE, "next", cap=4)) == ["calls", "one", "two", "next"]
    assert texts(written(EXCHANGE, "next", cap=3)) == ["next"]


def test_a_cap_keeps_results_that_the_model_has_yet_to_read():
    assert texts(written(EXCHANGE, cap=2)) == ["calls", "one", "two"]


def test_json_input_is_converted():
    given = Json({"messages": ["a", {"role": "assistant", "content": "b"}]})
    messages = chat_graph().compile().sync.invoke(given).state.messages
    assert [(m.role, m.content) for m in messages] == [("user", "a"), ("assistant", "b")]


async def test_every_field_and_a_removal_survive_a_restart(tmp_path):
    full = Message(
        "assistant",
        "héllo",
        images=("https://example.com/a.png",),
        reasoning="hm",
        tool_calls=(ToolCall("c", "f"),),
        finish_reason="tool_calls",
        usage=Usage(3, 4),
        provider_data="{}",
    )
    graph = chat_graph(node=lambda state: {"messages": [Remove("a"), full]})
    async with open_store(tmp_path / "db") as store:
        await graph.compile(store=store).invoke({"messages": said("a")}, thread="t")
    async with open_store(tmp_path / "db") as store:
        assert (await graph.compile(store=store).get_state("t")).state.messages == [full]


@given(
    st.lists(st.lists(st.tuples(st.sampled_from("abcde"), st.booleans()), max_size=4), max_size=6),
    st.sampled_from([None, 1, 3]),
)
def test_any_writes_act_as_on_an_ordered_dict(steps, cap):
    expected, writes = {}, []
    for number, step in enumerate(steps):
        writes.append([])
        for id, removes in step:
            if removes and expected.pop(id, None):
                writes[-1].append(Remove(id))
            else:
                expected[id] = said(f"{id}{number}", id)
                writes[-1].append(expected[id])
        expected = dict(list(expected.items())[-(cap or 99) :])
    script = iter(writes)
    graph = chat_graph(cap, lambda state: {"messages": next(script, [])})
    rounds = iter(writes)
    graph.add_conditional_edges("node", lambda _: [] if next(rounds, None) is None else "node")
    assert graph.compile().sync.invoke({}).state.messages == list(expected.values())


def test_an_agent_imports_nothing_heavy():
    code = """
import sys
from stepstream.llm import FakeModel, Transcript, agent
agent(FakeModel(["hi"])).compile().sync.invoke({"messages": "hi"})
print({"litellm", "tiktoken", "httpx2", "langchain_core"} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
