"""Messages are fields of a pydantic model like any other, with no setting."""

import httpx
import pytest
from pydantic import BaseModel, ValidationError

from stepstream import Json, open_store, to_json
from stepstream.extend import Annotation, parse_json
from stepstream.llm import FakeModel, Message, Messages, ToolCall, Usage, agent
from stepstream.server import create_app


class Note(BaseModel):
    about: Message | str
    spent: Usage = Usage()


class Chat(BaseModel):
    messages: Messages = []
    note: Note | None = None


CALL = Message("assistant", tool_calls=(ToolCall("c1", "price"),), usage=Usage(1, 2))


async def test_an_agent_runs_on_a_pydantic_state():
    app = agent(FakeModel(["Hello."]), state=Chat).compile(store=open_store(":memory:"))
    note = Note(about=CALL, spent=Usage(3, 4))
    await app.invoke(Json({"messages": "Hi.", "note": parse_json(to_json(note))}), thread="t")
    state = (await app.get_state("t")).state
    assert [message.content for message in state.messages] == ["Hi.", "Hello."]
    assert state.note == note


def test_pydantic_writes_reads_and_describes_them():
    chat = Chat(messages=[CALL], note=Note(about="text"))
    assert Chat.model_validate_json(chat.model_dump_json()) == chat
    assert parse_json(chat.model_dump_json()) == parse_json(to_json(chat))
    for schema in (Chat.model_json_schema(), Annotation(Chat).json_schema()):
        assert "role" in schema["properties"]["messages"]["items"]["properties"]
    with pytest.raises(ValidationError, match="role cannot be 'boss'"):
        Chat(messages=[{"role": "boss"}])


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_client_is_told_what_is_wrong_with_its_message(anyio_backend):
    api = create_app({"chat": agent(FakeModel([]), state=Chat).compile()}, store=":memory:")
    client = httpx.AsyncClient(transport=httpx.ASGITransport(api), base_url="http://localhost")
    async with api.lifespan(), client:
        run = {"input": {"messages": [{"role": "boss"}]}}
        reply = await client.post("/graphs/chat/runs", json=run)
    assert reply.status_code == 422
    assert "role cannot be 'boss'" in reply.json()["message"]
