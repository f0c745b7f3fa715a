"""Schedules over HTTP, and among real servers."""

import signal
import time
from itertools import pairwise

import pytest

from stepstream import open_store
from stepstream.server import create_app
from tests.runs.schedules.kit import clock as clock
from tests.server import graphs
from tests.server.support import Process, finish, serving, until
from tests.servers import postgres_url as postgres_url

ADA, BOB = {"x-user": "ada"}, {"x-user": "bob"}
HOURLY = {"graph": "echo", "input": {"text": "hi"}, "every": "1h"}


@pytest.fixture
def client(clock):
    served = {"echo": graphs.echo, "narrow": graphs.narrow, "failing": graphs.failing}
    app = create_app(served, store=":memory:", auth=graphs.user_in_header)
    with serving(app, headers=ADA) as client:
        yield client


def last_ended(client, name):
    def look():
        last = client.get(f"/schedules/{name}").json()["last_run"]
        return last and last["ended"] and last

    return until(look)


def test_a_users_schedule_and_its_runs_are_theirs_alone(client, clock):
    made = client.put("/schedules/a%2Fb", json=HOURLY).json()
    assert (made["name"], made["user"], made["next_run"]) == ("a/b", "ada", clock.now + 3600)
    for method in ("GET", "DELETE"):
        assert client.request(method, "/schedules/a%2Fb", headers=BOB).status_code == 404
    assert client.get("/schedules", headers=BOB).json()["schedules"] == []
    client.put("/schedules/a%2Fb", json=HOURLY | {"every": 7200}, headers=BOB).raise_for_status()
    assert client.get("/schedules").json()["schedules"] == [made]
    clock.advance(hours=1)
    last = last_ended(client, "a%2Fb")
    for path in (f"/runs/{last['run']}", f"/threads/{last['thread']}"):
        assert client.get(path).json()["state"]["log"][0] == "said hi"
        assert client.get(path, headers=BOB).status_code == 404
    assert client.delete("/schedules/a%2Fb").status_code == 204
    assert client.get("/schedules/a%2Fb").status_code == 404
    assert client.get("/schedules/a%2Fb", headers=BOB).json()["every"] == 7200


def test_it_is_refused_what_a_run_would_be(client):
    mine = finish(client, "narrow", input={})["thread"]
    wrong = [
        ({"input": {"api_key": "x"}}, 422, "api_key"),
        ({"graph": "narrow", "input": {"total": 1}}, 422, "total"),
        ({"modes": ["debug"]}, 422, "--inspect"),
        ({"metadata": {"graph": "x"}}, 422, "only the server sets"),
        ({"every": "soon"}, 422, "such as 30d"),
        ({"every": 59}, 422, "from 60 s"),
        ({"every": None, "cron": "daily"}, 422, "MON-FRI"),
        ({"user": "bob"}, 422, "unknown field"),
        ({"graph": "missing"}, 404, "no graph"),
        ({"thread": mine}, 409, "another graph"),
    ]
    for change, status, words in wrong:
        reply = client.put("/schedules/job", json=HOURLY | change).json()
        assert (reply["status"], words in reply["message"]) == (status, True), reply
    stolen = client.put("/schedules/job", json=HOURLY | {"thread": mine}, headers=BOB)
    assert stolen.status_code == 404
    assert client.get("/schedules").json()["schedules"] == []


def test_the_text_of_a_runs_error_is_hidden(client, clock):
    client.put("/schedules/job", json=HOURLY | {"graph": "failing"})
    clock.advance(hours=1)
    assert last_ended(client, "job")["error"]["kind"] == "ConnectionError"
    again = client.put("/schedules/job", json=HOURLY | {"graph": "failing"})
    for reply in (again, client.get("/schedules"), client.get("/schedules/job")):
        assert (graphs.SECRET in reply.text, "ConnectionError" in reply.text) == (False, True)


def test_a_user_has_a_hundred_which_are_listed_in_pages(client):
    names = [f"{number:03}" for number in range(101)]
    statuses = [client.put(f"/schedules/{name}", json=HOURLY).status_code for name in names]
    assert statuses == [200] * 100 + [429]
    first = client.get("/schedules?limit=60").json()
    second = client.get("/schedules", params={"after": first["cursor"]}).json()
    assert (first["more"], second["more"]) == (True, False)
    assert [each["name"] for each in first["schedules"] + second["schedules"]] == names[:100]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_real_servers_start_one_run_for_each_due_time_as_they_are_killed(tmp_path, request, kind):
    where = tmp_path / "runs.db" if kind == "sqlite" else request.getfixturevalue("postgres_url")
    arguments = ("tests.server.graphs:echo", "--store", where)
    store = open_store(where)

    def runs():
        statement = "SELECT created, status, thread FROM stepstream_runs ORDER BY created"
        return store.sync.read(lambda sql: sql.run(statement))

    with store.sync, Process(*arguments, "--workers", 2) as pair, Process(*arguments) as lone:
        first = pair.client.put("/schedules/job", json=HOURLY | {"every": 1}).json()["next_run"]
        until(lambda: len(runs()) >= 3)
        pair.stop()
        for delay in (0.003, 0.01):  # just after a due time, when a run is on its way
            time.sleep(1 - (time.time() - first) % 1 + delay)
            lone.stop(signal.SIGKILL)
            before = len(runs())
            time.sleep(2)
            lone.start()
            until(lambda before=before: len(runs()) > before)
        assert lone.client.delete("/schedules/job").status_code == 204
        until(lambda: all(status == "completed" for _, status, _ in runs()))
        seconds = [int(created - first) for created, _, _ in runs()]
        assert all(earlier < later for earlier, later in pairwise(seconds)), seconds
        app = graphs.echo.with_store(store)
        for _, _, thread in runs():
            assert app.sync.get_state(thread).state.log == ["said hi", "signed None"]
