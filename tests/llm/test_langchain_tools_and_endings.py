"""A LangChain model is shown the tools that `tool_node` runs, and its replies end truly."""

from typing import Annotated

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from stepstream import Runtime
from stepstream.llm import (
    AgentState,
    ContentPart,
    FakeModel,
    File,
    InjectedState,
    Message,
    ModelError,
    agent,
    as_tool,
)
from stepstream.llm.langchain import as_model, from_langchain, to_langchain, tool_schemas
from tests.llm.langchain_support import llm, provider  # noqa: F401
from tests.llm.provider import Call

# ruff: noqa: F811 - the fixtures are imported

PDF = File.from_bytes(b"%PDF-1.7", "application/pdf", "a.pdf")


def count(
    kind: str,
    state: Annotated[AgentState, InjectedState],
    cart: Annotated[list[str], InjectedState("cart")],
) -> int:
    """Count the items of a kind."""
    return len(cart)


@pytest.mark.parametrize("given", [count, tool(count)], ids=["function", "tool"])
def test_bind_tools_hides_the_state(given):
    schema = convert_to_openai_tool(given)["function"]["parameters"]
    assert (list(schema["properties"]), schema["required"]) == (["kind"], ["kind"])


def test_any_tool_can_be_bound(provider, llm):
    def where(city: str, rt: Runtime) -> str:
        return city

    provider.script("ok")
    llm.bind_tools(tool_schemas([where, tool(count), as_tool(where, name="there")])).invoke(
        "hi", stream=True
    )
    sent = [each["function"] for each in provider.requests[0].body["tools"]]
    shown = {each["name"]: list(each["parameters"]["properties"]) for each in sent}
    assert shown == {"where": ["city"], "count": ["kind"], "there": ["city"]}


@pytest.mark.parametrize(
    ("returned", "text"),
    [(PDF, ""), (["Here.", PDF], "Here."), (({"n": 1}, ContentPart(file=PDF)), '{"n":1}')],
)
async def test_a_returned_file_is_attached(returned, text):
    model = FakeModel([FakeModel.call("get"), "Read."])
    app = agent(model, [as_tool(lambda: returned, name="get")]).compile()
    result = (await app.invoke({"messages": "hi"})).state.messages[2]
    assert (result.content, result.files) == (text, (PDF,))


async def test_a_returned_picture_is_an_image():
    picture = File.from_bytes(b"PNG", "image/png")
    model = FakeModel([FakeModel.call("get"), "Seen."])
    app = agent(model, [as_tool(lambda: picture, name="get")]).compile()
    result = (await app.invoke({"messages": "hi"})).state.messages[2]
    assert (result.images, result.files) == ((picture.url,), ())


async def test_chat_completions_gets_a_results_file_from_the_user(provider, llm):
    provider.script(Call("get"), Call("get"))
    provider.script("Read.")
    get = as_tool(lambda: Message("tool", "Here.", files=(PDF,)), name="get")
    await agent(llm, [get]).compile().invoke({"messages": "hi"})
    *results, attached = provider.requests[1].body["messages"][2:]
    assert [result["content"] for result in results] == ["Here.", "Here."]
    assert attached["role"] == "user"
    assert [part["type"] for part in attached["content"]] == ["text", "file", "file"]


@pytest.mark.parametrize(
    ("step", "finish", "reason"),
    [
        ("Hi", None, "stop"),
        (Call("count", {}), None, "tool_calls"),
        ("Hi", "length", "length"),
        ("Hi", "content_filter", "content_filter"),
    ],
)
def test_a_reply_of_responses_has_its_true_finish_reason(provider, llm, step, finish, reason):
    provider.script(step, finish=finish, times=2)
    llm.use_responses_api = True
    assert as_model(llm).sync.chat("hi").finish_reason == reason
    converted = from_langchain(llm.invoke("hi", stream=True))
    assert (
        converted.finish_reason == from_langchain(to_langchain(converted)).finish_reason == reason
    )


def test_a_reply_that_responses_gave_up_on_is_not_whole(provider, llm):
    provider.script("Hal", finish="server_overloaded")
    llm.use_responses_api = True
    with pytest.raises(ModelError, match="gave up"):
        as_model(llm).sync.chat("hi")


@pytest.mark.parametrize("key", ["stopReason", "done_reason"], ids=["bedrock", "ollama"])
def test_other_providers_finish_reasons_are_read(key):
    assert from_langchain(AIMessage("Hi", response_metadata={key: "x"})).finish_reason == "x"
