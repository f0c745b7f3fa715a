"""A program gets the adapter by importing LangChain, and pays nothing for it otherwise."""

import subprocess
import sys

PROGRAM = """
import sys
from typing import TypedDict
from stepstream import START, StateGraph, open_store

class State(TypedDict):
    reply: object

def app(node):
    graph = StateGraph(State).add_node("node", node).add_edge(START, "node")
    return graph.compile(store=open_store(":memory:"))

app(lambda state: None).sync.invoke({})
assert not {"langchain_core", "stepstream.llm"} & sys.modules.keys()

from langchain_core.language_models import GenericFakeChatModel

model = GenericFakeChatModel(messages=iter(["a b"]))
parts = app(lambda state: {"reply": model.invoke("hi")}).sync.stream({}, modes="messages")
assert [part.data.text for part in parts] == ["a", " ", "b", ""]
assert parts.result.state["reply"].content == "a b"
"""


def test_a_model_streams_and_its_reply_is_stored_with_no_import_of_the_adapter():
    subprocess.run([sys.executable, "-W", "error", "-c", PROGRAM], check=True)
