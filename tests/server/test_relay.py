"""Tokens that go straight from a run to a socket, with no task woken for them."""

import json
import random
import socket
from http.client import HTTPResponse

import anyio
import msgspec
import pytest

from stepstream import START, MessageChunk, Runtime, StateGraph, open_store
from stepstream.runs import Runs
from stepstream.server import create_app
from stepstream.server.http.connections import LimitedProtocol
from tests.server.graphs import opened
from tests.server.heavy import connect, head
from tests.server.support import serving, start, until

MODES = ["messages", "custom", "values", "updates"]


class Speech(msgspec.Struct):
    gate: str = ""
    tokens: int = 200
    padding: int = 0


async def speak(state: Speech, rt: Runtime):
    await rt.emit(MessageChunk("reply", "start"))
    await opened(state.gate)
    for number in range(state.tokens):
        await rt.emit(MessageChunk("reply", f"{number} " + "x" * state.padding))
        if number % 50 == 49:
            await rt.emit({"after": number})
        if number % 3:
            await anyio.sleep(0.001)
    return {"tokens": 0}


GRAPHS = {"speech": StateGraph(Speech).add_node(speak).add_edge(START, "speak").compile()}


async def test_each_part_is_relayed_or_read_once_and_in_order():
    chance, seen, relayed = random.Random(1), [], []

    def relay(events):
        if chance.random() < 0.2:
            return False
        seen.extend(events)
        relayed.extend(events)
        return True

    async with open_store(":memory:") as store, Runs(GRAPHS, store) as runs:
        run = (await runs.start("speech", {}, modes=MODES)).run
        follower = await runs.follow(run)
        follower.relay = relay
        async for events in follower:
            seen.extend(events)
        assert seen == [event async for events in await runs.follow(run) for event in events]
    assert {event.type for event in relayed} == {"messages"}  # as nothing redacts these


@pytest.fixture(scope="module")
def client():
    with serving(create_app(GRAPHS, store=":memory:"), http=LimitedProtocol) as client:
        yield client


def body_from(file):
    """The body of the next response on a connection."""

    class Socket:
        def makefile(self, mode):
            return self

        def close(self):
            pass

        def __getattr__(self, name):
            return getattr(file, name)

    response = HTTPResponse(Socket())
    response.begin()
    return response.read()


@pytest.mark.parametrize("behind", [b"", head("GET", "/health")], ids=["alone", "pipelined"])
@pytest.mark.parametrize("padding", [0, 40_000], ids=["small", "more than the socket holds"])
def test_a_client_that_reads_late_gets_what_was_stored(client, tmp_path, behind, padding):
    gate = tmp_path / "gate"
    run = start(client, "speech", input={"gate": str(gate), "padding": padding}, modes=MODES)["run"]
    request = head("GET", f"/runs/{run}/stream") + behind
    with connect(client.base_url.port, request) as raw, raw.makefile("rb") as file:
        until(lambda: b"start" in raw.recv(65536, socket.MSG_PEEK))
        gate.touch()
        until(lambda: client.get(f"/runs/{run}").json()["status"] == "completed")
        assert body_from(file) == client.get(f"/runs/{run}/stream").content
        if behind:
            assert json.loads(body_from(file)) == {"status": "ok"}
