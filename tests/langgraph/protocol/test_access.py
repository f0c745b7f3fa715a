"""Who reaches what, and how the protocol is mounted."""

import re
import subprocess
import sys

import pytest
from starlette.exceptions import HTTPException

from stepstream import GraphError
from stepstream.server import create_app
from tests.langgraph.protocol import graphs
from tests.langgraph.protocol.conftest import sdk_at
from tests.langgraph.protocol.support import events, said, status_of, until, until_held
from tests.server.support import calling, serving

TEA = {"item": "tea"}


def every_route(app, **ids):
    for route in app.langgraph.router.routes:
        path = re.sub(r"{(\w+)}", lambda name: ids.get(name[1], "x"), route.path)
        yield from ((method, path) for method in route.methods - {"HEAD"})


async def test_another_users_thread_and_runs_are_missing(server, client, thread, order):
    run = (await client.runs.create(thread, order, input={"item": "slow"}))["run_id"]
    await until_held(thread)
    before = await client.threads.get(thread)
    async with sdk_at(f"{server.url}/langgraph", **{"x-user": "eve"}) as eve:
        for method, path in every_route(server.app, thread=thread, run=run):
            if thread in path or run in path:
                starts = method == "POST" and path.endswith(("runs", "runs/stream", "runs/wait"))
                body = {"assistant_id": order, "input": TEA} if starts else {}
                if path.endswith("/crons"):
                    body = {"assistant_id": order, "input": TEA, "schedule": "0 0 * * *"}
                response = await eve.http.client.request(method, server.url + path, json=body)
                assert response.status_code in (404, 501), (method, path, response.text)
        for strategy in ("interrupt", "rollback"):
            options = {"input": TEA, "if_not_exists": "create", "multitask_strategy": strategy}
            assert (await status_of(eve.runs.create(thread, order, **options)))[0] == 404
        taking = eve.threads.create(thread_id=thread, if_exists="do_nothing")
        assert (await status_of(taking))[0] == 409
        await eve.runs.cancel_many(status="all", action="rollback")
        assert await eve.threads.prune([thread]) == {"pruned_count": 0}
        assert await eve.threads.search(ids=[thread]) == []
        assert await eve.threads.count(metadata={"owner": before["metadata"]["owner"]}) == 0
    after = await client.threads.get(thread)
    assert (after["status"], after["metadata"]) == ("busy", before["metadata"])
    await client.threads.delete(thread)
    assert (await status_of(client.runs.get(thread, run)))[0] == 404


async def test_only_the_server_sets_the_owner_and_the_graph(client, thread):
    for metadata in ({"owner": "eve"}, {"owner": None}, {"graph": "chat"}):
        assert (await status_of(client.threads.create(metadata=metadata)))[0] == 422
        assert (await status_of(client.threads.update(thread, metadata=metadata)))[0] == 422
    await client.runs.wait(thread, "order", input=TEA)
    assert (await status_of(client.threads.update(thread, metadata={"graph_id": "chat"})))[0] == 409
    shown = (await client.threads.get(thread))["metadata"]
    assert (await client.threads.update(thread, metadata=shown))["metadata"] == shown


class Teams:
    """A thread is its team's, and a guest may only read."""

    async def authorize(self, request, resource, action, value):
        team = request.headers["x-team"]
        if request.headers["x-user"] == "guest" and action not in ("read", "search"):
            raise HTTPException(403, "Guests only read.")
        if action == "create":
            value["metadata"]["teams"] = [team]
        return {"teams": {"$contains": team}}


async def test_another_policy():
    app = create_app(graphs.GRAPHS, store=":memory:", auth=lambda r: r.headers["x-user"])
    app.langgraph.policy = Teams()

    def member(user, team):
        return sdk_at(f"{server.url}/langgraph", **{"x-user": user, "x-team": team})

    with serving(app) as server:
        async with member("ada", "red") as ada:
            await ada.runs.wait("t", "order", input=TEA, if_not_exists="create")
        async with member("bob", "red") as bob:
            assert len((await bob.runs.wait("t", "order", input=TEA))["log"]) == 4
            assert len(await bob.runs.list("t")) == 2
        async with member("guest", "red") as guest:
            assert await guest.threads.count() == 1
            assert await status_of(guest.threads.delete("t")) == (403, "Guests only read.")
        async with member("ada", "blue") as outsider:
            assert await outsider.threads.count() == 0
            assert (await status_of(outsider.runs.wait("t", "order", input=TEA)))[0] == 404


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_every_route_needs_the_token_which_may_be_an_api_key(anyio_backend):
    app = create_app(graphs.GRAPHS, store=":memory:", token="k3y")
    async with calling(app) as client:
        assert {(await client.request(*route)).status_code for route in every_route(app)} == {401}
        body = {"assistant_id": "chat", "input": said("hi"), "stream_mode": "messages-tuple"}
        response = await client.post(
            "/langgraph/runs/stream", json=body, headers={"x-api-key": "k3y"}
        )
        assert '"content":"Reply"' in response.text


async def test_without_auth_a_threads_owner_is_copied_and_cannot_be_cleared():
    app = create_app(graphs.GRAPHS, store=":memory:")
    async with calling(app) as client:
        await app.runs.graph("order").invoke(
            TEA, thread="t", metadata={"owner": "ada", "graph": "order"}
        )
        cleared = await client.patch("/langgraph/threads/t", json={"metadata": {"owner": None}})
        assert cleared.status_code == 422
        copied = await client.post("/langgraph/threads/t/copy", json={})
        assert copied.json()["metadata"]["owner"] == "ada"


async def test_at_the_root_and_under_inspect():
    app = create_app(graphs.GRAPHS, store=":memory:", langgraph="", inspect=True, keep=0.2)
    with serving(app) as server:
        async with sdk_at(server.url) as client:
            options = {"input": {"item": "broken"}, "if_not_exists": "create"}
            parts = await events(client.runs.stream("t", "order", **options))
            assert parts[-1].data["message"] == "s3cret text"
            assert (await client.threads.get("t"))["values"]["secret"] == "s3cret"
            command = {"goto": "take", "update": {"item": "tea"}}
            assert (await client.runs.wait("t", "order", command=command))["approved"]
            refusal = await status_of(client.runs.wait(None, "order", input=TEA, context={"a": 1}))
            assert "`context=`" in refusal[1]
            await client.runs.wait(None, "order", input=TEA)

            async def has_no_thread_but_t():
                return len(await app.runs.store.threads()) == 1

            await until(has_no_thread_but_t)
        assert server.get("/stepstream/threads/t").json()["status"] == "completed"


def test_it_can_be_left_out_and_costs_no_import_at_start():
    assert create_app(graphs.GRAPHS, store=":memory:", langgraph=None).langgraph is None
    with pytest.raises(GraphError, match="must be a path"):
        create_app(graphs.GRAPHS, store=":memory:", langgraph="lg/")
    program = (
        "import sys, examples.greeting as g, stepstream.server as s;"
        "s.create_app({'g': g.graph.compile()}, store=':memory:');"
        "assert not [m for m in sys.modules if m.startswith(('lang', 'stepstream.langgraph'))]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
