"""What an app keeps as a team takes it from a saver to a server, and then wraps it."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from stepstream import StoreError, open_store
from stepstream.langgraph import copy_threads, label_thread
from stepstream.langgraph.project import Project
from stepstream.server import create_app
from tests.langgraph.project.conftest import as_user
from tests.langgraph.protocol.conftest import sdk_at
from tests.langgraph.protocol.support import status_of
from tests.server.support import serving

APP = """
from typing import TypedDict

from langgraph.config import get_store
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import Auth

import stepstream

class State(TypedDict, total=False):
    ask: bool
    seen: dict

async def look(state, config):
    answer = interrupt("Sure?") if state["ask"] else None
    given = config["configurable"]
    found = await get_store().asearch(("menu",), query="tea")
    user = dict(given["langgraph_auth_user"])
    seen = {"user": user["identity"], "tier": user.get("tier"), "plan": given.get("plan")}
    return {"seen": seen | {"answer": answer, "found": [item.key for item in found]}}

graph = StateGraph(State).add_node(look).add_edge(START, "look")

def around(inner):
    builder = stepstream.StateGraph(State).add_node("a", inner)
    return builder.add_edge(stepstream.START, "a").compile()

wrapped = around(around(graph.compile()))

def embed(texts):
    return [[text.count("tea"), text.count("cake")] for text in texts]

auth = Auth()

@auth.authenticate
async def who(authorization):
    return {"identity": authorization.split()[-1], "tier": "gold"}

@auth.on.threads
async def own(ctx, value):
    if ctx.action == "create_run":
        value["kwargs"]["config"]["configurable"]["plan"] = "free"
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}
"""


@pytest.fixture
def serve(write, tmp_path):
    def serve(**graphs):
        file = write(
            {"agent.py": APP},
            graphs={name: f"./agent.py:{graph}" for name, graph in graphs.items()},
            auth={"path": "./agent.py:auth"},
            store={"index": {"embed": "./agent.py:embed", "dims": 2}},
        )
        return serving(Project(file).create_app(store=tmp_path / "runs.db"))

    return serve


@pytest.fixture
def app():
    names = {"__name__": __name__}
    exec(APP, names)
    return names


async def test_a_copied_thread_waits_for_its_owner_once_it_is_labelled(serve, app, tmp_path):
    old = InMemorySaver()
    async with open_store(tmp_path / "runs.db") as store:
        asking = app["StateGraph"](app["State"]).add_node("look", lambda _: app["interrupt"]("?"))
        asking = asking.add_edge("__start__", "look").compile(old)
        asking.invoke({"ask": True}, {"configurable": {"thread_id": "t"}})
        await copy_threads(old, store)
        await label_thread(store, "t", {"owner": "ada", "graph": "agent"})
        assert (await store.info("t")).status == "waiting"
        with pytest.raises(StoreError, match="no thread 'absent'"):
            await label_thread(store, "absent", {"owner": "ada"})
    with serve(agent="graph", other="wrapped") as server:
        async with sdk_at(server.url, **as_user("bob")) as bob:
            assert (await status_of(bob.threads.get_state("t")))[0] == 404
        async with sdk_at(server.url, **as_user("ada")) as ada:
            [found] = await ada.threads.search(status="interrupted")
            assert found["interrupts"]
            values = await ada.runs.wait("t", "agent", command={"resume": "yes"})
            assert values["seen"]["answer"] == "yes"


async def test_a_wrapped_graph_keeps_its_user_its_config_and_its_store(serve):
    forged = {"configurable": {"plan": "gold", "langgraph_auth_user": {"identity": "bob"}}}
    expected = {"user": "ada", "tier": "gold", "plan": "free", "answer": None}
    with serve(agent="graph", new="wrapped") as server:
        async with sdk_at(server.url, **as_user("ada")) as ada:
            for key in ("cake", "tea"):
                await ada.store.put_item(["menu"], key, {"text": key})
            for name in ("agent", "new"):
                values = await ada.runs.wait(None, name, input={"ask": False}, config=forged)
                assert values["seen"] == expected | {"found": ["tea", "cake"]}


async def test_under_our_auth_a_wrapped_graph_has_the_user_and_none_of_a_clients_config(app):
    api = create_app({"new": app["wrapped"]}, store=":memory:", auth=lambda _: "ada")
    with serving(api) as server:
        async with sdk_at(f"{server.url}/langgraph") as ada:
            config = {"configurable": {"plan": "gold"}}
            seen = (await ada.runs.wait(None, "new", input={"ask": False}, config=config))["seen"]
    assert (seen["user"], seen["plan"]) == ("ada", None)


async def test_a_graph_of_ours_does_not_take_an_old_thread_for_an_empty_one(serve):
    asking = {"input": {"ask": True}, "if_not_exists": "create"}
    with serve(agent="graph") as server:
        async with sdk_at(server.url, **as_user("ada")) as ada:
            await ada.runs.wait("old", "agent", **asking)
    with serve(agent="wrapped") as server:
        async with sdk_at(server.url, **as_user("ada")) as ada:
            for refused in (
                ada.runs.create("old", "agent", **asking),
                ada.threads.get_state("old"),
                ada.threads.get_history("old"),
                ada.threads.update_state("old", {"ask": False}),
            ):
                status, message = await status_of(refused)
                assert (status, "is a LangGraph graph's" in message) == (409, True)
            assert (await ada.threads.get("old"))["values"] is None
            await ada.runs.wait("new", "agent", **asking)
            assert (await ada.runs.wait("new", "agent", command={"resume": 1}))["seen"]["answer"]
        async with sdk_at(server.url, **as_user("bob")) as bob:
            assert (await status_of(bob.runs.create("old", "agent", **asking)))[0] == 404
    with serve(agent="graph") as server:
        async with sdk_at(server.url, **as_user("ada")) as ada:
            assert (await ada.runs.wait("old", "agent", command={"resume": 2}))["seen"]["answer"]
