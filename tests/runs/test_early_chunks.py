"""Readers in a run's process get chunks before they are stored, and a crash still fools nobody."""

import json
import operator
import tempfile
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack
from itertools import cycle
from pathlib import Path
from typing import Annotated

import anyio
import msgspec
import pytest
from hypothesis import HealthCheck, example, given, settings, strategies as st

from stepstream import END, START, MessageChunk, Retry, Send, StateGraph, StoreError, open_store
from stepstream.runs import Runs
from stepstream.runs.journal import appender, notifier
from tests.servers import postgres_url as postgres_url

from .kit import checked, count, data, read, together, until

pytestmark = pytest.mark.slow

WORDS = [f"{number} " for number in range(6)]


class Talk(msgspec.Struct):
    speaker: str = ""
    said: Annotated[list[str], operator.add] = []


def single(node):
    return {"g": StateGraph(Talk).add_node("node", node).add_edge(START, "node").compile()}


def texts(events):
    return [json.loads(event.json)["data"]["text"] for event in events]


@pytest.fixture
def no_batches(monkeypatch):
    """A chunk is stored only along with something else."""
    monkeypatch.setattr(notifier, "_BATCH_SECONDS", 3600)
    monkeypatch.setattr(notifier, "_BATCH_SECONDS_IF_READ_HERE", 3600)


class Prompter:
    """Its node emits what it is told to, until that is None."""

    def __init__(self):
        self._send, self._receive = anyio.create_memory_object_stream(100)
        self.say, self.graphs = self._send.send_nowait, single(self._node)

    async def _node(self, state, rt):
        while (part := await self._receive.receive()) is not None:
            await rt.emit(part)


@pytest.fixture
async def prompter():
    made = Prompter()
    with made._send, made._receive:
        yield made


async def test_a_reader_here_gets_chunks_that_are_not_stored(make_runs, prompter, no_batches):
    runs = await make_runs(prompter.graphs)
    run = await runs.start("g", {}, modes="messages")
    here, elsewhere = await runs.follow(run.run), await (await make_runs()).follow(run.run)
    groups = []
    for word in WORDS:
        prompter.say(MessageChunk("m", word))
        assert texts(await anext(here)) == [word]
        groups.append(await count(runs.store, "stepstream_parts"))
    assert groups == [2] * len(WORDS)  # the job's own, and the start of the message
    assert texts(await anext(elsewhere)) == WORDS[:1]
    assert texts(await anext(await runs.follow(run.run, after=2))) == WORDS[3:]
    ahead = await (await make_runs()).follow(run.run, after=2)
    prompter.say(None)
    assert texts([event async for events in elsewhere for event in events]) == WORDS[1:]
    assert texts([event async for events in ahead for event in events]) == WORDS[3:]
    assert [events async for events in here] == []


@pytest.mark.parametrize("has_reader_here", [False, True])
async def test_a_reader_elsewhere_gets_chunks_while_the_node_waits(
    make_runs, prompter, has_reader_here
):
    runs = await make_runs(prompter.graphs)
    run = await runs.start("g", {}, modes="messages")
    readers = [runs, await make_runs()] if has_reader_here else [await make_runs()]
    followers = [await reader.follow(run.run) for reader in readers]
    for word in WORDS[:3]:
        prompter.say(MessageChunk("m", word))
        for follower in followers:
            assert texts(await anext(follower)) == [word]


@pytest.mark.parametrize(
    "waits",
    [MessageChunk("other", "start"), MessageChunk("other", "", "discard"), "custom"],
    ids=["start", "discard", "custom"],
)
async def test_no_chunk_overtakes_a_part_that_waits_for_the_store(
    make_runs, prompter, no_batches, waits
):
    runs = await make_runs(prompter.graphs)
    run = await runs.start("g", {}, modes=["messages", "custom"])
    follower = await runs.follow(run.run)
    prompter.say(MessageChunk("m", "first"))
    events = await anext(follower)
    disk, is_stalled = threading.Event(), threading.Event()
    async with anyio.create_task_group() as group:
        group.start_soon(runs.store.write, lambda sql: is_stalled.set() or disk.wait(30))
        try:
            while not is_stalled.is_set():  # or the parts could be committed ahead of that write
                await anyio.sleep(0.001)
            for part in (MessageChunk("m", "before"), waits, MessageChunk("m", "after")):
                prompter.say(part)
            events += await anext(follower)
            with anyio.move_on_after(0.05):
                events += await anext(follower)
            assert texts(events) == ["first", "before"]
        finally:
            disk.set()
    while len(events) < 4:
        events += await anext(follower)
    assert checked(events)[-1]["data"]["text"] == "after"


async def test_many_tokens_of_many_runs_take_few_commits(make_runs):
    crowd, tokens = 70, 20  # more runs than are flushed at once
    all_started, may_end = anyio.Event(), anyio.Event()

    async def speak(state, rt):
        await all_started.wait()
        for number in range(tokens):
            await rt.emit(MessageChunk("m", str(number)))
            await anyio.sleep(0.001)
        await may_end.wait()

    async def are_all_stored():
        statement = "SELECT sum(upto - seq) FROM stepstream_parts"
        return (await runs.store.read(lambda sql: sql.run(statement)))[0][0] == crowd * tokens

    async def listen(run):
        assert len(await read(runs, run)) == tokens

    runs = await make_runs(single(speak))
    async with anyio.create_task_group() as group:
        for run in await together(*[lambda: runs.start("g", {}, modes="messages")] * crowd):
            group.start_soon(listen, run)
        all_started.set()
        await until(are_all_stored)
        may_end.set()
    assert await count(runs.store, "stepstream_parts") < crowd * tokens / 2


def debate():
    """Two rounds of two speakers at once. The second starts late, and its first attempt fails."""

    async def speak(state, rt):
        await anyio.sleep(0.003 if state.speaker.startswith("b") else 0)
        for word in WORDS:
            await rt.emit(MessageChunk(state.speaker, word))
            await anyio.sleep(0.001)
            if (state.speaker, word, rt.attempt) == ("b0", WORDS[2], 1):
                raise ConnectionError
            if (state.speaker, word) == ("a2", WORDS[1]):
                await rt.emit("aside")
        await rt.emit(MessageChunk(state.speaker, "", "end"))
        return {"said": [state.speaker]}

    def route(state):
        turn = len(state.said)
        return [Send("speak", Talk(f"{name}{turn}")) for name in "ab"] if turn < 4 else END

    graph = StateGraph(Talk).add_node("speak", speak, retry=Retry(delay=0))
    graph.add_node("chair", lambda state: None).add_edge(START, "chair").add_edge("speak", "chair")
    return {"g": graph.add_conditional_edges("chair", route).compile()}


def check_debate(seen, journal, modes):
    """What one reader has `seen` is the journal, and chunks that were lost and then withdrawn."""
    stored = {part["seq"] for part in journal}
    assert [part for part in seen if part["seq"] in stored] == journal
    shown, unsettled = {}, set()
    for part in seen:
        if part["type"] == "messages":
            id, chunk = part["data"]["message_id"], part["data"]
            if chunk["kind"] == "discard":
                del shown[id]
                unsettled.discard(id)
                continue
            shown.setdefault(id, []).append(chunk["text"])
        if part["seq"] not in stored:
            assert part["type"] == "messages"
            unsettled.add(id)
    speakers = ["a0", "b0", "a2", "b2"]
    assert (shown, unsettled) == ({speaker: [*WORDS, ""] for speaker in speakers}, set())
    if "updates" in modes:
        tasks = Counter(part["task"] for part in seen if part["type"] == "updates")
        assert list(tasks.values()) == [1] * 7
        assert data(seen, "values")[-1]["said"] == speakers


def crash_at(store, crashes):
    """Stall at some writes, by their number, so that chunks get ahead. Then fail them.

    To a journal that is a crash: none of its later commits is stored. `crashes` says of each such
    write whether it is itself stored, so that only the answer is lost.
    """
    database, writes = store.queue.database, Counter()
    transact = database.transact

    def crashing(work, write):
        writes[write] += 1
        if not write or writes[write] not in crashes:
            return transact(work, write)
        time.sleep(0.004)
        if crashes[writes[write]]:
            transact(work, write)
        raise StoreError("The power is off.")

    database.transact = crashing


async def read_in_hops(processes, run, hops):
    """Read a whole run, but leave after some parts each time, and rejoin in some process."""
    events, hops = [], cycle(hops)
    while True:
        process, most = next(hops)
        follower = await processes[process].follow(run.run, events[-1].seq if events else -1)
        goal = len(events) + most
        async for batch in follower:
            events += batch[: goal - len(events)]
            if len(events) == goal:
                break
        else:
            return checked(events)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_readers_come_through_any_crashes_and_rejoins(kind, request, monkeypatch):
    url = request.getfixturevalue("postgres_url") if kind == "postgres" else None
    monkeypatch.setattr(notifier, "_POLL_SECONDS", 0.002)
    monkeypatch.setattr(notifier, "_BATCH_SECONDS", 0.002)
    monkeypatch.setattr(notifier, "_BATCH_SECONDS_IF_READ_HERE", 0.003)
    stay, lost = [(0, 1000)], []

    async def trial(location, crashes, hops, modes):
        async with AsyncExitStack() as stack:
            stores = [await stack.enter_async_context(open_store(location)) for _ in range(2)]
            runs = await stack.enter_async_context(Runs(debate(), stores[0]))
            other = await stack.enter_async_context(Runs({}, stores[1]))
            run = await runs.start("g", {}, modes=modes)
            crash_at(stores[0], crashes)
            with anyio.fail_after(30):
                readers = await together(
                    lambda: read_in_hops([runs, other], run, hops),
                    lambda: read_in_hops([runs], run, stay),
                )
            journal = await read(other, run)
        for seen in readers:
            check_debate(seen, journal, modes)
            lost.extend(part for part in seen if part not in journal)

    @settings(max_examples=8 if url else 25, suppress_health_check=list(HealthCheck))
    @given(
        crashes=st.dictionaries(st.integers(1, 16), st.booleans(), min_size=1, max_size=2),
        hops=st.lists(st.tuples(st.integers(0, 1), st.integers(1, 8)), min_size=1, max_size=5),
        modes=st.sampled_from([["messages"], ["messages", "updates", "values", "custom"]]),
        reserved=st.sampled_from([1, 3, 4096]),
        loop=st.sampled_from(["asyncio", "trio"]),
    )
    def check(crashes, hops, modes, reserved, loop):
        monkeypatch.setattr(appender, "RESERVED_SEQS", reserved)
        with tempfile.TemporaryDirectory() as folder:
            anyio.run(trial, url or Path(folder, "runs.db"), crashes, hops, modes, backend=loop)

    for write in range(1, 4 if url else 9):  # each of the first round's commits is lost in turn
        check = example(
            crashes={write: False},
            hops=[(0, 4), (1, 1)],
            modes=["messages"],
            reserved=4096,
            loop="asyncio",
        )(check)
    check()
    assert lost, "no crash came between a chunk's sending and its storing"
