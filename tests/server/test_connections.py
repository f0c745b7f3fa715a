"""The limits that `stepstream serve` puts on a connection before the app hears of a request."""

import json
import select
import time
from contextlib import suppress

import pytest

from stepstream.server import create_app
from stepstream.server.http import limits
from stepstream.server.http.connections import LimitedProtocol
from tests.server import heavy
from tests.server.heavy import connect, head
from tests.server.support import parts, serving, start

HEALTH = head("GET", "/health")
POST = head("POST", "/graphs/data/runs", "Content-Length: 100000")


@pytest.fixture(scope="module")
def client():
    with serving(create_app(heavy.ALL, store=":memory:"), http=LimitedProtocol) as client:
        yield client


def statuses(raw):
    """Those of all the responses, once the server has closed the connection."""
    received = b""
    with raw, suppress(ConnectionResetError):
        while more := raw.recv(65536):
            received += more
    return statuses_in(received)


def statuses_in(received):
    return [int(rest[:3]) for rest in received.split(b"HTTP/1.1 ")[1:]]


@pytest.mark.parametrize(
    ("sent", "trickle", "expected"),
    [
        (b"", b"", []),
        (b"", b"\r\n", []),
        (b"GET /hea", b"l", [408]),
        (HEALTH[:-2], b"a: b\r\n", [408]),
        (POST, b" ", [408]),
        (HEALTH, b"\r\n", [200]),
        (HEALTH + b"GET /hea", b"l", [200, 408]),
        (head("POST", "/nothing", "Content-Length: 100000"), b" ", [404]),
    ],
    ids=["silence", "blank", "url", "headers", "body", "idle", "pipelined", "after a refusal"],
)
def test_a_request_that_never_ends_is_closed(client, monkeypatch, sent, trickle, expected):
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.3)
    raw = connect(client.base_url.port, sent)
    deadline, received = time.monotonic() + 60, b""
    with raw, suppress(ConnectionError):
        while time.monotonic() < deadline:
            if not select.select([raw], [], [], 0.07)[0]:
                raw.sendall(trickle)
            elif more := raw.recv(65536):
                received += more
            else:
                break
    assert time.monotonic() < deadline
    assert statuses_in(received) == expected


def test_the_limit_is_on_the_request_and_not_on_its_reply(client, monkeypatch, tmp_path):
    run = start(client, "data", input={"gate": str(tmp_path / "gate")})["run"]
    monkeypatch.setattr(limits, "REQUEST_SECONDS", 0.3)
    with client.stream("GET", f"/runs/{run}/stream") as response:
        time.sleep(0.6)
        (tmp_path / "gate").touch()
        assert [part["type"] for part in parts(response)] == ["updates"]


@pytest.mark.parametrize(
    "sent",
    [
        b"GET /" + b"a" * 100_000,
        HEALTH[:-2] + b"a: b\r\n" * 20_000,
        head("POST", "/graphs/data/runs", "Transfer-Encoding: chunked")
        + b"0\r\na: "
        + b"b" * 10**5,
    ],
    ids=["url", "headers", "trailers"],
)
def test_endless_headers_are_refused(client, sent):
    assert statuses(connect(client.base_url.port, sent)) == [431]


def test_headers_just_below_the_limit_are_taken_time_after_time(client):
    for _ in range(3):
        large = {"cookie": "x" * (limits.HEAD_BYTES - 1000)}
        body = json.dumps({"input": {}}).ljust(200_000)
        assert client.post("/graphs/data/runs", content=body, headers=large).status_code == 200


def test_a_few_requests_can_be_pipelined_but_not_thousands(client):
    last = head("GET", "/health", "Connection: close")
    assert statuses(connect(client.base_url.port, HEALTH * 20 + last)) == [200] * 21
    assert len(statuses(connect(client.base_url.port, HEALTH * 1000 + last))) < 1000
