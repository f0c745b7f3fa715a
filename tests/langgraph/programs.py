"""Plain LangGraph programs."""

import operator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels import DeltaChannel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send, interrupt


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


def line(state, **nodes):
    graph, last = StateGraph(state), START
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(last, last := name)
    return graph


def reply(state):
    return {"messages": AIMessage(state["messages"][-1].content[::-1])}


def chat():
    return line(MessagesState, reply=reply)


def chat_in_a_subgraph():
    return line(MessagesState, inner=chat().compile())


def chat_by_send():
    graph = StateGraph(MessagesState).add_node(reply)
    return graph.add_conditional_edges(START, lambda state: Send("reply", state))


class Notes(TypedDict, total=False):
    notes: Annotated[list[Any], operator.add]
    value: Any


def approval():
    """Beside a task that finishes, a subgraph asks twice."""

    def ask(state):
        return {"notes": [interrupt("first?"), interrupt("second?")]}

    graph = line(Notes, inner=line(Notes, ask=ask).compile())
    return graph.add_node("beside", lambda _: {"notes": ["beside"]}).add_edge(START, "beside")


def _extend(items, writes):
    return [*items, *(item for write in writes for item in write)]


class Rebuilt(TypedDict):
    notes: Annotated[list[str], DeltaChannel(_extend, snapshot_frequency=5)]


def rebuilt_from_writes():
    return line(Rebuilt, note=lambda state: {"notes": [str(len(state["notes"]))]})
