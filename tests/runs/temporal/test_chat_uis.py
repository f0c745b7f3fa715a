"""Stops, edits, files and a client's tools, with the runs on a worker of another store handle."""

from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from stepstream import open_store
from stepstream.runs.temporal import Temporal, TemporalBackend, Worker
from stepstream.server import create_app
from tests.server.support import serving
from tests.server.ui import graphs
from tests.server.ui.test_stop_and_edit import (
    GRAPHS,
    chat as chat,
    location as location,
    test_a_new_message_closes_open_calls_and_keeps_a_clients_result as test_a_new_message,
    test_a_stop_keeps_the_text_and_a_reload_does_not_undo_it as test_a_stop,
    test_after_a_pruning_an_edit_replaces_only_messages_and_says_so as test_after_a_pruning,
    test_an_edit_takes_the_whole_state_back as test_an_edit,
    test_files_reach_a_graph_and_come_back_with_its_thread as test_files,
)

__all__ = [
    "test_a_new_message",
    "test_a_stop",
    "test_after_a_pruning",
    "test_an_edit",
    "test_files",
]

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def client(location, temporal_server):
    temporal = Temporal(temporal_server.address, task_queue="chat-uis", timeout=30)
    api = create_app(GRAPHS, store=location, auth=graphs.user, backend=TemporalBackend(temporal))

    @asynccontextmanager
    async def lifespan(_):
        async with api.lifespan(), open_store(location) as store, Worker(GRAPHS, store, temporal):
            yield

    with serving(Starlette(routes=[Mount("", api)], lifespan=lifespan)) as client:
        yield client
