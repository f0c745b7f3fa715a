"""The routes of threads."""

from urllib.parse import quote

import pytest

from stepstream.server import create_app
from tests.server import graphs
from tests.server.support import finish, serving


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
