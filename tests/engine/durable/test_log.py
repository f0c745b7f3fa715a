"""What a thread's log holds, and that it grows only with what changed."""

import itertools
import operator
import sqlite3
from contextlib import closing
from typing import Annotated, Any

import msgspec
import pytest
from msgspec import Struct

from stepstream import START, Command, Overwrite, Send, StateGraph, keep_last, open_store
from tests.engine.durable.graphs import (
    State,
    answering,
    as_call,
    as_node,
    asks,
    collect,
    count,
    kinds,
    line,
    logs,
    loop,
    records,
    side_by_side,
    writes,
)


@pytest.fixture
def anyio_backend():
    return "asyncio"  # what a record holds does not depend on the event loop


def text(number):
    """Some 500 bytes that no other number shares."""
    return f"<{number}>".ljust(500, ".")


async def log_bytes(app):
    return b"".join(record.body for record in await records(app))


async def test_a_lone_task_shares_its_steps_record(store):
    app = line(a=logs("a"), b=logs("b")).compile(store=store)
    result = await app.invoke({}, thread="t")
    assert [(r.position, r.kind, r.status) for r in await records(app)] == [
        (1, "input", "paused"),
        (2, "step", "paused"),
        (3, "step", "completed"),
    ]
    assert result.checkpoint_id == 3


async def test_each_parallel_task_has_a_record(store):
    app = side_by_side(a=logs("a"), b=logs("b")).compile(store=store)
    await app.invoke({}, thread="t")
    assert await kinds(app) == ["input", "result", "result", "step"]


@pytest.mark.parametrize("nest", [as_node, as_call])
async def test_a_subgraphs_steps_questions_answers_and_effects_are_records(store, nest):
    async def pay(state, rt):
        await rt.interrupt("sure")
        await rt.once("pay", str)

    app = line(child=nest(line(a=logs("a"), pay=pay))).compile(store=store)
    await app.invoke(answering(await app.invoke({}, thread="t"), sure=True), thread="t")
    effects = ["once"] if nest is as_node else ["once", "once"]  # the first says whose it is
    assert await kinds(app) == [
        *("input", "enter", "substep", "interrupt"),
        *("answer", *effects, "substep", "step"),
    ]


async def test_the_log_is_only_appended_to(store):
    app = line(a=logs("a"), ask=asks("q")).compile(store=store)
    await app.invoke({}, thread="t")
    before = await records(app)
    await app.update_state("t", {"log": Overwrite([])})
    await app.invoke({}, thread="t", abandon=True)
    after = await records(app)
    assert after[: len(before)] == before
    assert [record.position for record in after] == list(range(1, len(after) + 1))


@pytest.mark.parametrize("subgraphs", [True, False])
async def test_the_checkpoints_mode_gives_every_record(store, subgraphs):
    app = side_by_side(a=logs("a"), child=as_node(line(b=logs("b")))).compile(store=store)
    parts = await collect(app.stream({}, modes="checkpoints", subgraphs=subgraphs))
    assert [part.data for part in parts] == await records(app)


async def test_loading_calls_no_reducer(store, restart):
    stamps = itertools.count()

    class Stamped(Struct):
        log: Annotated[list[Any], lambda old, new: [*old, (new, next(stamps))]] = []

    app = line(Stamped, a=writes(log="a"), b=writes(log="b")).compile(store=store)
    await app.invoke({}, thread="t")
    assert (await (await restart(app)).get_state("t")).state.log == [("a", 0), ("b", 1)]
    assert next(stamps) == 2


async def test_a_write_is_kept_though_its_reducer_drops_it(store):
    class Length(Struct):
        n: Annotated[int, lambda old, new: old + len(new)] = 0

    app = line(Length, a=writes(n=text(1))).compile(store=store)
    await app.invoke({})
    assert (await log_bytes(app)).count(text(1).encode()) == 1


async def test_context_is_not_stored(store):
    app = line(ask=asks("q")).compile(store=store)
    await app.invoke({"value": "public"}, context={"key": "hunter2"})
    assert b"public" in await log_bytes(app)
    assert b"hunter2" not in await log_bytes(app)


class Message(Struct, frozen=True):
    id: int
    text: str


class Draft(Struct):
    id: int
    text: str


def upsert(old, new):
    return list({item.id: item for item in [*old, *new]}.values())


class Growing(Struct):
    n: int = 0
    added: Annotated[list[Any], operator.add] = []
    window: Annotated[list[str], keep_last(10)] = []
    own_window: Annotated[list[str], lambda old, new: (old + new)[-10:]] = []
    messages: Annotated[list[Message], upsert] = []
    drafts: Annotated[list[Draft], upsert] = []
    merged: Annotated[dict[Any, Any], operator.or_] = {}
    joined: Annotated[str, operator.add] = ""
    members: Annotated[set[str], operator.or_] = set()
    items: list[str] = []
    fixed: tuple[str, ...] = ()
    document: dict[str, Any] = {}
    draft: Draft = msgspec.field(default_factory=lambda: Draft(0, ""))


GROWTHS = {
    "append": lambda s, new: {"added": [new]},
    "append of dicts": lambda s, new: {"added": [{"role": "user", "text": new}]},
    "append of mutable models": lambda s, new: {"added": [Draft(s.n, new)]},
    "append by hand": lambda s, new: {"items": [*s.items, new]},
    "append by Overwrite": lambda s, new: {"added": Overwrite([*s.added, new])},
    "prepend": lambda s, new: {"items": [new, *s.items]},
    "append to a tuple": lambda s, new: {"fixed": (*s.fixed, new)},
    "keep_last": lambda s, new: {"window": [new]},
    "window in a reducer": lambda s, new: {"own_window": [new]},
    "window by hand": lambda s, new: {"items": [*s.items[-9:], new]},
    "upsert of frozen models": lambda s, new: {"messages": [Message(s.n % 10, new)]},
    "upsert of mutable models": lambda s, new: {"drafts": [Draft(s.n % 10, new)]},
    "upsert in a dict": lambda s, new: {"merged": {f"id{s.n % 10}": new}},
    "upsert by int key": lambda s, new: {"merged": {s.n % 10: new}},
    "string": lambda s, new: {"joined": new},
    "set": lambda s, new: {"members": {new}},
    "string in a dict": lambda s, new: {"document": {"body": s.document.get("body", "") + new}},
    "string in a merged dict": lambda s, new: {"merged": {"a": s.merged.get("a", "") + new}},
    "string in a model": lambda s, new: {"draft": Draft(0, s.draft.text + new)},
    "string in an upserted item": lambda s, new: {
        "messages": [Message(0, "".join(m.text for m in s.messages) + new)]
    },
    "list in a merged dict": lambda s, new: {"merged": {"a": [*s.merged.get("a", ()), new]}},
}


async def idle(state):
    return None


PLACES = {
    "alone": lambda node: node,
    "in a subgraph": lambda node: line(Growing, node=node).compile(),
    "beside another task, two graphs down": lambda node: line(
        Growing, inner=side_by_side(Growing, idle=idle, node=node).compile()
    ).compile(),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("growth", GROWTHS)
async def test_storage_grows_with_what_changed(growth, place):
    async def grow(state):
        return {"n": state.n + 1, **GROWTHS[growth](state, text(state.n))}

    graph = loop(PLACES[place](grow), 20, Growing)
    async with open_store(":memory:") as store:
        app = graph.compile(store=store)
        await app.invoke({}, thread="t", steps=12)
        await app.invoke(None, thread="t")  # from what was loaded, which shares no object
        assert (await app.get_state("t")).state == (await graph.compile().invoke({})).state
        stored = await log_bytes(app)
    assert [stored.count(text(n).encode()) for n in range(20)] == [1] * 20
    assert len(stored) < 20 * (500 + 1000)


async def test_a_chat_stores_each_message_once(store, restart):
    async def reply(state):
        return {"log": [text(len(state.log))]}

    app = line(reply=reply).compile(store=store)
    for turn in range(0, 12, 2):
        app = await restart(app) if turn == 6 else app
        await app.invoke({"log": [text(turn)]}, thread="t")
    stored = await log_bytes(app)
    assert [stored.count(text(n).encode()) for n in range(12)] == [1] * 12


async def test_a_field_that_does_not_change_is_not_stored_again(store):
    async def hand_back(state):
        return {"n": state.n + 1, "value": state.value}

    app = loop(hand_back, 5).compile(store=store)
    await app.invoke({"value": {"body": [text(1)]}})
    assert (await log_bytes(app)).count(text(1).encode()) == 1


SENDS = {
    "an item": lambda item: item,
    "an item in a dict": lambda item: {"value": item},
}


@pytest.mark.parametrize("wrap", SENDS)
@pytest.mark.parametrize("by", ["router", "command", "parallel command"])
async def test_a_send_refers_to_the_state_that_it_carries(store, by, wrap):
    def sends(state):
        return [Send("work", SENDS[wrap](item)) for item in state.log]

    async def send(state):
        return Command(goto=sends(state))

    if by == "router":
        graph = StateGraph(State).add_conditional_edges(START, sends)
    else:
        graph = line(send=send) if by == "command" else side_by_side(send=send, idle=idle)
    app = graph.add_node("work", idle).compile(store=store)
    await app.invoke({"log": [text(n) for n in range(3)]})
    stored = await log_bytes(app)
    assert [stored.count(text(n).encode()) for n in range(3)] == [1, 1, 1]


async def test_a_fan_out_of_subgraphs_stores_arguments_and_results_once(store):
    async def work(state):
        return {"log": [text(state.n + 10)]}

    graph = StateGraph(State).add_node("child", as_node(line(work=work)))
    graph.add_conditional_edges(
        START, lambda s: [Send("child", {"n": n, "value": text(n)}) for n in range(3)]
    )
    app = graph.compile(store=store)
    await app.invoke({"log": [text(99)]}, thread="t")
    stored = await log_bytes(app)
    assert [stored.count(text(n).encode()) for n in (0, 1, 2, 10, 11, 12, 99)] == [1] * 7
    assert (await app.get_state("t")).state.log == [text(n) for n in (99, 10, 11, 12)]


async def test_a_called_graph_refers_to_the_state_that_it_is_given(store):
    child = line(a=logs("a")).compile()

    async def call(state):
        await child.invoke({"log": state.log, "value": state.value})

    app = line(call=call).compile(store=store)
    await app.invoke({"log": [text(1)], "value": {"body": text(2)}})
    stored = await log_bytes(app)
    assert [stored.count(text(n).encode()) for n in (1, 2)] == [1, 1]


def snapshots(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(
            "SELECT position, length(body) FROM stepstream_snapshots"
        ).fetchall()


async def test_snapshots_keep_up_with_a_small_state(store, tmp_path):
    app = loop(count, 900).compile(store=store)
    result = await app.invoke({}, durability="async")
    assert result.checkpoint_id - max(snapshots(tmp_path / "runs.db"))[0] < 200


async def test_a_long_run_ends_with_a_snapshot_and_a_short_one_does_not(store, tmp_path):
    await loop(count, 5).compile(store=store).invoke({})
    assert snapshots(tmp_path / "runs.db") == []
    result = await loop(count, 30).compile(store=store).invoke({})
    assert [position for position, _ in snapshots(tmp_path / "runs.db")] == [result.checkpoint_id]


async def test_a_huge_input_is_not_stored_again_as_a_snapshot(store, tmp_path):
    app = loop(count, 1).compile(store=store)
    await app.invoke({"log": ["x" * 300_000]}, thread="t")
    assert snapshots(tmp_path / "runs.db") == []
    await app.invoke({"log": ["y" * 400_000]}, thread="t")
    assert len(snapshots(tmp_path / "runs.db")) == 1


async def test_snapshots_of_a_growing_state_take_no_more_room_than_the_log(store, tmp_path):
    async def grow(state):
        return {"n": state.n + 1, "log": [text(state.n)]}

    app = loop(grow, 300).compile(store=store)
    await app.invoke({}, durability="async")
    size = sum(size for _, size in snapshots(tmp_path / "runs.db"))
    assert 0 < size <= len(await log_bytes(app))


@pytest.mark.parametrize(
    "harm",
    ["DELETE FROM stepstream_snapshots", "UPDATE stepstream_snapshots SET body = zeroblob(99)"],
)
async def test_snapshots_are_only_a_cache(store, restart, tmp_path, harm):
    app = loop(count, 300).compile(store=store)
    await app.invoke({}, thread="t", durability="async")
    with closing(sqlite3.connect(tmp_path / "runs.db")) as database, database:
        assert database.execute(harm).rowcount > 0
    assert (await (await restart(app)).get_state("t")).state.n == 300
