"""The recommendation service, with the real embedding model and pgvector, and a scripted model."""

import json

import pytest
from fastapi.testclient import TestClient

from examples.recommend.catalogue import Film, load, read_films
from examples.recommend.service import app
from stepstream import open_store
from tests.llm.provider import Status
from tests.memory.kit import Counts
from tests.servers import Pgvector, query

SPACE = "an astronaut is stranded and fights to survive"
COOKING = "a cartoon about food and restaurants"


@pytest.fixture(scope="module")
def server():
    with Pgvector() as started:
        query(started.url(), "CREATE EXTENSION vector")
        yield started


@pytest.fixture(scope="module")
def http(shared_provider, server):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DATABASE_URL", server.url())
        with TestClient(app) as client:
            yield client


def attempt(provider, refined, titles, accepted=None, feedback=""):
    """Script one round. With `accepted=None`, the judge is not expected to be asked."""
    provider.script(refined)
    provider.script(json.dumps({"picks": [{"title": t, "reason": "It fits."} for t in titles]}))
    if accepted is not None:
        provider.script(json.dumps({"feedback": feedback, "accepted": accepted}))


def recommend(http, text="something for tonight"):
    response = http.post("/recommend", params={"query": text})
    assert response.status_code == 200, response.text
    return response.json()


def prompts(provider):
    return [request.body["messages"][-1]["content"] for request in provider.requests]


def titles_offered(prompt):
    titles = {str(film): film.title for film in read_films()}
    return [titles[line] for line in prompt.splitlines() if line in titles]


def test_it_answers_from_the_25_films_nearest_to_the_refined_query(http, provider):
    attempt(provider, SPACE, ["The Martian"], accepted=True)
    assert recommend(http) == {
        "films": [{"title": "The Martian", "year": 2015, "reason": "It fits."}],
        "accepted": True,
        "attempts": 1,
        "refined_query": SPACE,
        "feedback": [],
    }
    refine, answer, judge = prompts(provider)
    offered = titles_offered(answer)
    assert len(offered) == 25
    assert set(offered[:2]) == {"The Martian", "Gravity"}
    assert "The Martian" in judge
    assert all("something for tonight" in prompt for prompt in (refine, answer, judge))


def test_the_judges_feedback_steers_a_new_search(http, provider):
    attempt(provider, SPACE, ["Gravity"], accepted=False, feedback="Too tense for a child.")
    attempt(provider, COOKING, ["Ratatouille"], accepted=True)
    reply = recommend(http)
    assert (reply["films"][0]["title"], reply["attempts"]) == ("Ratatouille", 2)
    assert reply["feedback"] == ["Not accepted: Gravity. Too tense for a child."]
    refine, answer, _ = prompts(provider)[3:]
    assert "Too tense for a child." in refine
    assert "Too tense for a child." in answer
    assert titles_offered(answer)[0] == "Ratatouille"


def test_it_stops_after_three_retries_and_says_so(http, provider):
    for title in ("Alien", "Gravity", "Apollo 13", "The Martian"):
        attempt(provider, SPACE, [title], accepted=False, feedback="No.")
    reply = recommend(http)
    assert (reply["accepted"], reply["attempts"], len(reply["feedback"])) == (False, 4, 4)
    assert [film["title"] for film in reply["films"]] == ["The Martian"]


def test_only_films_that_were_found_are_recommended(http, provider):
    attempt(provider, SPACE, ["An Invented Film", "Pride & Prejudice"])
    titles = ["gravity ", "Gravity", "Invented", "Alien", "Apollo 13", "The Martian"]
    attempt(provider, SPACE, titles, accepted=True)
    reply = recommend(http)
    assert [film["title"] for film in reply["films"]] == ["Gravity", "Alien", "Apollo 13"]
    assert reply["attempts"] == 2


def test_an_empty_or_endless_refinement_does_no_harm(http, provider):
    attempt(provider, " ", ["Ratatouille"], accepted=True)
    assert recommend(http, COOKING)["refined_query"] == COOKING
    attempt(provider, f"{SPACE} \0 " * 200, ["Gravity"], accepted=True)
    assert recommend(http)["accepted"]


def test_a_failure_of_the_model_is_a_502(http, provider):
    provider.script(Status(401, "a private detail"))
    response = http.post("/recommend", params={"query": "a western"})
    assert response.status_code == 502
    assert "private" not in response.text


@pytest.mark.parametrize("params", [{}, {"query": " "}, {"query": "x" * 1001}])
def test_a_bad_query_is_named(http, params):
    response = http.post("/recommend", params=params)
    assert response.status_code == 422
    assert response.json()["detail"][0]["loc"] == ["query", "query"]


async def test_loading_again_embeds_only_what_changed():
    kept, edited, dropped = (Film(title, 2000, "A romance.") for title in "ABC")
    new, embed = Film("B", 2001, "A comedy with cats."), Counts()
    async with open_store(":memory:", embed=embed) as store:
        await load(store.memory, [kept, edited, dropped])
        await load(store.memory, [kept, new])
        assert embed.texts[3:] == [str(new)]
        assert [item.value for item in await store.memory.search(query="cats")] == [new, kept]
