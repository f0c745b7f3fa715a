"""A wrong request is refused in words that name the fault, and starts nothing."""

import json
import socket

import pytest

from stepstream.server import create_app
from stepstream.server.http import limits
from tests.server import graphs
from tests.server.support import finish, serving

RUNS = "/graphs/echo/runs"


@pytest.fixture(scope="module")
def client():
    with serving(create_app(graphs.ALL, store=":memory:")) as client:
        yield client


def nested(depth):
    return b'{"input": {}, "metadata": {"a": %b}}' % (b"[" * (depth - 2) + b"]" * (depth - 2))


@pytest.mark.parametrize(
    ("body", "status", "named"),
    [
        (b"", 422, "input"),
        (b"{", 400, "JSON"),
        (b'{"input": {"text": NaN}}', 400, "JSON"),
        (b'{"input": {"text": "\xff"}}', 400, "UTF-8"),
        (b'{"input": {"text": "\\ud800"}}', 400, "JSON"),
        (b"[]", 422, "object"),
        (b'{"inptu": {}}', 422, "inptu"),
        (b'{"input": 3}', 422, "input"),
        (b'{"input": {"txet": "a"}}', 422, "Did you mean 'text'"),
        (b'{"input": {"text": 3}}', 422, "text"),
        (b'{"input": {"item": {"name": 3}}}', 422, "item.name"),
        (b'{"input": {"log": "a"}}', 422, "log"),
        (b'{"input": {"total": -1}}', 422, "total"),
        (b'{"input": {}, "resume": {}}', 422, "resume"),
        (b'{"input": {}, "modes": ["valeus"]}', 422, "modes"),
        (b'{"input": {}, "if_busy": "queue"}', 422, "if_busy"),
        (b'{"input": {}, "thread": ""}', 422, "thread"),
        (b'{"input": {}, "metadata": {"graph": "ask"}}', 422, "graph"),
        (b'{"thread": "absent"}', 404, "absent"),
        pytest.param(nested(65), 400, "nested", id="deep"),
        pytest.param(b"[" * 9_000_000, 400, "nested", id="very deep"),
        pytest.param(b"[%b{}]" % (b"{}," * 3_000_000), 413, "1,000,000 objects", id="dense"),
    ],
)
def test_a_wrong_body(client, body, status, named):
    before = client.get("/threads").json()
    response = client.post(RUNS, content=body)
    assert response.status_code == response.json()["status"] == status
    assert named in response.json()["message"]
    assert client.get("/threads").json() == before


def test_only_real_nesting_counts_as_depth(client):
    assert client.post(RUNS, content=nested(64)).status_code == 200
    text = '\\"[{' * 200 + "\\"
    run = finish(client, "echo", input={"text": text, "log": ["[" * 99]}, metadata={"a": [[]] * 99})
    assert run["state"]["text"] == text


def test_only_real_objects_and_arrays_count_towards_their_limit(client, monkeypatch):
    monkeypatch.setattr(limits, "BODY_CONTAINERS", 100)
    for count, status in (96, 200), (97, 413):
        given = {"input": {"text": '"{}[]' * 200}, "metadata": {"a": [{}] * count}}
        assert client.post(RUNS, json=given).status_code == status


@pytest.mark.parametrize(
    ("head", "body"),
    [
        (b"Content-Length: 10000001", b""),
        (b"Transfer-Encoding: chunked", b"f4240\r\n%b\r\n" % (b" " * 1_000_000)),
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_its_end(client, head, body):
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60) as raw:
        raw.sendall(b"POST %b HTTP/1.1\r\nHost: localhost\r\n%b\r\n\r\n" % (RUNS.encode(), head))
        raw.sendall(body * 11)
        assert raw.recv(4096).startswith(b"HTTP/1.1 413")


def test_a_body_at_the_limit_is_taken(client):
    body = json.dumps({"input": {}}).ljust(10_000_000)
    assert client.post(RUNS, content=body).status_code == 200


@pytest.mark.parametrize(
    ("method", "url", "status", "named"),
    [
        ("GET", "/threads?limit=0", 422, "limit"),
        ("GET", "/threads?status=done", 422, "status"),
        ("GET", "/threads?status=null", 422, "status"),
        ("GET", "/threads?limit=1&limit=2", 422, "limit"),
        ("GET", "/threads?after=x", 422, "after"),
        ("GET", "/threads/t?at=99999999999999999999", 422, "at"),
        ("GET", "/runs/r/stream?after=x", 422, "after"),
        ("GET", "/runs/r/stream", 404, "'r'"),
        ("POST", "/graphs/ehco/runs", 404, "Did you mean 'echo'"),
        ("GET", "/nothing", 404, "Not Found"),
        ("GET", "/inspector", 404, "Not Found"),
        ("PUT", "/threads/t", 405, "Not Allowed"),
    ],
)
def test_a_wrong_url(client, method, url, status, named):
    response = client.request(method, url)
    assert response.status_code == status
    assert named in response.json()["message"]


def test_a_wrong_last_event_id(client):
    response = client.get("/runs/r/stream", headers={"last-event-id": "soon"})
    assert response.status_code == 422
    assert "Last-Event-ID" in response.json()["message"]
