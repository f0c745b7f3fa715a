"""The tools, the context and the files that a client sends."""

from functools import partial

import pytest
from msgspec import Struct

from stepstream import END, START, StateGraph, get_runtime
from stepstream.llm import (
    AgentState,
    FakeModel,
    File,
    agent,
    tool_node,
    with_client_context,
    with_client_tools,
)
from stepstream.llm.langchain import LangChainMessages
from stepstream.server import create_app
from tests.server.support import serving
from tests.server.ui import graphs
from tests.server.ui.support import PROTOCOLS, body, events, result_for, stored, text_of

OPEN = {"name": "open_page", "description": "Open.", "parameters": {"type": "object"}}
PAGE = [{"description": "The page", "value": "billing"}]
HELLO = ("u1", "user", "hello")

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)


class Theirs(Struct):
    messages: LangChainMessages = []


def own_graph(state, model):
    async def ask(state):
        assert get_runtime().context is None
        prompt, tools = with_client_context(state.messages), with_client_tools([graphs.price])
        return {"messages": await model.chat(prompt, tools=tools)}

    graph = StateGraph(state).add_node(ask).add_node(tool_node([graphs.price]))
    graph.add_conditional_edges("ask", lambda s: "tools" if s.messages[-1].tool_calls else END)
    return graph.add_edge(START, "ask").add_edge("tools", "ask").compile()


def an_agent(model):
    return agent(model, [graphs.price, graphs.pay], system="Be kind.", approve="pay").compile()


def served(app, store=":memory:", **options):
    return serving(create_app({"chat": app}, store=store, auth=graphs.user, **options))


def post(client, protocol, *messages, then=(), **fields):
    given = body(protocol, "t", *messages) | fields
    given["messages"] += then
    return client.post(f"/graphs/chat/{protocol}", json=given)


def call_ids(response):
    starts = (e for e in events(response) if e["type"] in ("TOOL_CALL_START", "tool-input-start"))
    return [event["toolCallId"] for event in starts]


@pytest.mark.parametrize(
    "build", [an_agent, partial(own_graph, AgentState), partial(own_graph, Theirs)]
)
def test_another_server_takes_the_result_of_a_clients_tool(protocol, build, tmp_path):
    model = FakeModel([FakeModel.call("open_page", page="bill"), "Done."])
    impostor = {"name": "price", "description": "Mine."}
    with served(build(model), tmp_path / "runs.db") as client:
        [call] = call_ids(post(client, protocol, HELLO, tools=[impostor, OPEN], context=PAGE))
    offered = {tool.name: tool.description for tool in model.requests[0].tools}
    assert (offered["price"], offered["open_page"]) == ("Look up a price.", "Open.")
    *before, note, prompt = model.requests[0].messages
    assert (note.role, "billing" in note.content, prompt.content) == ("user", True, "hello")
    assert [message.content for message in before] in ([], ["Be kind."])
    with served(build(model), tmp_path / "runs.db") as client:
        answer = partial(post, client, protocol, HELLO, then=[result_for(protocol, call, "Shown.")])
        assert text_of(answer()) == "Done."
        answer()
        assert stored(client, "t") == ["hello", "", "Shown.", "Done."]


def test_a_run_that_moves_keeps_its_clients_offer(protocol, tmp_path):
    model = FakeModel([["Once", graphs.held], "Done."])
    graphs.gates.pop("t", None)
    given = body(protocol, "t", HELLO) | {"tools": [OPEN], "context": PAGE}
    with (
        served(an_agent(model), tmp_path / "runs.db", grace=0) as client,
        client.stream("POST", f"/graphs/chat/{protocol}", json=given) as reply,
    ):
        assert next(event for event in events(reply) if "delta" in event)
    with served(an_agent(model), tmp_path / "runs.db") as client:
        [run] = client.get("/threads/t/runs").json()["runs"]
        client.get(f"/runs/{run['run']}/stream")
    first, second = model.requests
    assert second.tools[-1].name == "open_page"
    assert second.messages[1].content == first.messages[1].content


def test_a_client_cannot_answer_a_call_of_the_servers(protocol):
    with served(an_agent(FakeModel([FakeModel.call("pay", amount=5)]))) as client:
        tools = [{"name": "pay"}]
        [call] = call_ids(post(client, protocol, HELLO, tools=tools))
        post(client, protocol, HELLO, then=[result_for(protocol, call, "Paid.")], tools=tools)
        assert [i["key"] for i in client.get("/threads/t").json()["interrupts"]] == ["approve_tool"]
        assert stored(client, "t") == ["hello", ""]


@pytest.mark.parametrize("off", ["client_tools", "client_context"])
def test_the_server_can_switch_them_off(protocol, off):
    model = FakeModel(["Done."])
    with served(agent(model).compile(), **{off: False}) as client:
        post(client, protocol, HELLO, tools=[OPEN], context=PAGE)
    [request] = model.requests
    counts = (len(request.tools), len(request.messages))
    assert counts == ((0, 2) if off == "client_tools" else (1, 1))


def test_offers_past_a_limit_are_refused(protocol):
    doubling = {f"d{n}": {"anyOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(15)}
    refusals = {
        "more than 64": {"tools": [{"name": f"t{n}"} for n in range(65)]},
        "twice": {"tools": [OPEN, OPEN]},
        "'a b'": {"tools": [{"name": "a b"}]},
        "must be an object": {"tools": [OPEN | {"parameters": {"type": "string"}}]},
        "128,000": {"tools": [OPEN | {"description": "x" * 128_000}]},
        "written out": {"tools": [OPEN | {"parameters": {"$defs": doubling | {"d15": {}}}}]},
        "not in its schema": {"tools": [OPEN | {"parameters": {"$ref": "other.json"}}]},
        "`context` is larger": {"context": [{"value": "x" * 128_000}]},
    }
    with served(agent(FakeModel(["Done."])).compile()) as client:
        for words, fields in refusals.items():
            response = post(client, protocol, HELLO, **fields)
            assert (response.status_code, words in response.text) == (422, True), words
        tree = OPEN | {"parameters": {"properties": {"child": {"$ref": "#"}}}}
        assert text_of(post(client, protocol, HELLO, tools=[tree])) == "Done."


def test_files_and_cache_markers_reach_the_model(protocol):
    marker = {"cacheControl": {"type": "ephemeral", "ttl": "1h"}}
    pdf, wav = "data:application/pdf;base64,AAAA", "https://example.com/a"
    if protocol == "ag-ui":
        source = {"type": "data", "value": "AAAA", "mimeType": "application/pdf"}
        content = [
            {"type": "document", "source": source, "metadata": marker | {"filename": "a.pdf"}},
            {"type": "text", "text": "Sum up."},
            {"type": "binary", "mimeType": "audio/wav", "url": wav},
        ]
        message = {"id": "u", "role": "user", "content": content}
    else:
        first = {"url": pdf, "filename": "a.pdf", "providerMetadata": {"anthropic": marker}}
        parts = [
            {"type": "file", "mediaType": "application/pdf", **first},
            {"type": "text", "text": "Sum up."},
            {"type": "file", "mediaType": "audio/wav", "url": wav},
        ]
        message = {"id": "u", "role": "user", "parts": parts}
    model = FakeModel(["Done."])
    with served(agent(model).compile()) as client:
        post(client, protocol, then=[message])
    assert [
        (part.file or part.text, part.cache) for part in model.requests[0].messages[0].parts
    ] == [
        (File(pdf, name="a.pdf"), "1h"),
        ("Sum up.", False),
        (File(wav, "audio/wav"), False),
    ]
