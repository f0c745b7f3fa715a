"""One unchanged LangGraph program, on LangGraph's savers and on ours."""

from functools import partial
from typing import Any

from benchmarks import units
from benchmarks.workload import Trial, Workload, expect, timed
from benchmarks.workloads.stored import MESSAGE_BYTES, questions_of

TURNS = 200
CONTENDERS = ("stepstream", "langgraph")


async def chat(trial: Trial, is_nested: bool = False) -> float:
    return await _converse(trial, trial.store, is_nested)


async def chat_on_disk(trial: Trial, is_nested: bool = False) -> float:
    async with trial.graphs.open_store(str(trial.folder / "chat.db")) as store:
        await _converse(trial, store, is_nested)
    return sum(path.stat().st_size for path in trial.folder.rglob("*") if path.is_file())


async def _converse(trial: Trial, store: Any, is_nested: bool) -> float:
    from langchain_core.messages import AIMessage, HumanMessage
    from langgraph.graph import START, MessagesState, StateGraph

    async def respond(state: MessagesState):
        return {"messages": [AIMessage(state["messages"][-1].content[::-1])]}

    def graph_of(node):
        return StateGraph(MessagesState).add_node("respond", node).add_edge(START, "respond")

    graph = graph_of(graph_of(respond).compile() if is_nested else respond)
    app = graph.compile(checkpointer=trial.graphs.checkpointer(store))
    config = {"configurable": {"thread_id": trial.thread}}
    questions = [question["content"] for question in questions_of(trial.size)]

    async def take_turns() -> list[Any]:
        for question in questions:
            state = await app.ainvoke({"messages": [HumanMessage(question)]}, config)
        return state["messages"]

    seconds, messages = await timed(take_turns)
    said = [text for question in questions for text in (question, question[::-1])]
    expect([message.content for message in messages], said)
    return seconds


_TIME = f"time per turn, of {{size}} of a LangGraph chat with {MESSAGE_BYTES}-byte messages"
_SIZE = "size of the SQLite files after {size} turns of a LangGraph chat"
_time = partial(Workload, size=TURNS, contenders=CONTENDERS)
_size = partial(_time, per=TURNS, show=units.size, repeat=False)

WORKLOADS = [
    _time("saver", f"{_TIME}, on SQLite", chat, store="sqlite"),
    _time("saver-postgres", f"{_TIME}, on PostgreSQL", chat, store="postgres"),
    _time("saver-nested", f"{_TIME}, in a subgraph", partial(chat, is_nested=True), store="sqlite"),
    _size("saver-on-disk", _SIZE, chat_on_disk),
    _size("saver-nested-on-disk", f"{_SIZE}, in a subgraph", partial(chat_on_disk, is_nested=True)),
]
