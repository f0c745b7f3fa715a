"""Making the app, mounting it, and stopping it."""

import anyio
import httpx
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from stepstream import GraphError, open_store
from stepstream.server import create_app
from tests.server import graphs
from tests.server.support import finish, serving


def test_a_mounted_app_works_without_a_lifespan():
    api = create_app(graphs.ALL, store=":memory:")
    with serving(Starlette(routes=[Mount("/{tenant}/api", api)])) as client:
        client.base_url = f"{client.url}/a%20b/api"
        assert finish(client, "echo", input={}, thread="x/y")["status"] == "completed"
        assert client.get("/threads/x%2Fy/history").status_code == 200
        assert client.get("/openapi.json").json()["servers"] == [{"url": "/a%20b/api"}]


def test_the_store_is_the_one_given_or_else_the_graphs_own():
    own, other = open_store(":memory:"), open_store(":memory:")
    served = {"a": graphs.echo.with_store(own), "b": graphs.ask}
    assert create_app(served).runs.store is own
    assert create_app(served, store=other).runs.store is other
    with pytest.raises(GraphError, match="different stores"):
        create_app(served | {"c": graphs.echo.with_store(other)})


@pytest.mark.parametrize(
    ("served", "options", "told"),
    [
        (graphs.echo, {}, "dict of graphs"),
        ({"book": graphs.book}, {}, r"\.compile\(\)"),
        (graphs.ALL, {"auth": "sesame"}, "token="),
        (graphs.ALL, {"context": {"db": 1}}, "context must be a function"),
        (graphs.ALL, {"keep_alive": 0}, "keep_alive"),
        (graphs.ALL, {"grace": -1}, "grace"),
    ],
)
def test_a_wrong_argument(served, options, told):
    with pytest.raises(GraphError, match=told):
        create_app(served, store=":memory:", **options)


async def test_a_stopped_app_tells_its_clients_to_come_back(store, tmp_path):
    app = create_app(graphs.ALL, store=store, grace=0)
    transport = httpx.ASGITransport(app)
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        async with app.lifespan():
            run = await app.runs.start("echo", {"gate": str(tmp_path / "gate")})
            await app.stop()
            assert (await client.post("/graphs/echo/runs", json={"input": {}})).status_code == 503
            accept = {"accept": "text/event-stream"}
            rejoined = await client.get(f"/runs/{run.run}/stream", headers=accept)
            assert (rejoined.status_code, rejoined.text) == (200, ": rejoin\n\n")
        (tmp_path / "gate").touch()
        async with app.lifespan():
            assert (await client.get(f"/runs/{run.run}/stream")).text.endswith(": end\n\n")


async def test_a_client_that_has_stopped_reading_does_not_hold_up_the_stop(store, tmp_path):
    app, stalled = create_app(graphs.ALL, store=store, grace=0), anyio.Event()

    async def send(message):
        if message.get("more_body"):
            stalled.set()
            await anyio.sleep_forever()

    async with app.lifespan(), anyio.create_task_group() as tasks:
        run = await app.runs.start("echo", {"gate": str(tmp_path / "never")}, modes="messages")
        scope = {"type": "http", "method": "GET", "path": f"/runs/{run.run}/stream"}
        scope |= {"query_string": b"", "headers": [(b"host", b"localhost")], "client": ("::1", 1)}
        tasks.start_soon(app, scope, anyio.sleep_forever, send)
        await stalled.wait()
        await app.stop()
        tasks.cancel_scope.deadline = anyio.current_time() + 30
    assert not tasks.cancel_scope.cancel_called
