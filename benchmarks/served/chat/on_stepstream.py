"""What `stepstream serve` is given."""

from typing import TypedDict

from benchmarks.served.chat.model import answer
from stepstream import START, StateGraph
from stepstream.llm.langchain import LangChainMessages


class Chat(TypedDict):
    messages: LangChainMessages


chat = StateGraph(Chat).add_node(answer).add_edge(START, "answer").compile()
