"""The routes of threads."""

from contextvars import ContextVar
from urllib.parse import quote

import pytest

from stepstream import START, StateGraph
from stepstream.server import create_app
from tests.server import graphs
from tests.server.support import calling, finish, serving


@pytest.fixture(scope="module")
def client():
    with serving(create_app(graphs.ALL, store=":memory:")) as client:
        yield client


@pytest.mark.parametrize(
    "thread",
    ["a/b", "a/history", "/", "50%2F", "é ☃?x=1#y", "two\nlines\n", "nul\0", "𝄞" * 1000],
    ids=range(8),
)
def test_a_thread_id_is_any_text(client, thread):
    url = f"/threads/{quote(thread, safe='')}"
    run = finish(client, "echo", input={"text": "hi"}, thread=thread)
    assert client.get(url).json()["thread"] == thread
    assert len(client.get(f"{url}/history").json()["checkpoints"]) == 3
    assert [each["run"] for each in client.get(f"{url}/runs").json()["runs"]] == [run["run"]]
    assert client.delete(url).status_code == 204
    assert client.get(url).status_code == client.get(f"/runs/{run['run']}").status_code == 404


def test_threads_are_listed_by_graph_and_status_a_page_at_a_time(client):
    made = [finish(client, "ask", input={})["thread"] for _ in range(3)]
    finish(client, "echo", input={})

    def listed(**query):
        return client.get("/threads", params=query).json()["threads"]

    first = listed(graph="ask", limit=2)
    rest = listed(graph="ask", after=first[-1]["cursor"])
    assert [each["thread"] for each in first + rest] == made[::-1]
    assert listed(status="waiting") == first + rest


def test_a_fork_from_the_past_is_edited_and_continued_apart_from_its_source(client):
    url = f"/threads/{finish(client, 'echo', input={'text': 'old'})['thread']}"
    [latest] = client.get(f"{url}/history", params={"limit": 1}).json()["checkpoints"]
    earlier = client.get(f"{url}/history", params={"before": latest["checkpoint_id"]}).json()
    assert [past["next"] for past in earlier["checkpoints"]] == [["sign"], ["say"]]
    at = earlier["checkpoints"][-1]["checkpoint_id"]
    assert client.get(url, params={"at": at}).json()["state"]["log"] == []

    assert client.post(f"{url}/fork", json={"at": at, "to": "copy"}).json()["next"] == ["say"]
    edit = {"update": {"text": "new", "item": {"name": "pen"}}}
    edited = client.patch("/threads/copy", json=edit).json()
    assert edited["state"]["item"] == {"name": "pen", "price": 0.0}
    assert finish(client, "echo", thread="copy")["state"]["log"][0] == "said new"
    assert client.get(url).json()["state"]["log"][0] == "said old"
    assert client.post(f"{url}/fork", json={"to": "copy"}).status_code == 409
    assert client.post(f"{url}/fork", json={"at": 99}).status_code == 404


def test_a_thread_is_rewound_and_keeps_its_old_branch(client):
    thread = finish(client, "echo", input={"text": "old"})["thread"]
    url = f"/threads/{thread}"
    old, _, first = client.get(f"{url}/history").json()["checkpoints"]

    rewound = client.post(f"{url}/rewind", json={"to": first["checkpoint_id"]}).json()
    assert (rewound["next"], rewound["reason"]) == (["say"], "rewound")
    assert rewound["parent_id"] == first["checkpoint_id"]
    client.patch(url, json={"update": {"text": "new"}})
    assert finish(client, "echo", thread=thread)["state"]["log"][0] == "said new"
    assert old in client.get(f"{url}/history").json()["checkpoints"]
    assert client.post(f"{url}/rewind", json={"to": 99}).status_code == 404
    assert client.post(f"{url}/rewind", json={}).status_code == 422


def around(node, **options):
    return StateGraph(graphs.Note, **options).add_node("in", node).add_edge(START, "in").compile()


def nested_graphs():
    inner = graphs.chain(graphs.say, graphs.confirm, graphs.sign)

    async def call(state):
        await inner.invoke({})

    return {"nested": around(around(inner), input=graphs.Question), "calling": around(call)}


@pytest.mark.parametrize("inspect", [False, True])
def test_a_subgraph_is_read_and_corrected_within_what_a_client_may(inspect):
    with serving(create_app(nested_graphs(), store=":memory:", inspect=inspect)) as client:
        run = finish(client, "nested", input={"text": "old"})
        url, inside = f"/threads/{run['thread']}", {"namespace": ["in", "in"]}

        edited = client.patch(url, json={"update": {"text": "new"}, **inside})
        assert (edited.json()["state"]["text"], edited.json()["next"]) == ("new", ["confirm"])
        read, history = client.get(url, params=inside), client.get(f"{url}/history", params=inside)
        assert read.json() == edited.json()
        texts = [past["state"]["text"] for past in history.json()["checkpoints"]]
        assert texts == ["new", "old", "old"]
        assert [graphs.SECRET in each.text for each in (edited, read, history)] == [inspect] * 3

        def status(**update):
            return client.patch(url, json={"update": update, **inside}).status_code

        assert status(total=1) == (200 if inspect else 422)  # the root's `input=` leaves it out
        assert status(api_key="mine") == 422
        assert client.get(url, params={"namespace": "typo"}).status_code == 409
        assert client.get(f"{url}/history", params={"namespace": "typo"}).status_code == 422

        url, inside = (
            f"/threads/{finish(client, 'calling', input={})['thread']}",
            {"namespace": ["in"]},
        )
        reads = [client.get(path, params=inside).status_code for path in (url, f"{url}/history")]
        assert [*reads, status(text="new")] == [200 if inspect else 422] * 3


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_reading_a_thread_takes_one_transaction(anyio_backend, monkeypatch):
    app = create_app(graphs.ALL, store=":memory:")
    await app.runs.graph("echo").invoke({}, thread="t", metadata={"graph": "echo"})
    jobs, queue = [], app.runs.store.queue
    run = queue.run

    def counted(job):
        if is_reading.get():
            jobs.append(job)
        return run(job)

    is_reading = ContextVar("is_reading", default=False)
    async with calling(app) as client:
        monkeypatch.setattr(queue, "run", counted)
        is_reading.set(True)
        assert (await client.get("/threads/t")).json()["status"] == "completed"
        assert len(jobs) == 1


def test_patch_makes_no_thread_and_skips_no_node(client):
    assert client.patch("/threads/absent", json={"update": {"text": "x"}}).status_code == 404
    url = f"/threads/{finish(client, 'failing', input={})['thread']}"
    assert client.patch(url, json={"goto": ["__end__"]}).status_code == 422
    assert client.get(url).json()["next"] == ["explode"]


def test_a_thread_stays_with_its_graph(client):
    body = {"input": {}, "thread": finish(client, "echo", input={})["thread"]}
    refused = client.post("/graphs/narrow/runs", json=body)
    assert refused.status_code == 409
    assert "another graph" in refused.json()["message"]


@pytest.mark.parametrize(("served", "status"), [({"echo": graphs.echo}, 200), (graphs.ALL, 409)])
def test_a_thread_made_in_python_belongs_to_the_only_graph(served, status):
    app = create_app(served, store=":memory:")
    app.runs.graph("echo").sync.invoke({}, thread="mine")
    with serving(app) as client:
        assert client.get("/threads/mine").status_code == status


@pytest.mark.parametrize("inspect", [False, True])
def test_a_thread_reads_the_same_from_the_cache_as_from_its_log(tmp_path, inspect):
    def read(client, query=""):
        return client.get(f"/threads/t{query}").json()

    here, there = (create_app(graphs.ALL, store=tmp_path / "db", inspect=inspect) for _ in "12")
    with serving(here) as client, serving(there) as other:
        for runner in client, client, other:  # the last makes the first one's cache out of date
            finish(runner, "echo", input={"item": {"name": "pen"}, "total": 2}, thread="t")
            assert read(client) == read(other)
            assert read(client, "?namespace=say") == read(other, "?namespace=say")
        assert read(client)["state"]["total"] == 6
        assert (graphs.SECRET in str(read(other))) is inspect
