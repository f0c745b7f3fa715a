"""Files, cache markers and usage in a `Message`, and its dict and stored forms."""

import json

import pytest
from msgspec import Struct, structs

from stepstream import START, MessageChunk, StateGraph, open_store, to_json
from stepstream.llm import ContentPart, FakeModel, File, Message, Messages, Usage

PDF = File.from_bytes(b"%PDF-", "application/pdf", "a.pdf")
PARTS = [
    ContentPart(file=PDF, cache="1h"),
    ContentPart("First:\n", cache=True),
    ContentPart(image="https://example.com/a.png", detail="low"),
    ContentPart("Why?"),
]


class Chat(Struct):
    messages: Messages = []


async def as_sent(given):
    model = FakeModel(["Ok."])
    await model.chat([given])
    return model.requests[0].messages[0]


def test_a_file_tells_its_media_type(tmp_path):
    (tmp_path / "note.WAV").write_bytes(b"RIFF")
    note = File.read(tmp_path / "note.WAV")
    assert (note.media_type, note.name, note.data) == ("audio/wav", "note.WAV", b"RIFF")
    assert File("https://example.com/a.pdf?v=1.2").media_type == "application/pdf"
    assert File("data:text/plain,a%20b").data == b"a b"
    assert File(id="file-1").data is None


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "a url or an id"),
        ({"url": "a.pdf"}, "File.read"),
        ({"url": "file:///a.pdf"}, "File.read"),
        ({"url": b"%PDF-"}, "from_bytes"),
        ({"url": "data:application/pdf"}, "data URL is like"),
    ],
)
def test_a_bad_file_is_refused(fields, reason):
    with pytest.raises((ValueError, TypeError), match=reason):
        File(**fields)


def test_parts_keep_their_order_and_markers():
    message = Message.from_parts("user", PARTS)
    assert (message.content, message.files) == ("First:\n\nWhy?", (PDF,))
    assert message.parts == PARTS


def test_an_edit_of_the_text_loses_no_part():
    edited = structs.replace(Message.from_parts("user", PARTS, cache=True), content="How?")
    assert edited.parts == [
        ContentPart("How?"),
        ContentPart(image="https://example.com/a.png"),
        ContentPart(file=PDF, cache=True),
    ]


async def test_openais_parts_are_read():
    content = [
        {"type": "file", "file": {"file_data": PDF.url, "filename": "a.pdf"}},
        {"type": "text", "text": "Hm", "cache_control": {"type": "ephemeral", "ttl": "1h"}},
        {"type": "file", "file": {"file_id": "file-1"}},
        {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "mp3"}},
    ]
    given = {"role": "user", "content": content, "cache_control": {"type": "ephemeral"}}
    assert (await as_sent(given)).parts == [
        ContentPart(file=PDF),
        ContentPart("Hm", cache="1h"),
        ContentPart(file=File(id="file-1")),
        ContentPart(file=File("data:audio/mpeg;base64,AAAA"), cache=True),
    ]


async def test_a_message_comes_back_from_json_and_from_a_store():
    usage = Usage(9, 5, cache_read_tokens=8, model="m", cost=0.25)
    message = Message.from_parts("user", PARTS, usage=usage)
    assert await as_sent(json.loads(to_json(message))) == message

    graph = StateGraph(Chat)
    graph.add_node("idle", lambda state: None)
    graph.add_edge(START, "idle")
    async with open_store(":memory:") as store:
        await graph.compile(store=store).invoke({"messages": message}, thread="t")
        assert (await graph.compile(store=store).get_state("t")).state.messages == [message]


def test_plain_values_have_no_new_keys():
    reply = Message("assistant", "Hi", "1", usage=Usage(3))
    usage = {"input_tokens": 3, "output_tokens": 0}
    assert json.loads(to_json(reply)) == {
        "role": "assistant",
        "content": "Hi",
        "id": "1",
        "usage": usage,
    }
    assert to_json(MessageChunk("1")) == (
        b'{"message_id":"1","text":"","kind":"text","call_id":null,"tool":null}'
    )


def test_a_sum_has_a_cost_only_if_every_call_has():
    priced = Usage(4, 2, 1, 1, 1, 1, "m", 0.5)
    assert sum([priced, priced], Usage()) == Usage(8, 4, 2, 2, 2, 2, "m", 1.0)
    assert priced + Usage(1, 1) == Usage(5, 3, 1, 1, 1, 1)
