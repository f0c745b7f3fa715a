"""LangGraph's graphs on Temporal's workers, and as queued nodes."""

import subprocess
from collections import Counter

import pytest
from langgraph.types import interrupt

from stepstream.langgraph.hosted import HostedApp, Request, RunCommand, User, host
from tests.langgraph.project.conftest import APP, as_user
from tests.langgraph.protocol.conftest import sdk_at
from tests.langgraph.test_hosted import chain
from tests.langgraph.test_node import OurChat, around, asking, weather_agent
from tests.runs.conftest import location  # noqa: F401
from tests.runs.temporal.conftest import stack, surroundings, temporal  # noqa: F401
from tests.runs.temporal.queues_kit import fleet as fleet, impatient, worker_command
from tests.server.support import Process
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


async def test_a_worker_runs_the_app_of_a_langgraph_json(tmp_path, temporal_server):  # noqa: F811
    file, store, at = str(APP / "langgraph.json"), tmp_path / "runs.db", impatient(temporal_server)
    options = ("--store", store, "--temporal", at.address, "--task-queue", at.task_queue)
    order = {"messages": [{"role": "user", "content": "ask"}]}
    with (
        Process(file, *options) as server,
        subprocess.Popen(worker_command(file, store, at)) as worker,
    ):
        try:
            async with sdk_at(server.url, **as_user("ada")) as ada:
                asked = await ada.runs.wait("t", "shop", input=order, if_not_exists="create")
                assert [each["value"] for each in asked["__interrupt__"]] == ["How?"]
                values = await ada.runs.wait("t", "shop", command={"resume": "card"})
                [item] = (await ada.store.search_items([], query="tea"))["items"]
        finally:
            worker.kill()
        assert server.client.get("/sign").json()["greeted"] == []  # so the worker ran it
    assert (values["messages"][-1]["content"], values["paid"]) == ("Good day, Ada", "card")
    assert (item["namespace"], item["value"]) == (["ada", "orders"], {"text": "ask"})
