"""LangGraph, with `durability="sync"` and its own savers."""

from typing import Annotated

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_stream_writer
from langgraph.graph import END as END, START as START, StateGraph as StateGraph, add_messages
from langgraph.types import Command as Command, RetryPolicy, Send as Send, interrupt

TAKES_STRUCTS = False
RETRY_AT_ONCE = {"retry_policy": RetryPolicy(max_attempts=2, initial_interval=0, jitter=False)}

blocking_store = SqliteSaver.from_conn_string


def router(function):
    """Async, because a plain function would cost it a hop to a worker thread."""

    async def route(state):
        return function(state)

    return route


def build(graph, store=None):
    return graph.compile(checkpointer=store)  # Its default limit on steps is high enough.


async def invoke(app, update, thread=None):
    return await app.ainvoke(update, **_durable(thread))


async def stream(app, update, modes, thread=None):
    return [part async for part in app.astream(update, stream_mode=modes, **_durable(thread))]


def invoke_blocking(app, update, thread=None):
    return app.invoke(update, **_durable(thread))


def stream_blocking(app, update, modes):
    return list(app.stream(update, stream_mode=modes))


def emitter(items):
    emit_all = plain_emitter(items)

    async def emit(state):
        emit_all(state)

    return emit


def plain_emitter(items):
    def emit(state):
        write = get_stream_writer()
        for item in items:
            write(item)

    return emit


def speaker(words):
    from benchmarks.wide.libraries.langchain_models import Speaker

    model = Speaker(words=words)

    async def speak(state):
        await model.ainvoke("hi")

    return speak


def text_of(data):
    return data[0].content


def agent(tool, arguments, answer):
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState
    from langgraph.prebuilt import ToolNode, tools_condition

    from benchmarks.wide.libraries.langchain_models import Scripted

    calls = [{"name": tool.__name__, "args": a, "id": f"c{n}"} for n, a in enumerate(arguments)]
    replies = [*(AIMessage("", tool_calls=[call]) for call in calls), AIMessage(answer)]
    model = Scripted(replies=iter(replies))

    async def call_model(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState).add_node("model", call_model).add_edge(START, "model")
    graph.add_node("tools", ToolNode([tool])).add_edge("tools", "model")
    return graph.add_conditional_edges("model", router(tools_condition), ["tools", END])


def messages_of(state):
    return state["messages"]


def messages_field():
    return Annotated[list, add_messages]


langchain_messages_field = messages_field


def own_message(role, text):
    from benchmarks.wide.states import langchain_message

    return langchain_message(role, text)


async def ask(question):
    return interrupt(question)


async def run_to_question(app, update, thread):
    [question] = (await invoke(app, update, thread))["__interrupt__"]
    return question


async def answer(app, question, value, thread):
    return await invoke(app, Command(resume={question.id: value}), thread)


async def get_state(app, thread):
    return (await app.aget_state(_config(thread))).values


async def history(app, thread):
    return [(past.values, past.config) async for past in app.aget_state_history(_config(thread))]


async def fork(app, thread, at):
    """Its forks are branches within the thread, so it copies one checkpoint and no history."""
    return (await app.aget_state(await app.aupdate_state(at, None, as_node="__copy__"))).values


async def replicate(source, target):
    """It has no replication. This is the least that copies the checkpoints, without task writes."""
    stored = {}
    for each in reversed([each async for each in source.alist(None)]):
        versions = each.checkpoint["channel_versions"]
        changed = {name: v for name, v in versions.items() if stored.get(name) != v}
        thread = each.config["configurable"]["thread_id"]
        parent = each.parent_config or {"configurable": {"thread_id": thread, "checkpoint_ns": ""}}
        await target.aput(parent, each.checkpoint, each.metadata, changed)
        stored = versions


def run_command(update, store, loop):
    return ["benchmarks.wide.programs.langgraph_script", update, *([store] if store else [])]


def serve_command(store, loop):
    return ["benchmarks.wide.programs.langgraph_server", store]


def _config(thread):
    return {"configurable": {"thread_id": thread}}


def _durable(thread):
    return {"config": _config(thread), "durability": "sync"} if thread else {}
