"""Bodies on which careless code takes quadratic or exponential time.

Each would take many minutes that way, so the client's own timeout is the only clock needed.
"""

import threading

import pytest
from msgspec import Struct

from stepstream import START, Json, Resume, ResumeError, Runtime, StateGraph
from stepstream.server import create_app
from tests.server import heavy
from tests.server.support import calling, finish, serving
from tests.server.ui.support import body, events

SAME_HASH = 2**61 - 1


@pytest.fixture(scope="module")
def client():
    with serving(create_app(heavy.ALL, store=":memory:")) as client:
        yield client


@pytest.mark.parametrize(
    "input",
    [
        {"scores": {"k" * 2_000_000: [0] * 200_000}},
        {"anything": {"k" * 2_000_000: [0] * 200_000}},
        {"formula": heavy.formula(30)},
        {"report": {"scores": {"k": [0] * 200_000}, "formula": None}},
        {"ids": [1]},
    ],
    ids=["long key", "long key in Any", "recursive union", "pydantic", "set"],
)
def test_a_costly_input_is_taken(client, input):
    assert finish(client, "data", input=input)["state"].items() >= input.items()


@pytest.mark.parametrize(
    ("input", "named"),
    [
        ({"scores": {"k" * 2_000_000: [0] * 200_000 + [""]}}, "k'][200000] must be int"),
        ({"formula": heavy.formula(30, op="divide")}, "terms[0].op must be 'add'"),
        ({"ids": [n * SAME_HASH for n in range(200_000)]}, "same hash"),
        ({"report": {"scores": {"k" * 1_000_000: [""] * 1000}}}, "too long a key"),
        ({"report": {"scores": {"k": [0] + [""] * 200_000}}}, "report.scores.k.1: Input should"),
        ({"report": dict.fromkeys(map(str, range(60_000)))}, "60,000 values that do not fit"),
        ({"report": {"formula": heavy.formula(29)}}, "no discriminator"),
        ({"x" * 2_000_000: 1}, "The choices are"),
        ({"points": [{"y" * 2_000_000: 1}]}, "The choices are: 'x'"),
    ],
    ids=range(9),
)
def test_a_costly_input_that_is_wrong_gets_a_short_refusal(client, input, named):
    response = client.post("/graphs/data/runs", json={"input": input})
    assert response.status_code == 422
    assert named in response.json()["message"]
    assert len(response.content) < 5000


@pytest.mark.parametrize(("depth", "key"), [(10, "terms"), (29, "tagged")])
def test_a_recursive_pydantic_union_is_taken_if_shallow_or_discriminated(client, depth, key):
    run = finish(client, "data", input={"report": {"formula": heavy.formula(depth, key=key)}})
    assert str(run["state"]["report"]).count("multiply") == depth + 1


def test_a_set_may_repeat_its_members_any_number_of_times(client):
    assert sorted(finish(client, "data", input={"ids": [1, 2] * 9000})["state"]["ids"]) == [1, 2]


@pytest.mark.parametrize(
    ("hint", "right", "wrong", "named"),
    [
        (heavy.Add | None, heavy.formula(30, "add"), heavy.formula(30, "divide"), "divide"),
        (set[heavy.Point], [{"x": n} for n in range(8000)], [{"x": 1}] * 2, "non-unique"),
        (list[int] | None, [0] * 200_000, [""] * 2_000_000, "not of type 'integer'"),
    ],
    ids=["recursive union", "set", "many faults"],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_costly_answer_is_checked(store, hint, right, wrong, named, anyio_backend):
    async def ask(state, rt: Runtime):
        await rt.interrupt("q", answer=hint)

    graph = StateGraph(heavy.Data).add_node(ask).add_edge(START, "ask").compile(store=store)
    [question] = (await graph.invoke({}, thread="t")).interrupts
    with pytest.raises(ResumeError, match=named):
        await graph.invoke(Resume({question.id: Json(wrong)}), thread="t")
    assert (
        await graph.invoke(Resume({question.id: Json(right)}), thread="t")
    ).status == "completed"


def test_many_messages_are_taken_from_a_chat_in_one_snapshot(client):
    messages = [(str(n), "user", "hello") for n in range(500)]
    response = client.post("/graphs/chat/ag-ui", json=body("ag-ui", "chat", *messages))
    [snapshot] = [event for event in events(response) if event["type"] == "MESSAGES_SNAPSHOT"]
    assert [message["id"] for message in snapshot["messages"]] == ["499"]


made_in = set()


class Witness(Struct, frozen=True):
    """It is hashed whenever a set of it is made, from JSON or from the store."""

    def __hash__(self):
        made_in.add(threading.current_thread())
        return 0


class Witnessed(Struct):
    items: list[frozenset[Witness]] = []
    text: str = ""


async def test_large_values_are_made_off_the_event_loop():
    async def ask(state, rt: Runtime):
        await rt.interrupt("q", answer=list[frozenset[Witness]])

    graph = StateGraph(Witnessed).add_node(ask).add_edge(START, "ask").compile()
    items = {"items": [[{}]] * 1000, "text": "x" * 100_000}
    async with calling(create_app({"g": graph}, store=":memory:")) as client:

        async def request(method, url, **body):
            made_in.clear()
            response = await client.request(method, url, json=body)
            assert response.status_code == 200
            assert made_in
            assert threading.current_thread() not in made_in
            return response

        run = {"thread": "t", "stream": True, "modes": "values"}
        await request("POST", "/graphs/g/runs", input=items, **run)
        await request("PATCH", "/threads/t", update=items)
        await request("GET", "/threads/t/history")
        [question] = (await request("GET", "/threads/t")).json()["interrupts"]
        await request("POST", "/threads/t/fork", to="copy")
        answer = {"resume": {question["id"]: items["items"]}, "thread": "copy"}
        await request("POST", "/graphs/g/runs", **run | answer)
