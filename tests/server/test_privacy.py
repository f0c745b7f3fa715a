"""What only --inspect shows, and what no client may write."""

import json

import pytest

from stepstream import open_store
from stepstream.server import create_app
from tests.server import graphs
from tests.server.graphs import SECRET
from tests.server.support import finish, parts, serving

MODES = ["values", "updates", "custom", "messages", "tasks"]


@pytest.fixture(scope="module")
def shared_store():
    return open_store(":memory:")


@pytest.fixture(scope="module")
def plain(shared_store):
    with serving(create_app(graphs.ALL, store=shared_store)) as client:
        yield client


@pytest.fixture(scope="module")
def inspected(shared_store):
    with serving(create_app(graphs.ALL, store=shared_store, inspect=True)) as client:
        yield client


@pytest.fixture(params=["plain", "inspected"])
def client(request):
    return request.getfixturevalue(request.param)


def test_a_private_value_is_shown_only_under_inspect(client, inspected):
    run = finish(client, "echo", input={}, modes=MODES)
    thread = f"/threads/{run['thread']}"
    responses = [
        client.get(f"/runs/{run['run']}"),
        client.post(f"/runs/{run['run']}/cancel"),
        client.get(thread),
        client.get(thread, params={"at": run["checkpoint_id"]}),
        client.get(f"{thread}/history"),
        client.post(f"{thread}/fork"),
        client.patch(thread, json={"update": {"text": "x"}}),
    ]
    seen = {(response.status_code, SECRET in response.text) for response in responses}
    assert seen == {(200, client is inspected)}
    assert SECRET not in json.dumps(run["parts"])


def test_an_exceptions_text_is_shown_only_under_inspect(client, inspected, caplog):
    run = finish(client, "failing", input={}, modes=MODES)
    told = [part for part in run.pop("parts") if "ConnectionError" in json.dumps(part)]
    assert [part["type"] for part in told] == ["tasks", "tasks", "error"]
    assert (run["status"], run["error"]["node"]) == ("failed", "explode")
    routed = client.post("/graphs/lost/runs", json={"input": {}})
    url = f"/threads/{run['thread']}"
    texts = [
        *map(json.dumps, [run, *told]),
        client.get(f"{url}/runs").text,
        client.post(f"/runs/{run['run']}/cancel").text,
        client.post("/graphs/echo/runs", json={"input": {"total": -1}}).text,
        client.patch(url, json={"update": {"total": -1}}).text,
        routed.text,
    ]
    assert [SECRET in text for text in texts] == [client is inspected] * len(texts)
    assert routed.status_code == 500
    assert f"password={SECRET}" in caplog.text


@pytest.mark.parametrize("mode", ["checkpoints", "debug"])
def test_the_inner_modes_need_inspect_even_to_read_another_servers_run(plain, inspected, mode):
    body = {"input": {}, "modes": ["updates", mode]}
    assert plain.post("/graphs/echo/runs", json=body).status_code == 422
    run = finish(inspected, "echo", **body)
    assert {part["type"] for part in run["parts"]} == {"updates", mode}
    assert {part["type"] for part in parts(plain.get(f"/runs/{run['run']}/stream"))} == {"updates"}


@pytest.mark.parametrize(("graph", "field"), [("echo", "api_key"), ("narrow", "gate")])
def test_no_client_writes_a_private_field_or_one_outside_the_input(client, graph, field):
    thread = finish(client, graph, input={"text": "a"})["thread"]
    for response in (
        client.post(f"/graphs/{graph}/runs", json={"input": {field: "x"}}),
        client.patch(f"/threads/{thread}", json={"update": {field: "x"}}),
    ):
        assert response.status_code == 422
        assert repr(field) in response.json()["message"]


def test_schemas_and_hints_do_not_name_a_private_field(plain, inspected):
    near_miss = plain.post("/graphs/echo/runs", json={"input": {"api_kez": "x"}})
    for response in near_miss, plain.get("/graphs"), plain.get("/openapi.json"):
        assert "'text'" in response.text or '"text"' in response.text
        assert "api_key" not in response.text
    served = {graph["name"]: graph for graph in inspected.get("/graphs").json()["graphs"]}
    assert "api_key" in served["echo"]["state"]["properties"]
    assert "api_key" not in served["echo"]["input"]["properties"]
    assert list(served["narrow"]["input"]["properties"]) == ["text"]


def test_inspect_lets_a_client_choose_what_runs_next(inspected):
    url = f"/threads/{finish(inspected, 'echo', input={})['thread']}"
    assert inspected.patch(url, json={"goto": ["sign"]}).json()["next"] == ["sign"]
    assert inspected.patch(url, json={"goto": ["sing"]}).status_code == 422
