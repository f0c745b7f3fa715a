"""A thread's id can change hands between any two transactions of a request."""

import itertools
from contextvars import ContextVar

import anyio
import pytest

from stepstream import START, StateGraph, ThreadConflictError, open_store
from stepstream.llm import AgentState
from stepstream.server import create_app
from tests.server import graphs
from tests.server.support import calling
from tests.server.ui.support import PROTOCOLS, body
from tests.servers import postgres_server, postgres_url  # noqa: F401

ADA = {"x-user": "ada"}
BOBS = "only for bob"

is_in_request = ContextVar("is_in_request", default=False)


async def reply(state: AgentState):
    return {"messages": {"role": "assistant", "content": f"Heard {state.messages[0].content}."}}


chat = StateGraph(AgentState).add_node(reply).add_edge(START, "reply").compile()


def prompt(text):
    return {"messages": [{"id": "first", "role": "user", "content": text}]}


def requests(thread, run):
    url = f"/threads/{thread}"
    return {
        "read": ("GET", url, None),
        "read the past": ("GET", f"{url}?at=2", None),
        "history": ("GET", f"{url}/history", None),
        "earlier history": ("GET", f"{url}/history?before=3", None),
        "runs": ("GET", f"{url}/runs", None),
        "edit": ("PATCH", url, {"update": prompt("edited")}),
        "delete": ("DELETE", url, None),
        "fork": ("POST", f"{url}/fork", {"to": f"{thread}-copy"}),
        "rewind": ("POST", f"{url}/rewind", {"to": 2}),
        "result": ("GET", f"/runs/{run}", None),
        "cancel": ("POST", f"/runs/{run}/cancel", None),
        "stream": ("GET", f"/runs/{run}/stream", None),
        "start": ("POST", "/graphs/chat/runs", {"thread": thread, "input": {}, "stream": True}),
        **{
            protocol: ("POST", f"/graphs/chat/{protocol}", body(protocol, thread, message))
            for protocol in PROTOCOLS
            for message in [("first", "user", "an edit, which rewinds the thread")]
        },
    }


class Handover:
    """Gives `thread` to bob just before the request's transaction number `before`."""

    def __init__(self, app, thread, before):
        self._graph, self._store = app.runs.graph("chat"), app.runs.store
        self._thread, self._left = thread, before
        self._run = self._store.queue.run
        self.left_for_bob = None
        self.is_due = False

    async def run(self, job):
        if is_in_request.get():
            self._left -= 1
            if self._left == 0:
                self.is_due = True
                is_in_request.set(False)
                await self._hand_over()
        return await self._run(job)

    async def _hand_over(self):
        try:
            await self._store.delete(self._thread)
            self.left_for_bob = await self._graph.invoke(
                prompt(BOBS), thread=self._thread, metadata={"owner": "bob", "graph": "chat"}
            )
        except ThreadConflictError:
            pass  # the request holds the thread, so it cannot change hands now


async def try_every_gap(store, name, monkeypatch):
    contexts = []
    app = create_app({"chat": chat}, store=store, auth=_user, context=contexts.append)
    graph, handovers = app.runs.graph("chat"), 0
    async with calling(app) as client:
        for gap in itertools.count(1):
            thread = f"{name.replace(' ', '-')}-{gap}"
            # A long text, so that the run's stream refers to the thread for its first state.
            start = {"thread": thread, "input": prompt("x" * 9000), "modes": "values"}
            started = await client.post("/graphs/chat/runs", json=start, headers=ADA)
            await app.runs.wait(started.json()["run"])
            method, url, given = requests(thread, started.json()["run"])[name]
            handover = Handover(app, thread, gap)
            with monkeypatch.context() as patch:
                patch.setattr(store.queue, "run", handover.run)
                is_in_request.set(True)
                response = await client.request(method, url, json=given, headers=ADA)
                is_in_request.set(False)
            if not handover.is_due:
                assert response.is_success
                break
            assert BOBS not in response.text
            assert response.status_code in (200, 204, 404, 409)
            if handover.left_for_bob is not None:
                handovers += 1
                now = await graph.get_state(thread)
                assert now.checkpoint_id == handover.left_for_bob.checkpoint_id
                assert now.state == handover.left_for_bob.state
                assert BOBS not in repr((await graph.get_state(f"{thread}-copy")).state)
    assert handovers
    assert all(run.metadata["owner"] == run.user for run in contexts)


async def _user(request):
    return graphs.user_in_header(request)


@pytest.mark.parametrize("name", requests("", ""))
async def test_no_request_reaches_the_next_owner_of_an_id(name, monkeypatch):
    async with open_store(":memory:") as store:
        await try_every_gap(store, name, monkeypatch)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_nor_does_it_on_postgres(postgres_url, monkeypatch, anyio_backend):  # noqa: F811
    async with open_store(postgres_url) as store:
        for name in ("history", "edit", "delete", "fork", "stream"):
            await try_every_gap(store, name, monkeypatch)


async def test_a_fork_is_not_made_in_the_name_of_an_earlier_owner():
    app = create_app({"chat": chat}, store=":memory:", auth=_user)
    async with calling(app) as client:
        graph = app.runs.graph("chat")
        past = await graph.invoke(prompt(BOBS), thread="t", metadata={"owner": "bob"})
        await graph.invoke({}, thread="t", metadata={"owner": "ada"})
        fork = {"at": past.checkpoint_id, "to": "copy"}
        assert (await client.post("/threads/t/fork", json=fork, headers=ADA)).status_code == 404
        assert await app.runs.store.info("copy") is None


async def test_a_fork_does_not_take_the_id_of_a_run_that_has_yet_to_begin():
    accepted, go = anyio.Event(), anyio.Event()

    async def slow_context(_):
        accepted.set()
        await go.wait()

    app = create_app({"chat": chat}, store=":memory:", auth=_user, context=slow_context)
    async with calling(app) as client, anyio.create_task_group() as tasks:
        await app.runs.graph("chat").invoke(prompt("hers"), thread="t", metadata={"owner": "ada"})
        tasks.start_soon(lambda: app.runs.start("chat", prompt(BOBS), thread="his", user="bob"))
        await accepted.wait()
        refusal = await client.post("/threads/t/fork", json={"to": "his"}, headers=ADA)
        go.set()
    assert refusal.status_code == 409
