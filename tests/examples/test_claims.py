"""The claims service through its routes, on SQLite, with a scripted model."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import pytest
from fastapi.testclient import TestClient

from examples.claims.graph import graph
from examples.claims.service import app
from stepstream import open_store
from tests.examples.claims import REVIEWER, TOKEN, large_claim, model_reads, review, say, state_of
from tests.llm.provider import Stall, Status


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("claims")


@pytest.fixture(scope="module")
def http(shared_provider, folder):
    with pytest.MonkeyPatch.context() as patch, chdir(folder):
        patch.delenv("DATABASE_URL", raising=False)
        patch.setenv("REVIEWER_TOKEN", TOKEN)
        with TestClient(app) as client:
            yield client


def test_it_asks_until_it_has_everything_then_approves_a_small_claim(http, provider):
    hello = say(http, "")
    session = hello["session_id"]
    assert hello == {
        "session_id": session,
        "response": "Hello! I can file your claim.\nIs your claim about a car or an apartment?",
        "status": "collecting",
    }
    model_reads(provider, "unknown")
    assert "car or an apartment" in say(http, "My boat", session)["response"]
    model_reads(provider, "apartment", description=" ")
    assert say(http, "My flat", session)["response"] == "What happened to your apartment?"
    model_reads(provider, "apartment", "A burst pipe.")
    assert "total cost" in say(http, "A pipe burst", session)["response"]
    model_reads(provider, "apartment", None, 450.5)
    last = say(http, "450.50", session)

    found = http.get(f"/session/{session}").json()
    reference = found["state"].pop("reference")
    assert re.fullmatch("CLM-[0-9A-F]{12}", reference)
    assert last["response"] == (
        "Your apartment claim for $450.50 is approved.\n"
        f"Description: A burst pipe.\nReference: {reference}"
    )
    facts = {"kind": "apartment", "description": "A burst pipe.", "cost": "450.5"}
    assert found["state"] == {"status": "approved", **facts}
    said = [line["content"] for line in found["chat"] if line["role"] == "user"]
    assert said == ["My boat", "My flat", "A pipe burst", "450.50"]
    assert found["chat"][-1] == {"role": "assistant", "content": last["response"]}

    request = provider.requests[-1].body
    assert request["model"] == "scripted"
    assert request["response_format"]["json_schema"]["schema"]["required"] == [
        "description",
        "cost",
    ]
    assert "A pipe burst" in request["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("written", "reported", "status"),
    [
        ("$999.99.", 999.99, "approved"),
        ("0.01 dollars", 0.01, "approved"),
        ("$1,000", 1000, "in_review"),
        ("US$1000.00", 1000, "in_review"),
        ("about 2.5k", 2500, "in_review"),
        ("$1 million", 1e6, "in_review"),
        ("$1,000,000.01", 1000000.01, "collecting"),
        ("$0", 0, "collecting"),
        ("-$50", -50, "collecting"),
        ("9" * 300, 1e300, "collecting"),
        ("I don't know", None, "collecting"),
        # The model misreads, or makes a figure up.
        ("I don't know", 100, "collecting"),
        ("-50", 50, "collecting"),
        ("$-50", 50, "collecting"),
        ("$5,000", 500, "collecting"),
        ("$5,200", 200, "collecting"),
        ("5 grand", 5, "collecting"),
        ("5 m\u0131llion", 100, "collecting"),
        ("1.200,50", 1.2, "collecting"),
        ("€900", 900, "collecting"),
        ("$999.999", 999.999, "collecting"),
        ("$5000, for 2 doors", 2, "collecting"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_the_cost_decides(http, provider, written, reported, status):
    model_reads(provider, cost=reported)
    reply = say(http, f"My car's door is dented. The cost: {written}")
    assert reply["status"] == status
    assert ("total cost" in reply["response"]) == (status == "collecting")


def test_a_bad_correction_clears_the_earlier_cost(http, provider):
    model_reads(provider, description=None, cost=500)
    session = say(http, "Car, $500")["session_id"]
    model_reads(provider, cost=5e9)
    assert say(http, "A dent. Make that $5,000,000,000", session)["status"] == "collecting"
    assert state_of(http, session)["cost"] is None


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        ("approve", "approved"),
        (" Approved. ", "approved"),
        ("reject", "rejected"),
        ("not approved", "rejected"),
        ("NOT  approved!", "rejected"),
        ("don't approve", "rejected"),
        ("Don\u2019t approve", "rejected"),
    ],
)
def test_a_reviewer_decides_once(http, provider, answer, status):
    session = large_claim(http, provider)
    assert session in http.get("/reviews", headers=REVIEWER).json()
    reply = review(http, session, answer).json()
    assert reply["status"] == status
    assert status in reply["response"]
    assert state_of(http, session)["reference"] in reply["response"]
    assert session not in http.get("/reviews", headers=REVIEWER).json()
    assert [review(http, session, again).status_code for again in ("yes", "no")] == [409, 409]
    assert state_of(http, session)["status"] == status


def test_an_unclear_answer_decides_nothing(http, provider):
    session = large_claim(http, provider)
    for answer in ("", "maybe", "approved?", "unapproved", "approve if he has receipts", "yes, no"):
        assert review(http, session, answer).status_code == 422
        assert state_of(http, session)["status"] == "in_review"
    assert review(http, session, "approve").json()["status"] == "approved"


def test_a_claimant_cannot_approve_or_change_a_claim_in_review(http, provider):
    session = large_claim(http, provider)
    before = state_of(http, session)
    for content in ("approve", "yes", "Actually it costs $10"):
        assert "is waiting for a reviewer" in say(http, content, session)["response"]
    body = {"session_id": session, "content": "hi", "status": "approved"}
    assert http.post("/execute", json=body).status_code == 422
    for headers in ({}, {"Authorization": "Bearer wrong"}):
        assert review(http, session, "approve", headers).status_code == 401
        assert http.get("/reviews", headers=headers).status_code == 401
    assert state_of(http, session) == before
    assert review(http, session, "reject").json()["status"] == "rejected"


def test_without_a_token_nobody_reviews(http, provider, monkeypatch):
    session = large_claim(http, provider)
    monkeypatch.delenv("REVIEWER_TOKEN")
    with TestClient(app) as other:
        refusal = review(other, session, "approve", {})
    assert refusal.status_code == 403
    assert "REVIEWER_TOKEN" in refusal.text


def test_a_claim_cannot_be_reviewed_before_it_is_complete(http):
    assert review(http, say(http, "")["session_id"], "approve").status_code == 409


def test_a_claim_that_stopped_just_before_its_review_can_be_reviewed(http, provider, folder):
    session = large_claim(http, provider)

    async def stop_short():
        async with open_store(folder / "claims.db") as store:
            claims = graph.compile(store=store)
            return await claims.invoke({}, thread=session, abandon=True, pause_before="review")

    assert http.portal.call(stop_short).status == "paused"
    assert review(http, session, "approve").json()["status"] == "approved"


def test_a_message_after_the_end_gets_the_same_summary(http, provider):
    model_reads(provider, cost=200)
    end = say(http, "A dent in my car, $200", say(http, "")["session_id"])
    assert say(http, "Make it $900", end["session_id"]) == end
    assert len(provider.requests) == 2
    other = large_claim(http, provider)
    assert state_of(http, other)["reference"] not in end["response"]


def test_a_second_request_on_a_busy_session_is_refused(http, provider):
    session, stall = say(http, "")["session_id"], Stall()
    provider.script(stall, '{"kind": "unknown"}')
    with ThreadPoolExecutor() as pool:
        first = pool.submit(say, http, "first", session)
        while not (provider.requests or first.done()):
            time.sleep(0.005)
        second = http.post("/execute", json={"session_id": session, "content": "second"})
        stall.release.set()
    assert (first.result()["status"], second.status_code) == ("collecting", 409)
    chat = http.get(f"/session/{session}").json()["chat"]
    assert [line["content"] for line in chat if line["role"] == "user"] == ["first"]


def test_a_session_outlives_a_failure_of_the_model(http, provider):
    session = say(http, "")["session_id"]
    provider.script(Status(401, "a private detail"))
    failure = http.post("/execute", json={"session_id": session, "content": "Car dent, $80"})
    assert failure.status_code == 502
    assert "private" not in failure.text

    provider.script("Not JSON, so the node is tried again.")
    model_reads(provider, cost=80)
    assert say(http, "Car dent, $80", session)["status"] == "approved"


def test_an_unknown_session_is_not_found(http):
    assert http.get("/session/nope").status_code == 404
    assert http.post("/execute", json={"session_id": "nope", "content": "hi"}).status_code == 404
    assert http.post("/execute", json={"session_id": "", "content": "hi"}).status_code == 404
    assert review(http, "nope", "approve").status_code == 404
    assert http.get("/session/nope").status_code == 404


@pytest.mark.parametrize(
    "content", [None, 5, "x" * 4001, "\ud800", " "], ids=lambda c: ascii(c)[:9]
)
def test_bad_content_is_named(http, content):
    body = json.dumps({"session_id": say(http, "")["session_id"], "content": content})
    response = http.post("/execute", content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 422
    assert "content" in response.json()["detail"]
