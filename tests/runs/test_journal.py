"""A journal gives back what a stream would have given, and grows with what changed."""

import json
import operator
from collections import Counter, deque
from dataclasses import dataclass
from typing import Annotated, Any

import anyio
import msgspec
import pytest
from hypothesis import given, settings, strategies as st

from stepstream import END, START, MessageChunk, Private, StateGraph, open_store, to_json
from stepstream.runs import InputError, NotFoundError, Runs
from tests.properties.edits import edits
from tests.properties.values import MODELS, TYPES, confusable, storable

from .kit import data, play, read


class Outer(msgspec.Struct):
    value: Any = None
    padding: str = ""
    log: Annotated[list[int], operator.add] = []
    secret: Annotated[Any, Private] = "masked"


class Inner(msgspec.Struct, omit_defaults=True, rename="upper"):
    value: Any = None
    log: Annotated[list[int], operator.add] = []
    own: Annotated[int, Private] = 0


def editing(changes):
    """Makes `changes` to the value in turn, now in a subgraph and now in the root."""

    async def edit(state):
        change = changes[len(state.log) % len(changes)]
        return {"value": change(state.value), "log": [len(state.log)]}

    inner = StateGraph(Inner).add_node("edit", edit).add_edge(START, "edit")
    graph = StateGraph(Outer).add_node("edit", edit)
    graph.add_node("inner", inner.compile(types=TYPES))
    graph.add_edge(START, "inner").add_edge("inner", "edit")
    graph.add_conditional_edges("edit", lambda s: "inner" if len(s.log) <= len(changes) else END)
    return graph.compile(types=TYPES)


def exact(parts):
    """As text, in which 1, 1.0 and true differ, and so does the order of keys."""
    return [json.dumps(part) for part in parts]


def has_set(value):
    if isinstance(value, set | frozenset):
        return len(value) > 1
    if isinstance(value, MODELS):
        return has_set([value.a, value.b, getattr(value, "more", None)])
    items = value.items() if isinstance(value, dict) else value
    return isinstance(value, dict | list | tuple | deque) and any(map(has_set, items))


@settings(max_examples=40)
@given(confusable | storable, st.lists(edits, min_size=1, max_size=4), st.booleans())
def test_replayed_parts_equal_live_ones(first, changes, is_large):
    # On a large thread the first state is not in the journal, but is read from the checkpoint.
    # That keeps everything but the order within a set.
    is_large = is_large and not has_set(first)
    state = {"value": first, "secret": first, "padding": "x" * 9000 * is_large}
    modes = ["values", "updates"]

    async def compare():
        async with open_store(":memory:") as store, Runs({"g": editing(changes)}, store) as runs:
            app = runs.graph("g")
            await app.update_state("live", state)
            await app.update_state("kept", state)
            stream = app.stream({}, thread="live", modes=modes)
            live = [json.loads(to_json(part)) async for part in stream]
            run = await runs.start("g", {}, thread="kept", modes=modes)
            assert exact(await read(runs, run)) == exact(live)
            assert exact(await read(runs, run, len(live) - 2)) == exact(live[-1:])

    anyio.run(compare)


@dataclass
class Note:
    text: str


@pytest.mark.parametrize("container", [list, lambda notes: dict(enumerate(notes))])
async def test_a_long_list_of_models_is_replayed_with_each_change(container):
    async def edit(state):
        state.value[len(state.log)].text += "!"
        return {"value": state.value, "log": [0]}

    graph = StateGraph(Outer).add_node(edit).add_edge(START, "edit")
    graph.add_conditional_edges("edit", lambda state: "edit" if len(state.log) < 3 else END)
    graphs = {"g": graph.compile(types=[Note])}
    async with open_store(":memory:") as store, Runs(graphs, store) as runs:
        notes = container([Note("") for _ in range(40)])
        await runs.graph("g").update_state("t", {"value": notes})
        parts = await read(runs, await runs.start("g", {}, thread="t", modes=["values"]))
    assert [json.dumps(part["data"]).count("!") for part in parts[:4]] == [0, 1, 2, 3]


async def journal_bytes(store):
    statement = "SELECT sum(length(body)) FROM stepstream_parts"
    return (await store.read(lambda sql: sql.run(statement)))[0][0]


def text(number):
    return f"{number:0200}"


GROWTHS = {
    "list": lambda old, n: [*(old or ()), text(n)],
    "window": lambda old, n: [*(old or ()), text(n)][-30:],
    "text in a dict": lambda old, n: {"text": (old["text"] if old else "") + text(n)},
    "number keys": lambda old, n: {**(old or {}), n: text(n)},
    "counter": lambda old, n: Counter(old) + Counter([text(n)]),
    "deque": lambda old, n: deque([*(old or ()), text(n)]),
}


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("grow", GROWTHS.values(), ids=GROWTHS)
async def test_the_journal_of_a_long_run_grows_with_what_changed(make_runs, grow, anyio_backend):
    async def step(state):
        return {"value": grow(state.value, len(state.log)), "log": [0]}

    graph = StateGraph(Inner).add_node("step", step).add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: "step" if len(state.log) < 60 else END)
    runs = await make_runs({"g": graph.compile()})
    parts = await read(runs, await runs.start("g", {}, modes="values"))
    assert len(json.dumps(parts)) > 60 * 4000
    assert await journal_bytes(runs.store) < 60 * 500


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_journals_of_a_long_chat_grow_with_what_changed(runs, make_runs, anyio_backend):
    words, sizes, started = [text(n) * 5 for n in range(40)], [], []
    for word in words:
        started.append(await play(runs, word, thread="t", modes="values"))
        await runs.wait(started[-1].run)
        sizes.append(await journal_bytes(runs.store))
    assert sizes[-1] - sizes[-21] < 20 * 1500
    assert data(await read(await make_runs(), started[30]), "values") == [
        {"todo": [words[30]], "done": words[:30], "secret": ""},
        {"todo": [], "done": words[:31], "secret": ""},
    ]
    await runs.store.prune("t", keep=2)
    assert data(await read(runs, started[-1]), "values")[-1]["done"] == words
    with pytest.raises(NotFoundError):
        await runs.get(started[30].run)


async def test_a_flood_of_parts_arrives_whole_and_in_pages(make_runs):
    async def flood(state, rt):
        for number in range(3000):
            await rt.emit([number, "x" * 1000])

    graph = StateGraph(Outer).add_node("flood", flood).add_edge(START, "flood")
    runs = await make_runs({"g": graph.compile()})
    run = await runs.start("g", {}, modes="custom")
    assert [number for number, _ in data(await read(runs, run), "custom")] == list(range(3000))
    sizes = [len(events) async for events in await (await make_runs()).follow(run.run)]
    assert sum(sizes) == 3000
    assert max(sizes) < 1100


async def test_each_of_many_runs_delivers_every_token_while_it_is_running(make_runs):
    # So many that their commits are gathered. No node goes on until every reader has its token.
    crowd, tokens = 70, "abc"
    heard, all_started = [], anyio.Event()
    all_heard = {token: anyio.Event() for token in tokens}

    async def speak(state, rt):
        await all_started.wait()
        for token in tokens:
            await rt.emit(MessageChunk("m", token))
            await all_heard[token].wait()

    async def listen(run):
        async for events in await runs.follow(run.run):
            for chunk in data([json.loads(event.json) for event in events], "messages"):
                heard.append(token := chunk["text"])
                if heard.count(token) == crowd:
                    all_heard[token].set()

    graph = StateGraph(Outer).add_node("speak", speak).add_edge(START, "speak")
    runs = await make_runs({"g": graph.compile()})
    with anyio.fail_after(30):
        async with anyio.create_task_group() as group:
            for _ in range(crowd):
                group.start_soon(listen, await runs.start("g", {}, modes="messages"))
            all_started.set()
    assert heard == [token for token in tokens for _ in range(crowd)]


async def test_a_renamed_private_field_cannot_be_written_either(make_runs):
    graph = StateGraph(Inner).add_node("idle", lambda state: None).add_edge(START, "idle")
    runs = await make_runs({"g": graph.compile()})
    for name in ("own", "OWN"):
        with pytest.raises(InputError, match=name):
            await runs.start("g", {name: 1})
