"""`StreamResponse`, driven as a web server drives it, under asyncio and trio."""

import json

import anyio
import pytest
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stepstream import GraphError, Json, MessageChunk, Runtime, open_store
from stepstream.llm import AgentState
from stepstream.server import UI_MODES, StreamResponse, read_turn
from tests.server.ui import graphs
from tests.server.ui.support import body

FORMATS = ("sse", "ag-ui", "ai-sdk")
SCOPE = {"type": "http", "method": "POST", "headers": []}


async def respond(response, leave_at=None):
    """The response's status, headers and body. The client leaves once it has seen `leave_at`."""
    sent, left = [], anyio.Event()

    async def receive():
        await left.wait()
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)
        if leave_at and leave_at in message.get("body", b""):
            left.set()

    await response(SCOPE, receive, send)
    text = b"".join(message.get("body", b"") for message in sent).decode()
    return sent[0]["status"], dict(sent[0]["headers"]), text


async def turn_of(given):
    async def receive():
        return {"type": "http.request", "body": json.dumps(given).encode()}

    return await read_turn(Request(SCOPE, receive), "ai-sdk")


@pytest.mark.parametrize("format", FORMATS)
async def test_the_run_stops_when_the_client_leaves(format, store):
    order = []

    async def talk(state: AgentState, rt: Runtime) -> None:
        try:
            await rt.emit(MessageChunk("m", "Once"))
            await anyio.sleep_forever()
        finally:
            order.append("stopped")

    app = graphs.single(AgentState, talk).with_store(store)
    response = StreamResponse(app.stream({}, modes="messages", thread="t"), format)
    response.background = BackgroundTask(order.append, "background")
    await respond(response, leave_at=b"Once")
    assert order == ["stopped", "background"]
    assert (await app.get_state("t")).reason == "cancelled"


async def test_our_format_has_one_part_in_each_event():
    stream = graphs.chat.stream({"messages": "markup"}, modes="messages")
    _, headers, text = await respond(StreamResponse(stream, headers={"x-mine": "1"}))
    frames = [frame.split("\n") for frame in text.split("\n\n")[:-1]]
    parts = [json.loads(data.removeprefix("data: ")) for _, data in frames]
    assert [id for id, _ in frames] == [f"id: {seq}" for seq in range(len(parts))]
    assert "".join(p["data"]["text"] for p in parts if p["data"]["kind"] == "text") == graphs.MARKUP
    assert (headers[b"x-mine"], headers[b"content-type"][:17]) == (b"1", b"text/event-stream")


@pytest.mark.parametrize("modes", ["messages", "updates", "values"])
async def test_any_one_mode_shows_the_reply_once(modes):
    stream = graphs.chat.stream({"messages": "hi"}, modes=modes)
    _, headers, text = await respond(StreamResponse(stream, "ai-sdk"))
    *frames, last, _ = text.split("\n\n")
    events = [json.loads(frame.removeprefix("data: ")) for frame in frames]
    assert "".join(event.get("delta", "") for event in events) == "1 hi"
    assert (events[0]["type"], events[-1]["type"], last) == ("start", "finish", "data: [DONE]")
    assert headers[b"x-vercel-ai-ui-message-stream"] == b"v1"


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("shown", [False, True])
async def test_an_errors_text_is_logged_and_sent_only_on_request(format, shown, caplog):
    stream = graphs.chat.stream({"messages": "fail"}, modes=UI_MODES)
    _, _, text = await respond(StreamResponse(stream, format, show_errors=shown))
    assert ("ValueError" in text, "s3cret" in text, "s3cret" in caplog.text) == (True, shown, True)


async def test_a_run_that_cannot_start_gets_a_status(store):
    app = graphs.chat.with_store(store)
    status, _, text = await respond(StreamResponse(app.stream(Json({"mesages": "hi"}))))
    assert (status, "mesages" in text) == (422, True)
    async with app.stream({"messages": "slow"}, thread="busy"):
        status, _, _ = await respond(StreamResponse(app.stream({}, thread="busy"), "ag-ui"))
    graphs.gates.pop("busy", None)  # an event belongs to one event loop
    assert status == 409


async def test_a_turn_refuses_with_starlettes_exception():
    with pytest.raises(HTTPException, match=r"422.*`id`"):
        await turn_of({})
    turn = await turn_of(body("ai-sdk", "t", input={"token": "mine"}))
    with pytest.raises(HTTPException, match=r"422.*'token'"):
        await turn.input_for(graphs.order)


async def test_the_input_alone_comes_after_an_edit_has_taken_the_thread_back():
    async with open_store(":memory:") as store:
        app = graphs.chat.with_store(store)
        for id, text in (("u1", "one"), ("u2", "two"), ("u3", "three"), ("u2", "2"), ("u1", "1")):
            turn = await turn_of(body("ai-sdk", "t", (id, "user", text)))
            result = await app.invoke(await turn.input_for(app, "t"), thread="t")
            assert result.state.messages[-1].content == f"{2 * int(id[1]) - 1} {text}"


def test_wrong_arguments_say_what_is_right():
    with pytest.raises(GraphError, match="ag-ui"):
        StreamResponse(graphs.chat.stream({}), "agui")
    with pytest.raises(GraphError, match=r"app\.stream"):
        StreamResponse(graphs.chat)
