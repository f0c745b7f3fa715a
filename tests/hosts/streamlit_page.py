"""A Streamlit page. Each interaction runs it again from the top, in a new thread."""

import operator
from dataclasses import dataclass
from typing import Annotated, TypedDict

import streamlit as st

from stepstream import START, StateGraph, open_store


@dataclass
class Turn:
    text: str


class State(TypedDict):
    turns: Annotated[list[Turn], operator.add]


def reply(state, rt):
    if state["turns"][-1].text == "stop":
        st.stop()
    st.session_state["replies"] = st.session_state.get("replies", 0) + 1
    st.text(f"Reply {st.session_state['replies']}")
    for turn in state["turns"]:
        rt.sync.emit(f"{turn.text}. ")


store = st.cache_resource(open_store)(":memory:")
app = StateGraph(State).add_node(reply).add_edge(START, "reply").compile(store=store)

if text := st.chat_input():
    parts = app.sync.stream({"turns": [Turn(text)]}, thread="chat", modes="custom")
    st.write_stream(part.data for part in parts)
    st.text("Done")
