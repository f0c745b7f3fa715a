"""A thread of format 1 has had no migration, and gets them all, on SQLite and on PostgreSQL."""

import operator
from typing import Annotated, TypedDict

import anyio
from msgspec.structs import replace

from stepstream import START, Rename, Resume, StateGraph
from stepstream.llm import FakeModel, agent
from stepstream.runs import Runs
from tests.checkpoint.formats.test_1_waiting import store as store


class State(TypedDict, total=False):
    topic: str
    log: Annotated[list[str], operator.add]


def to_topic(fields):
    return {"topic" if name == "text" else name: value for name, value in fields.items()}


async def test_called_graphs_go_on_with_a_renamed_input(store):
    async def draft(state):
        raise AssertionError("it has run already")

    async def ask(state, rt):
        return {
            "log": [await rt.interrupt("verdict", {"text": state["topic"], "tags": {"x", "y"}})]
        }

    graph = StateGraph(State).add_node(draft).add_edge(START, "draft")
    writer = graph.compile(migrations=[to_topic])
    reviewer = graph.add_node(ask).add_edge("draft", "ask").compile(migrations=[to_topic])

    async def review(state):
        logs = {"title": (await writer.invoke({"topic": "title"})).state["log"]}

        async def call(topic):
            logs[topic] = (await reviewer.invoke({"topic": topic})).state["log"]

        async with anyio.create_task_group() as group:
            group.start_soon(call, "b")
            group.start_soon(call, "a")
        return {"log": [*logs["title"], *logs["a"], *logs["b"]]}

    graph = StateGraph(State).add_node("judge", review).add_edge(START, "judge")
    app = graph.compile(store=store, migrations=[Rename(nodes={"review": "judge"})])
    questions = (await app.get_state("calls")).interrupts
    answers = {question.id: f"yes to {question.value['text']}" for question in questions}

    result = await app.invoke(Resume(answers), thread="calls")

    log = ["draft of title", "draft of a", "yes to a", "draft of b", "yes to b"]
    assert (result.status, result.state["log"]) == ("completed", log)


async def test_an_agent_keeps_its_approval(store):
    def refund(order: int) -> str:
        """Pay an order back."""
        return f"Refunded {order}."

    def shout(fields):
        first, *rest = fields["messages"]
        return fields | {"messages": [replace(first, content=first.content.upper()), *rest]}

    graph = agent(FakeModel(["Done."]), [refund], approve="refund")
    app = graph.compile(store=store, migrations=[shout])
    [question] = (await app.get_state("agent")).interrupts
    result = await app.invoke(Resume({question.id: True}), thread="agent")
    said = [message.content for message in result.state.messages]
    assert said == ["REFUND 1042.", "", "Refunded 1042.", "Done."]


async def test_a_served_run_that_was_cut_short_is_taken_up(store):
    graph = StateGraph(State).add_node("shout", lambda state: None).add_edge(START, "shout")
    graph.add_node("repeat", lambda state: {"log": [state["topic"]]}).add_edge("shout", "repeat")
    app = graph.compile(store=store, migrations=[to_topic, Rename(nodes={"echo": "repeat"})])
    async with Runs({"shouting": app}, store, keep=10**10) as runs:
        ended = [await runs.wait(run.run) for run in await runs.on_thread("cut short")]

    # The input of the run that had yet to begin is for the older code, and is no part of a thread.
    assert sorted(run.status for run in ended) == ["completed", "failed"]
    assert (await app.get_state("cut short")).state == {"topic": "ho", "log": ["HO", "ho"]}
