"""Who is served: this machine, holders of the token, or each user their own."""

import re

import pytest

from stepstream import GraphError
from stepstream.server import create_app
from tests.server import graphs
from tests.server.support import calling, finish, serving

ADA, BOB = {"x-user": "ada"}, {"x-user": "bob"}


def every_route(app):
    for route in app.routes:  # but for LangGraph's, which have a test of their own
        for method in getattr(route, "methods", set()) - {"HEAD"}:
            yield method, re.sub(r"{.*?}", "echo", route.path)


@pytest.mark.parametrize("peer", ["192.0.2.7", "::ffff:192.0.2.7", "2001:db8::1", None])
async def test_without_credentials_no_route_serves_another_machine(peer):
    app = create_app(graphs.ALL, store=":memory:", inspect=True)
    async with calling(app, peer) as client:
        assert {(await client.request(*route)).status_code for route in every_route(app)} == {403}


async def test_without_credentials_a_foreign_page_or_a_proxy_is_refused():
    refused = [
        ("host", "evil.example"),
        ("host", "localhost.evil.example"),
        ("host", "127.0.0.1.evil.example:8000"),
        ("host", "evil.example@localhost"),
        ("host", "[::1"),
        ("origin", "https://evil.example"),
        ("origin", "http://localhost.evil.example"),
        ("origin", "null"),
        ("x-forwarded-for", "127.0.0.1"),
        ("forwarded", "for=192.0.2.7"),
        ("x-real-ip", "192.0.2.7"),
    ]
    allowed = [
        ("host", "127.0.0.1:8000"),
        ("host", "[::1]:8000"),
        ("host", "LOCALHOST"),
        ("origin", "http://localhost:3000"),
    ]
    async with calling(create_app(graphs.ALL, store=":memory:"), "::ffff:127.0.0.1") as client:
        statuses = {
            h: (await client.get("/graphs", headers=[h])).status_code for h in refused + allowed
        }
    assert statuses == dict.fromkeys(refused, 403) | dict.fromkeys(allowed, 200)


async def test_a_token_is_needed_on_every_route_that_has_data():
    app = create_app(graphs.ALL, store=":memory:", token="sésame", inspect=True)
    async with calling(app, "192.0.2.7") as client:
        unasked = [r for r in every_route(app) if (await client.request(*r)).status_code != 401]
        assert {path.split("/")[1] for _, path in unasked} == {"health", "inspector"}
        for given, status in [
            ("Bearer sésame", 200),
            ("bearer sésame", 200),
            ("Bearer sésam", 401),
            ("Bearer ", 401),
            ("Basic sésame", 401),
        ]:
            headers = {"authorization": given.encode(), "host": "api.example"}
            assert (await client.get("/threads", headers=headers)).status_code == status


async def async_user(request):
    return graphs.user_in_header(request)


@pytest.mark.parametrize("auth", [graphs.user_in_header, async_user, lambda r: async_user(r)])
async def test_auth_must_name_a_user(auth):
    async with calling(create_app(graphs.ALL, store=":memory:", auth=auth), "192.0.2.7") as client:
        for headers, status in (ADA, 200), ({}, 401), ({"x-user": ""}, 401):
            assert (await client.get("/threads", headers=headers)).status_code == status


@pytest.mark.parametrize("auth", [lambda _: False, lambda _: 7, lambda _: {}[graphs.SECRET]])
async def test_an_auth_that_goes_wrong_lets_nobody_in(auth):
    async with calling(create_app(graphs.ALL, store=":memory:", auth=auth)) as client:
        response = await client.get("/threads")
    assert response.status_code == 500
    assert graphs.SECRET not in response.text


def test_a_blank_token_is_a_mistake():
    with pytest.raises(GraphError, match="blank"):
        create_app(graphs.ALL, store=":memory:", token="")


@pytest.fixture(scope="module")
def ada():
    options = {"auth": graphs.user_in_header, "context": graphs.greeting}
    with serving(create_app(graphs.ALL, store=":memory:", **options), headers=ADA) as client:
        yield client


def test_context_is_made_from_the_stored_user_thread_and_metadata(ada):
    run = finish(ada, "ask", input={}, thread="desk", metadata={"team": "red"})
    run = finish(ada, "ask", thread="desk", resume={run["interrupts"][0]["id"]: True})
    assert run["state"]["log"][-1] == "signed ada on desk for red"


def test_another_users_thread_and_run_are_missing_on_every_route(ada):
    run = finish(ada, "ask", input={}, thread="hers")
    bobs = ada.post("/graphs/ask/runs", json={"input": {}}, headers=BOB).json()
    ada.get(f"/runs/{bobs['run']}/stream", headers=BOB)
    before = ada.get("/threads/hers").json()
    answer = {run["interrupts"][0]["id"]: True}
    for method, url, body in [
        ("GET", f"/runs/{run['run']}", None),
        ("GET", f"/runs/{run['run']}/stream", None),
        ("POST", f"/runs/{run['run']}/cancel", None),
        ("GET", "/threads/hers", None),
        ("GET", "/threads/hers?at=999", None),
        ("GET", "/threads/hers/history", None),
        ("GET", "/threads/hers/runs", None),
        ("PATCH", "/threads/hers", {"update": {"text": "x"}}),
        ("DELETE", "/threads/hers", None),
        ("POST", "/threads/hers/fork", {}),
        ("POST", f"/threads/{bobs['thread']}/fork", {"to": "hers"}),
        ("POST", "/graphs/ask/runs", {"thread": "hers", "resume": answer}),
        ("POST", "/graphs/ask/runs", {"thread": "hers", "input": {}, "if_busy": "replace"}),
        ("POST", "/graphs/echo/runs", {"thread": "hers", "input": {}}),
    ]:
        refusal = ada.request(method, url, json=body, headers=BOB).json()
        assert refusal["status"] == 404, url
        assert refusal["message"] in (
            "There is no thread 'hers'.",
            f"There is no run '{run['run']}'.",
        )
    assert ada.get("/threads/hers").json() == before
    listed = ada.get("/threads", params={"owner": "ada"}, headers=BOB).json()["threads"]
    assert {thread["metadata"]["owner"] for thread in listed} == {"bob"}


def test_another_user_cannot_follow_or_stop_a_live_run(ada, tmp_path):
    run = ada.post("/graphs/echo/runs", json={"input": {"gate": str(tmp_path / "shut")}}).json()
    assert ada.get(f"/runs/{run['run']}/stream", headers=BOB).status_code == 404
    assert ada.post(f"/runs/{run['run']}/cancel", headers=BOB).status_code == 404
    assert ada.get(f"/runs/{run['run']}").json()["status"] == "running"
    ada.post(f"/runs/{run['run']}/cancel")


def test_an_owner_cannot_be_forged_and_stays_with_a_fork(ada):
    forged = {"input": {}, "metadata": {"owner": "bob"}}
    assert ada.post("/graphs/echo/runs", json=forged).status_code == 422
    thread = finish(ada, "echo", input={}, metadata={"inner": {"owner": "bob"}})["thread"]
    assert thread not in ada.get("/threads", headers=BOB).text
    assert ada.post(f"/threads/{thread}/fork", json={"at": 1}).json()["metadata"]["owner"] == "ada"


def test_users_do_not_share_idempotency_keys(ada):
    runs = {
        ada.post(
            "/graphs/echo/runs", json={"input": {}}, headers=user | {"idempotency-key": "k"}
        ).json()["run"]
        for user in (ADA, BOB)
    }
    assert len(runs) == 2


def test_a_form_on_another_site_cannot_ride_on_a_users_cookies(ada):
    def status(origin, kind):
        headers = {"origin": origin, "content-type": kind}
        return ada.post("/graphs/echo/runs", content='{"input": {}}', headers=headers).status_code

    assert status("https://other.example", "text/plain") == 403
    assert status("https://other.example", "application/json") == 200  # only after a preflight
    assert status(ada.url, "text/plain") == 200
