from contextlib import asynccontextmanager

import httpx
import pytest
from langgraph_sdk.client import LangGraphClient

from stepstream.server import create_app
from tests.langgraph.protocol import graphs, their_graphs
from tests.server.support import serving


@asynccontextmanager
async def sdk_at(url, **headers):
    # As `get_client` makes it, but without loading certificates, which is slower than most tests.
    options = {"headers": headers, "timeout": 60, "trust_env": False, "verify": False}
    async with httpx.AsyncClient(base_url=url, **options) as http:
        yield LangGraphClient(http)


@pytest.fixture(scope="module")
def server():
    """Each user, named by a header, has threads of their own."""
    app = create_app(
        graphs.GRAPHS | their_graphs.GRAPHS,
        store=":memory:",
        auth=lambda request: request.headers.get("x-user"),
        context=lambda run: run.client_context,
    )
    with serving(app) as client:
        client.app = app
        yield client


@pytest.fixture
async def client(server, request):
    async with sdk_at(f"{server.url}/langgraph", **{"x-user": request.node.name}) as client:
        yield client


@pytest.fixture(params=["", "their_"], ids=["ours", "theirs"])
def whose(request):
    return request.param


@pytest.fixture
def chat(whose):
    return f"{whose}chat"


@pytest.fixture
def order(whose):
    return f"{whose}order"


@pytest.fixture
async def thread(client):
    return (await client.threads.create())["thread_id"]
