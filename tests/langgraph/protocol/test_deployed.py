"""The protocol on real servers: across a crash, and on Temporal with an encrypted PostgreSQL."""

import os
import signal
import threading

import pytest
from langgraph_sdk import get_sync_client

from stepstream import open_store
from stepstream.checkpoint import new_key
from stepstream.runs.temporal import Temporal, TemporalBackend, Worker
from stepstream.server import create_app
from tests.langgraph.protocol import graphs, their_graphs
from tests.langgraph.protocol.conftest import sdk_at
from tests.langgraph.protocol.support import data_of, events, said, texts, until_held
from tests.server.support import Process, serving
from tests.servers import temporal_server as temporal_server

pytestmark = pytest.mark.slow


def test_the_sdk_rejoins_a_stream_after_a_crash(tmp_path, chat, whose):
    target = f"{(their_graphs if whose else graphs).__name__}:{chat}"
    env, shown, parts = dict(os.environ), {}, []
    with Process(target, "--store", tmp_path / "runs.db", env=env) as server:
        client = get_sync_client(url=f"{server.url}/langgraph", api_key=None)
        thread, modes = client.threads.create()["thread_id"], ["messages-tuple", "values"]
        restart = threading.Thread(target=server.start)
        for part in client.runs.stream(thread, chat, input=said("slow"), stream_mode=modes):
            parts.append(part)
            if part.event == "messages" and "RELEASED" not in env:
                server.stop(signal.SIGKILL)
                env["RELEASED"] = "1"
                restart.start()
        restart.join()
        client.close()
    for chunk, _ in data_of(parts, "messages"):
        shown[chunk["id"]] = shown.get(chunk["id"], "") + chunk["content"]
        if chunk["type"] == "remove":
            assert shown.pop(chunk["id"]) == "Once"
    assert list(shown.values()) == ["Once upon a time"]
    assert texts(data_of(parts, "values")[-1]) == ["slow", "Once upon a time"]
    assert (len(data_of(parts, "metadata")), parts[-1].data) == (1, {"status": "success"})


async def test_on_temporal(temporal_server, postgres_url, order):
    temporal = Temporal(temporal_server.address, task_queue=os.urandom(6).hex(), timeout=30)
    served, key = graphs.GRAPHS | their_graphs.GRAPHS, new_key()
    async with open_store(postgres_url, key=key) as own, open_store(postgres_url, key=key) as its:
        app = create_app(served, store=own, backend=TemporalBackend(temporal))
        with serving(app) as server:
            worker = Worker(served, its, temporal, context=lambda run: run.client_context)
            async with worker, sdk_at(f"{server.url}/langgraph") as client:
                await _converse(client, order)


async def _converse(client, order):
    thread = (await client.threads.create(metadata={"topic": "cars"}))["thread_id"]
    parts = await events(client.runs.stream(thread, order, input={"item": "car"}))
    assert data_of(parts, "values")[-1]["__interrupt__"][0]["value"] == "car"
    assert (await client.runs.wait(thread, order, command={"resume": True}))["approved"]
    await client.runs.create(thread, order, input={"item": "slow", "log": ["undone"]})
    await until_held(thread)
    await client.threads.update(thread, metadata={"title": "T"})
    options = {"input": {"item": "tea"}, "multitask_strategy": "rollback"}
    values = await client.runs.wait(thread, order, **options)
    assert values["log"] == ["took car", "checked", "took tea", "checked"]
    await client.runs.wait(thread, order, input={"item": "broken"}, raise_error=False)
    for sort_by in ("created_at", "updated_at", "thread_id"):
        [found] = await client.threads.search(metadata={"title": "T"}, sort_by=sort_by)
        assert (found["status"], found["error"]["error"]) == ("error", "ValueError")
    assert (await client.runs.list(thread, status="error"))[0]["thread_id"] == thread
    assert (await client.runs.wait(None, order, input={"item": "tea"}))["approved"]
