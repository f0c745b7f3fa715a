"""What each of the seven modes yields, and the part that ends a run which stops short."""

import time
from typing import get_args, get_origin

import anyio
import msgspec
import pytest

from stepstream import (
    START,
    Command,
    CustomPart,
    GraphError,
    InterruptPart,
    MessageChunk,
    MessagesPart,
    Resume,
    Retry,
    StepstreamError,
    StreamPart,
    UpdatesPart,
    ValuesPart,
    open_store,
)
from tests.engine.streams.graphs import (
    ALL_MODES,
    Sleeper,
    State,
    chain,
    collect,
    collect_failing,
    count,
    cycle,
    data,
    fan_out,
    idle,
    logs,
    raises,
    side_by_side,
)


async def talk(state, rt):
    await rt.emit("note")
    await rt.emit(MessageChunk("m", "hi"))
    return {"n": 1}


async def ask(state, rt):
    return {"log": [await rt.interrupt("name", "Who?")]}


def events(parts):
    return [(part.node, part.data.event) for part in parts if part.type == "tasks"]


async def test_the_default_mode_is_updates_and_a_part_says_where_it_is_from():
    parts = await collect(chain(a=talk, b=idle).compile().stream({}))
    assert parts == [
        UpdatesPart({"a": {"n": 1}}, (), node="a", task="1:a", attempt=1, step=1, seq=0),
        UpdatesPart({"b": {}}, (), node="b", task="2:b", attempt=1, step=2, seq=1),
    ]


@pytest.mark.parametrize("mode", ALL_MODES)
async def test_one_mode_gives_only_its_own_parts(mode, store):
    parts = await collect(chain(talk=talk).compile(store=store).stream({}, modes=mode))
    assert {part.type for part in parts} == {mode}


async def test_parts_of_all_modes_are_frozen_tagged_structs_numbered_in_one_sequence(store):
    parts = await collect(chain(talk=talk).compile(store=store).stream({}, modes=ALL_MODES))
    union = {get_origin(member) or member for member in get_args(StreamPart)}
    assert {part.type for part in parts} == set(ALL_MODES)
    assert [part.seq for part in parts] == list(range(len(parts)))
    for part in parts:
        assert type(part) in union
        assert isinstance(part, msgspec.Struct)
        assert part.__struct_config__.tag == part.type
        with pytest.raises(AttributeError):
            part.data = None


async def test_match_narrows_a_part_by_its_class():
    seen = []
    async for part in chain(talk=talk).compile().stream({}, modes=["values", "custom", "messages"]):
        match part:
            case ValuesPart(data=State(n=n)):
                seen.append(n)
            case CustomPart(note):
                seen.append(note)
            case MessagesPart(data=MessageChunk(text=text, kind="text")):
                seen.append(text)
    assert seen == [0, "note", "hi", 1]


async def test_values_come_before_the_first_step_and_after_each_even_an_idle_one():
    app = chain(a=count, b=idle, c=logs("c")).compile()
    parts = await collect(app.stream({"n": 5}, modes="values"))
    assert data(parts) == [State(5), State(6), State(6), State(6, ["c"])]
    assert [part.step for part in parts] == [0, 1, 2, 3]


async def test_a_reader_that_changes_a_part_does_not_change_the_run():
    stream = chain(a=count, b=count).compile().stream({}, modes=["values", "updates"], buffer=1)
    async for part in stream:
        if part.type == "values":
            part.data.n = 100
        else:
            part.data[part.node]["n"] = 100
    assert stream.result.state.n == 2


async def test_an_update_arrives_as_its_task_ends_and_before_the_barrier():
    fast_was_read = anyio.Event()

    async def slow(state):
        await fast_was_read.wait()
        return {"log": ["slow"]}

    stream = side_by_side(a_slow=slow, b_fast=logs("fast")).compile().stream({})
    order = []
    async for part in stream:
        order.append(part.node)
        fast_was_read.set()
    assert order == ["b_fast", "a_slow"]
    assert stream.result.state.log == ["slow", "fast"]


async def test_the_update_of_a_command_is_shown_as_any_other():
    async def command(state):
        return Command(update={"n": 3})

    assert data(await collect(chain(a=command).compile().stream({}))) == [{"a": {"n": 3}}]


async def test_a_custom_part_keeps_what_was_emitted_at_that_moment():
    async def report(state, rt):
        progress = {"done": []}
        for item in range(2):
            progress["done"].append(item)
            await rt.emit(progress)
        await rt.emit(None)

    parts = await collect(chain(report=report).compile().stream({}, modes="custom"))
    assert data(parts) == [{"done": [0]}, {"done": [0, 1]}, None]


async def test_a_chunk_goes_to_messages_unless_the_node_says_custom():
    chunks = [MessageChunk("m", "x", kind) for kind in ("reasoning", "text", "tool_call", "end")]

    async def speak(state, rt):
        for chunk in chunks:
            await rt.emit(chunk)
        await rt.emit(chunks[0], mode="custom")

    parts = await collect(chain(speak=speak).compile().stream({}, modes=["messages", "custom"]))
    assert [part.type for part in parts] == ["messages"] * 4 + ["custom"]
    assert data(parts) == [*chunks, chunks[0]]


@pytest.mark.parametrize(
    ("mode", "message"), [("messages", "must emit a MessageChunk"), ("costum", "mean 'custom'")]
)
async def test_emitting_to_a_wrong_mode_is_an_error_even_when_nobody_listens(mode, message):
    async def speak(state, rt):
        await rt.emit("text", mode=mode)

    with pytest.raises(GraphError, match=message):
        await chain(speak=speak).compile().invoke({})


async def test_the_runtime_of_a_finished_task_cannot_emit():
    kept = []

    async def keep(state, rt):
        kept.append(rt)

    await collect(chain(keep=keep).compile().stream({}, modes="custom"))
    with pytest.raises(StepstreamError, match="'keep' has ended"):
        await kept[0].emit("late")


@pytest.mark.parametrize("subgraphs", [True, False])
@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_checkpoints_parts_are_the_whole_log(store, durability, subgraphs):
    app = chain(a=count, child=side_by_side(x=logs("x"), y=logs("y")).compile()).compile(
        store=store
    )
    options = {"durability": durability, "subgraphs": subgraphs}
    records = data(await collect(app.stream({}, modes="checkpoints", thread="t", **options)))
    assert [(r.thread, r.position) for r in records] == [("t", i + 1) for i in range(len(records))]
    async with open_store(":memory:") as replica:
        for record in records:
            await replica.apply(record)
        assert (await app.with_store(replica).get_state("t")).state == State(1, ["x", "y"])


async def test_tasks_parts_tell_of_start_retry_and_finish_with_their_timing():
    async def flaky(state, rt):
        if rt.attempt == 1:
            raise ConnectionError("dropped")

    app = chain(flaky=flaky).compile(retry=Retry(delay=0.01))
    before = time.time()
    start, retry, finish = parts = await collect(app.stream({}, modes="tasks"))
    assert [(p.data.event, p.attempt) for p in parts] == [("start", 1), ("retry", 2), ("finish", 2)]
    assert (retry.data.error.kind, retry.data.error.message) == ("ConnectionError", "dropped")
    assert before <= start.data.time <= finish.data.time <= time.time()
    assert start.data.duration == 0
    assert finish.data.duration >= 0.009


async def test_tasks_parts_tell_of_a_failure_and_of_the_sibling_that_it_cancels():
    app = side_by_side(a=Sleeper(), b=raises(ValueError())).compile()
    parts, _ = await collect_failing(app.stream({}, modes="tasks"))
    assert events(parts) == [("a", "start"), ("b", "start"), ("b", "fail"), ("a", "cancel")]


async def test_tasks_parts_tell_of_an_interrupt(store):
    parts = await collect(chain(ask=ask).compile(store=store).stream({}, modes="tasks"))
    assert events(parts) == [("ask", "start"), ("ask", "interrupt")]


async def test_tasks_parts_count_a_fan_out():
    parts = await collect(fan_out(idle, "abc").compile().stream({}, modes="tasks"))
    finished = [(p.task, p.data.index, p.data.total) for p in parts if p.data.event == "finish"]
    assert sorted(finished) == [(f"1:worker:{index}", index, 3) for index in range(3)]


async def test_debug_parts_explain_plans_routes_joins_and_barriers():
    graph = side_by_side(a=count, b=idle).add_node("c", idle).add_node("d", idle)
    graph.add_conditional_edges("b", lambda _: "c").add_edge(["a", "c"], "d")
    parts = await collect(graph.compile().stream({}, modes="debug"))
    told = [(part.step, part.data.event, part.node, part.data.detail) for part in parts]
    assert told[:7] == [
        (1, "plan", None, {"tasks": ["a", "b"]}),
        (1, "route", "b", {"by": "router", "to": ["c"]}),
        (1, "join", "d", {"arrived": ["a"], "missing": ["c"], "fired": False}),
        (1, "barrier", None, {"writes": {"n": ["a"]}, "next": ["c"]}),
        (2, "plan", None, {"tasks": ["c"]}),
        (2, "join", "d", {"arrived": ["a", "c"], "missing": [], "fired": True}),
        (2, "barrier", None, {"writes": {}, "next": ["d"]}),
    ]


async def test_debug_parts_tell_of_each_store_write(store):
    parts = await collect(chain(a=count).compile(store=store).stream({}, modes="debug"))
    writes = [part.data.detail for part in parts if part.data.event == "store"]
    assert [(write["kind"], write["position"]) for write in writes] == [("input", 1), ("step", 2)]


@pytest.mark.parametrize("modes", [[], "custom", ALL_MODES])
async def test_a_question_ends_the_stream_with_an_interrupt_part_in_any_mode(modes, store):
    app = chain(a=count, ask=ask).compile(store=store)
    stream = app.stream({}, modes=modes, thread="t")
    *earlier, last = await collect(stream)
    assert isinstance(last, InterruptPart)
    assert [(question.key, question.value) for question in last.data] == [("name", "Who?")]
    assert (last.next, last.seq) == (("ask",), len(earlier))
    assert (stream.result.status, stream.result.interrupts) == ("waiting", last.data)

    parts = await collect(app.stream(Resume({last.data[0].id: "Ada"}), thread="t"))
    assert [(part.step, part.data) for part in parts] == [(2, {"ask": {"log": ["Ada"]}})]


@pytest.mark.parametrize(
    ("option", "value"), [("steps", 1), ("pause_before", "b"), ("pause_after", ["a"])]
)
async def test_a_pause_ends_the_stream_with_an_interrupt_part(option, value, store):
    app = chain(a=count, b=count).compile(store=store)
    update, last = await collect(app.stream({}, **{option: value}))
    assert update.node == "a"
    assert (last.type, last.data, last.next, last.reason) == ("interrupt", (), ("b",), option)


async def test_a_stream_pauses_at_the_next_barrier_when_asked(store):
    asked = anyio.Event()

    async def wait(state, rt):
        await rt.emit("in the first step")
        await asked.wait()
        return {"n": 1}

    stream = chain(a=wait, b=count).compile(store=store).stream({}, modes="custom")
    async for part in stream:  # noqa: B007
        stream.pause()
        asked.set()
    assert (part.type, part.next, part.reason) == ("interrupt", ("b",), "requested")
    assert (stream.result.status, stream.result.state.n) == ("paused", 1)


async def test_a_finished_stream_has_the_result_that_invoke_gives():
    app = cycle(count, until=3).compile()
    stream = app.stream({})
    with pytest.raises(StepstreamError, match="started and ended"):
        _ = stream.result
    await collect(stream)
    assert repr(stream.result) == repr(await app.invoke({}))
    assert (stream.result.status, stream.result.state) == ("completed", State(3))


async def test_a_run_with_nothing_to_do_still_shows_its_state():
    graph = side_by_side().add_node("a", idle).add_conditional_edges(START, lambda _: [])
    assert data(await collect(graph.compile().stream({"n": 2}, modes="values"))) == [State(2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": "update"}, "Did you mean 'updates'"),
        ({"modes": ["values", None]}, "None in modes is not a mode"),
        ({"mode": "values"}, "Did you mean 'modes'"),
        ({"buffer": -1}, "buffer must be a whole number"),
        ({"buffer": None}, "buffer must be a whole number"),
        ({"subgraphs": "no"}, "subgraphs must be True or False"),
        ({"abandon": "no"}, "abandon must be True or False"),
        ({"durability": "synk"}, "Did you mean 'sync'"),
        ({"pause_before": "b"}, "not a node"),
        ({"modes": "checkpoints"}, "needs a store"),
        ({"thread": "t"}, "needs a store"),
        ({"steps": 1}, "needs a store"),
    ],
)
def test_a_wrong_option_is_refused_by_the_call_itself(options, message):
    with pytest.raises(GraphError, match=message):
        chain(a=count).compile().stream({}, **options)
