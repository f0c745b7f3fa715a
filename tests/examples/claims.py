"""What the tests of the claims service share."""

import json

TOKEN = "reviewer-token"
REVIEWER = {"Authorization": f"Bearer {TOKEN}"}


def model_reads(provider, kind="car", description="A dented door.", cost=None):
    """Script what the model makes of the claimant's next message."""
    provider.script(json.dumps({"kind": kind}))
    if kind != "unknown":
        provider.script(json.dumps({"description": description, "cost": cost}))


def say(http, content, session=None):
    response = http.post("/execute", json={"session_id": session, "content": content})
    assert response.status_code == 200, response.text
    return response.json()


def large_claim(http, provider):
    model_reads(provider, cost=5000)
    reply = say(http, "My car's door is dented. It costs $5,000.")
    assert reply["status"] == "in_review"
    return reply["session_id"]


def review(http, session, content, headers=REVIEWER):
    return http.post(f"/session/{session}/review", json={"content": content}, headers=headers)


def state_of(http, session):
    return http.get(f"/session/{session}").json()["state"]
