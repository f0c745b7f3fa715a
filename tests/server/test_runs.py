"""Starting, streaming, rejoining and cancelling runs."""

import pytest

from stepstream.server import create_app
from tests.server import graphs
from tests.server.support import finish, frames, parts, serving, start


@pytest.fixture(scope="module")
def client():
    with serving(create_app(graphs.ALL, store=":memory:", keep_alive=0.02)) as client:
        yield client


@pytest.fixture
def gate(tmp_path):
    yield (gate := tmp_path / "gate")
    gate.touch()


def test_a_run_streams_its_parts_and_then_has_a_result(client):
    run = finish(client, "echo", input={"text": "hi"}, modes=["messages", "updates"])
    assert [(part["seq"], part["type"], part["node"]) for part in run["parts"]] == [
        (0, "messages", "say"),
        (1, "updates", "say"),
        (2, "updates", "sign"),
    ]
    assert (run["status"], run["graph"]) == ("completed", "echo")
    assert run["state"]["log"] == ["said hi", "signed None"]


def test_the_request_that_starts_a_run_can_stream_it(client):
    body = {"input": {"text": "hi"}, "thread": "é/\r\nx: y", "stream": True}
    response = client.post("/graphs/echo/runs", json=body)
    assert response.headers["content-type"].startswith("text/event-stream")
    assert response.text.count("data: ") == 2
    rejoined = client.get(f"/runs/{response.headers['stepstream-run']}/stream")
    assert rejoined.text.replace(": keep-alive\n\n", "") == response.text.replace(
        ": keep-alive\n\n", ""
    )
    thread = client.get(f"/threads/{response.headers['stepstream-thread']}").json()
    assert (thread["thread"], thread["status"]) == (body["thread"], "completed")


def test_a_run_that_streams_from_its_start_outlives_its_request(client, gate):
    body = {"input": {"gate": str(gate)}, "modes": "messages", "stream": True}
    with client.stream("POST", "/graphs/echo/runs", json=body) as response:
        run = response.headers["stepstream-run"]
    gate.touch()
    assert client.get(f"/runs/{run}/stream").text.endswith(": end\n\n")
    assert client.get(f"/runs/{run}").json()["status"] == "completed"


def test_a_result_stays_that_of_its_own_run(client):
    first = finish(client, "echo", input={"text": "one"})
    finish(client, "echo", input={"text": "two"}, thread=first["thread"])
    assert client.get(f"/runs/{first['run']}").json()["state"] == first["state"]


def test_markup_and_blank_lines_in_a_token_stay_text(client):
    text = "<b>\n\ndata: {}\r\n\r\nid: 99\n\n: end\n\n\u2028\x00"
    run = finish(client, "echo", input={"text": text}, modes="messages")
    assert [part["data"]["text"] for part in run["parts"]] == [text]


def test_a_live_stream_has_keep_alives_and_says_when_the_run_has_ended(client, gate):
    run = start(client, "echo", input={"gate": str(gate)}, modes="messages")["run"]
    with client.stream("GET", f"/runs/{run}/stream") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        stream = frames(response)
        assert next(frame for frame in stream if not frame.startswith(":")).startswith("id: 0\n")
        assert next(stream) == ": keep-alive"
        live = client.get(f"/runs/{run}").json()
        assert (live["status"], live["state"]) == ("running", None)
        gate.touch()
        assert [frame for frame in stream if frame != ": keep-alive"] == [": end"]


def test_a_reader_rejoins_after_its_last_event_until_a_204_stops_it(client):
    url = f"/runs/{finish(client, 'echo', input={}, modes=['messages', 'updates'])['run']}/stream"

    def seqs(response):
        return [part["seq"] for part in parts(response)]

    assert seqs(client.get(url, headers={"last-event-id": "0"})) == [1, 2]
    assert seqs(client.get(url, params={"after": 1})) == [2]
    assert seqs(client.get(url, params={"after": 0}, headers={"last-event-id": "1"})) == [2]
    assert client.get(url, headers={"last-event-id": "2"}).status_code == 204


def test_a_run_outlives_its_reader(client, gate):
    run = start(client, "echo", input={"gate": str(gate)}, modes=["messages", "updates"])["run"]
    with client.stream("GET", f"/runs/{run}/stream") as response:
        next(parts(response))
    assert client.head(f"/runs/{run}/stream").status_code == 200
    gate.touch()
    assert len(list(parts(client.get(f"/runs/{run}/stream")))) == 3


def test_cancel_ends_the_stream_and_the_thread_can_go_on(client, gate):
    started = start(client, "echo", input={"text": "a", "gate": str(gate)}, modes="messages")
    with client.stream("GET", f"/runs/{started['run']}/stream") as response:
        stream = parts(response)
        next(stream)
        assert client.post(f"/runs/{started['run']}/cancel").json()["status"] == "cancelled"
        assert list(stream)[-1]["reason"] == "cancelled"
    gate.touch()
    run = finish(client, "echo", thread=started["thread"])
    assert run["state"]["log"] == ["said a", "signed None"]


def test_a_busy_thread_refuses_or_queues(client, gate):
    thread = start(client, "echo", input={"text": "a", "gate": str(gate)})["thread"]
    assert client.post("/graphs/echo/runs", json={"input": {}, "thread": thread}).status_code == 409
    assert client.patch(f"/threads/{thread}", json={"update": {"text": "x"}}).status_code == 409
    assert client.delete(f"/threads/{thread}").status_code == 409
    run = start(client, "echo", input={"text": "b"}, thread=thread, if_busy="wait")["run"]
    assert client.get(f"/runs/{run}").json()["status"] == "queued"
    gate.touch()
    client.get(f"/runs/{run}/stream")
    assert client.get(f"/runs/{run}").json()["state"]["log"][::2] == ["said a", "said b"]


def test_replace_cancels_the_run_before(client, gate):
    old = start(client, "echo", input={"text": "a", "gate": str(gate)})
    body = {"input": {"text": "b", "gate": ""}, "thread": old["thread"], "if_busy": "replace"}
    assert finish(client, "echo", **body)["state"]["log"] == ["said b", "signed None"]
    assert client.get(f"/runs/{old['run']}").json()["status"] == "cancelled"


def test_an_idempotency_key_starts_one_run(client):
    def post(text):
        body, headers = {"input": {"text": text}}, {"idempotency-key": "order-7"}
        return client.post("/graphs/echo/runs", json=body, headers=headers)

    assert post("a").json() == post("a").json()
    assert post("b").status_code == 422


def test_an_interrupt_takes_one_answer_that_fits(client):
    run = finish(client, "ask", input={"text": "Go?"})
    [question] = run["interrupts"]
    assert (run["status"], question["value"]) == ("waiting", "Go?")

    def refusal(**body):
        return client.post("/graphs/ask/runs", json={"thread": run["thread"], **body}).json()

    wrong, fresh = refusal(resume={question["id"]: "yes"}), refusal(input={})
    assert (wrong["status"], fresh["status"]) == (422, 409)
    assert "`resume`" in wrong["message"]
    assert "`abandon: true`" in fresh["message"]
    answered = finish(client, "ask", thread=run["thread"], resume={question["id"]: True})
    assert answered["state"]["log"][0] == "answer True"
    assert refusal(resume={question["id"]: False})["status"] == 409


def test_runs_past_the_limit_are_refused_until_one_ends(gate):
    with serving(create_app(graphs.ALL, store=":memory:", max_runs=1)) as client:
        run = start(client, "echo", input={"gate": str(gate)})["run"]
        refused = client.post("/graphs/echo/runs", json={"input": {}})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
        client.post(f"/runs/{run}/cancel")
        assert finish(client, "echo", input={})["status"] == "completed"
