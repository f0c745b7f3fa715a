"""The messages of an attempt that fails are withdrawn, each exactly once."""

import anyio
import pytest

from stepstream import START, MessageChunk, Retry, StateGraph
from tests.engine.streams.graphs import (
    PLACES,
    State,
    calling,
    chain,
    collect,
    collect_failing,
    idle,
    raises,
    side_by_side,
)

AT_ONCE = Retry(attempts=3, delay=0)


def transcript(parts):
    """Each chunk as "id:text", or as "id:kind" if it has no text."""
    chunks = [part.data for part in parts if part.type == "messages"]
    return [f"{chunk.message_id}:{chunk.text or chunk.kind}" for chunk in chunks]


async def read(app, **options):
    return transcript(await collect(app.stream({}, modes="messages", **options)))


async def read_failing(app, **options):
    parts, _ = await collect_failing(app.stream({}, modes="messages", **options))
    assert parts[-1].type == "error"
    return transcript(parts)


def says(message_id):
    async def say(state, rt):
        await rt.emit(MessageChunk(message_id, "hi"))

    return say


def fails_once():
    errors = [ConnectionError()]

    async def fail(state):
        if errors:
            raise errors.pop()

    return fail


async def say_and_fail(state, rt):
    await rt.emit(MessageChunk("m", "hi"))
    raise ConnectionError


async def test_a_reader_can_tell_a_retrys_tokens_from_those_of_the_failed_attempts():
    async def model(state, rt):
        for token in ("Hel", "lo"):
            await rt.emit(MessageChunk("m", token))
            if rt.attempt < 3:
                raise ConnectionError

    parts = await collect(chain(model=model).compile(retry=AT_ONCE).stream({}, modes="messages"))
    assert transcript(parts) == ["m:Hel", "m:discard", "m:Hel", "m:discard", "m:Hel", "m:lo"]
    assert [part.attempt for part in parts] == [1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("place", PLACES)
async def test_a_failure_at_any_depth_discards_once_even_with_the_buffer_full(place):
    app = PLACES[place](say_and_fail).compile()
    assert await read_failing(app, buffer=1) == ["m:hi", "m:discard"]


async def test_each_message_is_discarded_once_whether_open_ended_or_withdrawn_by_the_node():
    async def model(state, rt):
        for name in ("open", "ended", "withdrawn"):
            await rt.emit(MessageChunk(name, "hi"))
        await rt.emit(MessageChunk("ended", kind="end"))
        await rt.emit(MessageChunk("withdrawn", kind="discard"))
        await rt.emit(MessageChunk("withdrawn", kind="discard"))
        raise ValueError

    chunks = await read_failing(chain(model=model).compile())
    assert chunks[4:] == ["withdrawn:discard", "open:discard", "ended:discard"]


async def test_a_plain_node_has_its_messages_discarded():
    def model(state, rt):
        rt.sync.emit(MessageChunk("m", "hi"))
        raise ValueError

    assert await read_failing(chain(model=model).compile()) == ["m:hi", "m:discard"]


async def test_a_timeout_discards():
    async def model(state, rt):
        with anyio.CancelScope(shield=True):
            await rt.emit(MessageChunk("m", "hi"))
        await anyio.sleep_forever()

    assert await read_failing(chain(model=model).compile(timeout=0.01)) == ["m:hi", "m:discard"]


async def test_a_result_that_is_refused_discards():
    async def model(state, rt):
        await rt.emit(MessageChunk("m", "hi"))
        return {"n": "not a number"}

    assert await read_failing(chain(model=model).compile()) == ["m:hi", "m:discard"]


async def test_a_cancelled_sibling_is_discarded_and_a_finished_one_is_not():
    spoke = anyio.Event()

    async def slow(state, rt):
        await rt.emit(MessageChunk("slow", "hi"))
        spoke.set()
        await anyio.sleep_forever()

    async def fail(state):
        await spoke.wait()
        raise ValueError

    chunks = await read_failing(side_by_side(a=says("done"), b=slow, c=fail).compile())
    assert chunks == ["done:hi", "slow:hi", "slow:discard"]


async def test_a_fallback_speaks_after_the_discard():
    async def fallback(state, error, rt):
        await rt.emit(MessageChunk("m", "sorry"))

    graph = StateGraph(State).add_node("model", say_and_fail, on_failure=fallback)
    assert await read(graph.add_edge(START, "model").compile()) == ["m:hi", "m:discard", "m:sorry"]


async def test_the_messages_of_earlier_steps_stand():
    assert await read_failing(chain(a=says("a"), b=raises(ValueError())).compile()) == ["a:hi"]


async def test_a_retried_subgraph_keeps_the_messages_of_the_steps_that_it_does_not_repeat():
    child = chain(a=says("a"), b=fails_once()).compile()
    assert await read(chain(child=child).compile(retry=AT_ONCE)) == ["a:hi"]


async def test_a_retried_node_withdraws_the_messages_of_the_graph_that_it_calls_again():
    child = chain(a=says("a"), b=fails_once()).compile()
    chunks = await read(chain(caller=calling(child)).compile(retry=AT_ONCE))
    assert chunks == ["a:hi", "a:discard", "a:hi"]


async def test_a_subgraph_that_its_fallback_replaces_has_all_its_messages_discarded():
    async def fallback(state, error):
        return await idle(state)

    child = chain(a=says("a"), b=say_and_fail).compile()
    graph = StateGraph(State).add_node("child", child, on_failure=fallback)
    chunks = await read(graph.add_edge(START, "child").compile())
    assert chunks == ["a:hi", "m:hi", "m:discard", "a:discard"]


async def test_a_question_is_no_failure(store):
    async def model(state, rt):
        await rt.emit(MessageChunk("m", "hi"))
        await rt.interrupt("go on")

    assert await read(chain(model=model).compile(store=store)) == ["m:hi"]


async def test_a_task_that_will_run_again_since_its_result_cannot_be_stored_is_discarded(store):
    async def model(state, rt):
        await rt.emit(MessageChunk("m", "hi"))
        return {"log": [object()]}

    app = chain(model=model).compile(store=store, check_types=False)
    assert await read_failing(app) == ["m:hi", "m:discard"]
