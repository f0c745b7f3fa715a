"""Work that was left unfinished in a store of format 1 goes on, on SQLite and on PostgreSQL."""

import json
import shutil
from pathlib import Path

import pytest

from stepstream import Resume, open_store
from stepstream.checkpoint import replicate
from stepstream.runs import Runs
from tests.checkpoint.formats.make_1 import VALUES, errand, notebook
from tests.checkpoint.formats.make_1_waiting import refunds, research, reviews, shouting
from tests.servers import query

FOLDER = Path(__file__).parent


@pytest.fixture(params=["sqlite", "postgres"])
async def store(request, tmp_path):
    if request.param == "sqlite":
        where = shutil.copy(FOLDER / "1-waiting.db", tmp_path)
    else:
        where = request.getfixturevalue("postgres_url")
        query(where, (FOLDER / "1-waiting.sql").read_text())
    async with open_store(where) as opened:
        yield opened


async def test_an_agent_takes_its_approval(store):
    refunded = []
    app = refunds(store, ["It is on its way."], refunded)
    [question] = (await app.get_state("agent")).interrupts
    assert question.value["arguments"] == {"order": 1042}

    result = await app.invoke(Resume({question.id: True}), thread="agent")

    said = [message.content for message in result.state.messages]
    assert (said, refunded) == (["Refund 1042.", "", "Refunded.", "It is on its way."], [1042])


async def test_called_graphs_go_on_from_where_they_waited(store):
    drafted = []
    app = reviews(store, drafted)
    questions = (await app.get_state("calls")).interrupts
    answers = {question.id: f"yes to {question.value['text']}" for question in questions}

    result = await app.invoke(Resume(answers), thread="calls")

    log = ["draft of title", "draft of a", "yes to a", "draft of b", "yes to b"]
    assert (result.status, result.state["log"], drafted) == ("completed", log, [])


async def test_served_runs_are_read_again_or_taken_up(store):
    async with Runs({"shouting": shouting()}, store, keep=10**10) as runs:
        [served] = await runs.on_thread("served", user="ann")
        events = [event async for batch in await runs.follow(served.run) for event in batch]
        for run in await runs.on_thread("cut short"):
            assert (await runs.wait(run.run)).status == "completed"

    assert [event.type for event in events] == ["values", "custom", *["updates", "values"] * 2]
    assert json.loads(events[-1].json)["data"] == {"text": "hi", "log": ["HI", "echo"]}
    state = (await shouting().with_store(store).get_state("cut short")).state
    assert state["log"] == ["HO", "echo", "HA", "echo"]


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
async def test_values_and_a_waiting_subgraph_come_back_from_postgres(store):
    found = (await notebook(store).get_state("types")).state.value
    assert list(map(repr, found)) == list(map(repr, VALUES))
    app = errand(store, pay=lambda: "paid again")
    [question] = (await app.get_state("pruned")).interrupts
    result = await app.invoke(Resume({question.id: "no"}), thread="pruned")
    assert result.state.log == ["a", "b", "prepared", "paid", "yes", "no"]


async def test_a_thread_that_a_graph_left_behind_wrote_to_opens_whole(store):
    async with open_store(":memory:") as replica:
        await replicate(store, replica)
        for each in (store, replica):
            history = await research(each).history("damaged")
            assert history[0].status == "completed"
            assert [at.state["log"] for at in reversed(history)] == [
                [],
                ["gave up"],
                ["gave up", "gave up"],
                ["gave up", "gave up", "reported"],
            ]


async def test_such_a_thread_can_be_forked_pruned_and_answered(store):
    app = research(store)
    [question] = (await app.fork("damaged and waiting", to="copy")).interrupts
    await store.prune("copy")
    for thread in ("damaged and waiting", "copy"):
        result = await app.invoke(Resume({question.id: "published"}), thread=thread)
        assert result.state["log"] == ["gave up", "gave up", "reported", "published"]
