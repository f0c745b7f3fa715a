"""LangGraph's graphs on Temporal's workers, and as queued nodes."""

from collections import Counter

import pytest
from langgraph.types import interrupt

from stepstream.langgraph.hosted import HostedApp, Request, RunCommand, User, host
from tests.langgraph.test_hosted import chain
from tests.langgraph.test_node import OurChat, around, asking, weather_agent
from tests.runs.conftest import location  # noqa: F401
from tests.runs.temporal.conftest import stack, surroundings, temporal  # noqa: F401
from tests.runs.temporal.queues_kit import fleet as fleet
from tests.servers import temporal_server  # noqa: F401

pytestmark = pytest.mark.slow


async def test_a_queued_agent_streams_to_the_run(fleet):
    parts = await fleet.run(around(weather_agent(), OurChat, queue="gpu"), {"messages": ["Hi"]})
    chunks = [part for part in parts if part["type"] == "messages"]
    texts = [(p["namespace"], p["data"]["text"]) for p in chunks if p["data"]["kind"] == "text"]
    assert texts == [(["agent"], "It is "), (["agent"], "sunny")]
    assert [m.content for m in (await fleet.state()).messages] == ["Hi", "", "sun", "It is sunny"]


async def test_a_queued_graph_goes_on_from_its_checkpoints(fleet):
    ran, given = Counter(), {"one": 1, "two": 2, "side": 3}
    parts = await fleet.run(around(asking(ran), queue="gpu"), {"notes": ["in"]})
    while parts[-1]["type"] == "interrupt":
        resume = {question["id"]: given[question["value"]] for question in parts[-1]["data"]}
        parts = await fleet.parts(await fleet.start(resume=resume))
    assert ((await fleet.state())["notes"], ran["start"]) == (["in", "start", 1, 2, 3], 1)


async def test_a_hosted_app_runs_on_a_worker_for_its_user(fleet):
    def ask(state, config):
        return {"notes": [interrupt("?"), config["configurable"]["langgraph_auth_user"]["team"]]}

    await fleet.serve(host(chain(ask)))
    await fleet.worker("home")
    app, auth = HostedApp(fleet.runs, "graph"), User({"identity": "ada", "team": "red"})
    for request in (Request({"notes": []}), Request(command=RunCommand(resume="yes"))):
        await fleet.parts(await app.start(request, thread="t", user="ada", auth=auth))
    assert (await app.get_state("t")).values == {"notes": ["yes", "red"]}
