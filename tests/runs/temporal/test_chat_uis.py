"""Stops, edits, files and a client's tools, where workers carry out the runs and a node's tasks."""

from contextlib import asynccontextmanager

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from stepstream import open_store
from stepstream.runs.temporal import TemporalBackend, Worker
from stepstream.server import create_app
from tests.server.support import serving
from tests.server.ui import graphs, test_stop_and_edit as local

pytestmark = pytest.mark.slow

GRAPHS = {"ours": local.shop(local.Shop, queue="models"), "theirs": local.shop(local.TheirShop)}

chat = local.chat
test_a_new_message = local.test_a_new_message_closes_open_calls_and_keeps_a_clients_result
test_a_stop = local.test_a_stop_keeps_the_text_and_a_reload_does_not_undo_it
test_after_a_pruning = local.test_after_a_pruning_an_edit_replaces_only_messages_and_says_so
test_an_edit = local.test_an_edit_takes_the_whole_state_back
test_earlier_messages = local.test_an_edit_keeps_the_messages_that_came_with_it
test_files = local.test_files_reach_a_graph_and_come_back_with_its_thread


@pytest.fixture
def client(location, temporal):
    api = create_app(GRAPHS, store=location, auth=graphs.user, backend=TemporalBackend(temporal))

    @asynccontextmanager
    async def lifespan(_):
        async with (
            api.lifespan(),
            open_store(location) as store,
            Worker(GRAPHS, store, temporal),
            Worker(GRAPHS, store, temporal, queues=["models"]),
        ):
            yield

    with serving(Starlette(routes=[Mount("", api)], lifespan=lifespan)) as client:
        yield client
