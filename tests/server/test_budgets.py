"""What slow clients can make the server hold, under any ASGI host. Here the test is the host."""

import json
import math
from contextlib import asynccontextmanager

import anyio
import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from stepstream.server import create_app
from stepstream.server.http import limits
from stepstream.server.ui import read_turn
from tests.server import heavy
from tests.server.ui.support import PROTOCOLS, body

RUNS = "/graphs/data/runs"
TEXT = "x" * 300_000


class Call:
    """One request. Its client sends what it is told to, and reads only while `reading` is set."""

    def __init__(self, method, url, user, is_reading):
        path, _, query = url.partition("?")
        self.scope = {
            "type": "http",
            "method": method,
            "path": path,
            "query_string": query.encode(),
            "headers": [(b"x-user", user.encode())],
        }
        self._sending, self._sent = anyio.create_memory_object_stream(math.inf)
        self.reading, self.done = anyio.Event(), anyio.Event()
        self.status, self.body, self.is_whole, self.is_blocked = None, b"", False, False
        self.is_stubborn = False
        """Whether a waiting write ignores cancellation, as in hypercorn on trio."""
        if is_reading:
            self.reading.set()

    def write(self, data, more=False):
        self._sending.send_nowait({"type": "http.request", "body": data, "more_body": more})
        return self

    async def run(self, app):
        with self._sending, self._sent:
            await app(self.scope, self._sent.receive, self._take)
        self.done.set()

    async def _take(self, message):
        if self.body:  # as in a web server, it is the write after a full buffer that waits
            self.is_blocked = not self.reading.is_set()
            with anyio.CancelScope(shield=self.is_stubborn):
                await self.reading.wait()
        self.status = message.get("status", self.status)
        self.body += message.get("body", b"")
        self.is_whole = "body" in message and not message.get("more_body")

    async def ended(self):
        await self.done.wait()
        return self

    async def stalled(self):
        await until(lambda: self.is_blocked or self.done.is_set())
        return self


async def until(condition):
    while not condition():
        await anyio.sleep(0.002)


@asynccontextmanager
async def hosting(app=None, **options):
    """Gives a function that begins a request."""
    app = app or create_app(heavy.ALL, store=":memory:", auth=heavy.user, grace=0, **options)
    with anyio.fail_after(60):
        async with app.lifespan(), anyio.create_task_group() as tasks:

            def call(method, url, user="ada", is_reading=True):
                made = Call(method, url, user, is_reading)
                tasks.start_soon(made.run, app)
                return made

            yield call
            tasks.cancel_scope.cancel()


async def start(call, user="ada", **input):
    given = {"input": input, "thread": user, "modes": "values"}
    started = await call("POST", RUNS, user).write(heavy.compact(given)).ended()
    return f"/runs/{json.loads(started.body)['run']}/stream"


@pytest.mark.parametrize("url", [RUNS, "/threads/t/fork", "/graphs/chat/ai-sdk"])
async def test_a_body_that_trickles_is_refused_in_time(monkeypatch, url):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.05)
    async with hosting() as call:
        slow = call("POST", url)
        while not slow.done.is_set():
            slow.write(b" ", more=True)
            await anyio.sleep(0.005)
    assert (slow.status, b"within 0.05 seconds" in slow.body) == (408, True)


async def test_so_is_one_that_an_app_of_the_users_own_reads(monkeypatch):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.01)
    with pytest.raises(HTTPException, match="408"):
        await read_turn(Request({"type": "http", "headers": []}, anyio.sleep_forever), "ag-ui")


async def test_unfinished_bodies_are_dropped_from_the_user_who_has_the_most(monkeypatch):
    monkeypatch.setattr(limits, "ARRIVING_BYTES", 4500)
    async with hosting() as call:

        async def unfinished(user):
            made = call("POST", RUNS, user).write(b'{"input": {}'.ljust(1000), more=True)
            await anyio.wait_all_tasks_blocked()
            return made

        early = await unfinished("bob")
        hers = [await unfinished("ada") for _ in range(10)]
        late = await unfinished("bob")
        assert [each.status for each in hers] == [429] * 8 + [None] * 2
        for each in (early, late, *hers[8:]):
            assert (await each.write(b"}").ended()).status == 200
        again = [await unfinished("ada") for _ in range(4)]
        assert [each.status for each in again] == [None] * 4


async def test_dense_bodies_are_worked_on_one_at_a_time_whoever_sends_them(monkeypatch):
    monkeypatch.setattr(limits, "DENSE_BODY_BYTES", 10_000)
    app = create_app(heavy.ALL, store=":memory:", auth=heavy.user, grace=0)
    entered, go_on, start_run = [], anyio.Event(), app.runs.start

    async def slow_start(graph, input, **options):
        if input:
            entered.append(options["user"])
            await go_on.wait()
        return await start_run(graph, input, **options)

    monkeypatch.setattr(app.runs, "start", slow_start)
    dense = heavy.compact({"input": {"points": [{}] * 1000}})
    async with hosting(app) as call:
        posts = [call("POST", RUNS, user).write(dense) for user in ("ada", "bob", "cy")]
        await until(lambda: entered)
        assert (await call("POST", RUNS, "bob").write(b'{"input": {}}').ended()).status == 200
        assert len(entered) == 1
        go_on.set()
        assert [(await post.ended()).status for post in posts] == [200] * 3


async def test_a_dense_body_counts_until_its_run_ends(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "DENSE_BODY_BYTES", 10_000)
    monkeypatch.setattr(limits, "DENSE_RUNS_BYTES", 220_000)  # for three of these
    dense = heavy.compact({"input": {"points": [{}] * 1000, "gate": str(tmp_path / "gate")}})
    app = create_app(heavy.ALL, store=":memory:", auth=heavy.user, grace=0)
    async with hosting(app) as call:

        async def post(user, content=dense):
            return await call("POST", RUNS, user).write(content).ended()

        posts = [await post(user) for user in ("ada", "ada", "ada", "bob", "cy")]
        assert [each.status for each in posts] == [200, 200, 429, 200, 429]
        assert (await post("cy", b'{"input": {}}')).status == 200
        (tmp_path / "gate").touch()
        runs = [json.loads(each.body)["run"] for each in posts if each.status == 200]
        await until(lambda: not any(map(app.runs.is_here, runs)))
        assert (await post("cy")).status == 200


@pytest.mark.parametrize("url", ["stream", "/threads/{}", "/threads/{}/history?limit=1"])
async def test_unread_replies_are_dropped_from_the_user_who_has_the_most(monkeypatch, url):
    monkeypatch.setattr(limits, "UNREAD_BYTES", 2_000_000)
    async with hosting() as call:
        urls = {}
        for user in ("ada", "bob"):
            stream = await start(call, user, text=TEXT)
            await call("GET", stream, user).ended()
            urls[user] = stream if url == "stream" else url.format(user)
        whole = (await call("GET", urls["bob"], "bob").ended()).body

        his = await call("GET", urls["bob"], "bob", is_reading=False).stalled()
        hers = [await call("GET", urls["ada"], is_reading=False).stalled() for _ in range(12)]
        for dropped in hers[:7]:
            assert not (await dropped.ended()).is_whole
        assert not hers[-1].done.is_set()
        assert (await call("GET", urls["ada"]).ended()).is_whole
        his.reading.set()
        assert (await his.ended()).body == whole


async def test_a_reply_is_dropped_even_if_its_write_cannot_be_cancelled(monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_BYTES", 2_000_000)
    async with hosting() as call:
        stream, readers = await start(call, text=TEXT), []
        try:
            for _ in range(6):
                readers.append(call("GET", stream, is_reading=False))
                readers[-1].is_stubborn = True
                await readers[-1].stalled()
            assert not (await readers[0].ended()).is_whole
        finally:
            for reader in readers:
                reader.reading.set()


async def test_readers_that_only_hold_a_state_count_too_but_for_a_runs_first(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "UNREAD_BYTES", 2_000_000)
    async with hosting() as call:
        stream = await start(call, text=TEXT, gate=str(tmp_path / "gate"))
        first = call("GET", stream)
        await until(lambda: len(first.body) > len(TEXT))
        others = [call("GET", f"{stream}?after=0") for _ in range(12)]
        await until(lambda: sum(each.done.is_set() for each in others) >= 6)
        assert {each.body for each in others if each.done.is_set()} == {b": rejoin\n\n"}
        (tmp_path / "gate").touch()
        assert (await first.ended()).body.endswith(b": end\n\n")


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_the_readers_of_a_chat_count_too(monkeypatch, protocol):
    monkeypatch.setattr(limits, "UNREAD_BYTES", 2_000_000)
    async with hosting() as call:
        readers = []
        for thread in "abcdef":
            given = heavy.compact(body(protocol, thread, ("m", "user", TEXT)))
            reader = call("POST", f"/graphs/chat/{protocol}", is_reading=False).write(given)
            readers.append(await reader.stalled())
        assert not (await readers[0].ended()).is_whole


async def test_a_reply_larger_than_the_whole_budget_is_still_sent(monkeypatch):
    monkeypatch.setattr(limits, "UNREAD_BYTES", 100_000)
    async with hosting() as call:
        assert (await call("GET", await start(call, text=TEXT)).ended()).body.endswith(b"end\n\n")
        thread = await call("GET", "/threads/ada").ended()
    assert json.loads(thread.body)["state"]["text"] == TEXT


async def test_no_keep_alive_lands_inside_a_large_event(tmp_path):
    async with hosting(keep_alive=0.001) as call:
        stream = await start(call, text=TEXT, gate=str(tmp_path / "gate"))
        reader = await call("GET", f"{stream}?after=0", is_reading=False).stalled()
        (tmp_path / "gate").touch()
        await call("GET", stream).ended()
        reader.reading.set()
        frames = (await reader.ended()).body.split(b"\n\n")
    [event] = [frame for frame in frames if frame.startswith(b"id:")]
    assert json.loads(event.partition(b"data: ")[2])["data"]["text"] == TEXT
