"""What a node does while it is being cancelled cannot hang its run, or keep it going."""

import asyncio
from contextlib import suppress

import anyio
import pytest

from stepstream import START, Retry, StateGraph, StepstreamError
from tests.engine.streams.graphs import PLACES, State, chain, turns


@pytest.mark.parametrize("buffer", [1, 16])
@pytest.mark.parametrize("place", ["root", "beside another", "streamed graph"])
async def test_a_shielded_emit_does_not_wait_for_a_reader_that_has_left(place, buffer):
    gave_up = []
    app = PLACES[place](says_goodbye(gave_up)).compile()
    async with app.stream({}, modes="custom", buffer=buffer) as parts:
        await anext(parts)
    assert gave_up == [False]


async def test_a_shielded_emit_does_not_wait_for_a_node_that_has_stopped_reading():
    gave_up = []
    child = chain(polite=says_goodbye(gave_up)).compile()

    async def peek(state):
        async with child.stream({}, modes="custom", buffer=1) as parts:
            await anext(parts)

    await chain(peek=peek).compile().invoke({})
    assert gave_up == [False]


def says_goodbye(gave_up):
    """A node that emits as it is cancelled, and notes in `gave_up` whether that hung."""

    async def polite(state, rt):
        try:
            await rt.emit("hello")
            await anyio.sleep_forever()
        finally:
            with anyio.move_on_after(2, shield=True) as scope, suppress(StepstreamError):
                for _ in range(3):
                    await rt.emit("goodbye")
            gave_up.append(scope.cancelled_caught)

    return polite


def with_failing_cleanup(calls, policy):
    """A graph whose node turns its cancellation into an error, as a closing connection can."""

    async def fetch(state, rt):
        calls.append("fetch")
        if rt.attempt == 1:
            try:
                await rt.emit("connected")
                await anyio.sleep_forever()
            finally:
                raise ConnectionError

    async def fallback(state, error):
        calls.append("fallback")

    options = {"retry": Retry(delay=0)} if policy == "retry" else {"on_failure": fallback}
    return StateGraph(State).add_node(fetch, **options).add_edge(START, "fetch")


@pytest.mark.parametrize("policy", ["retry", "on_failure"])
async def test_an_error_in_cleanup_is_not_recovered_from_once_the_reader_has_left(policy, store):
    calls = []
    app = with_failing_cleanup(calls, policy).compile(store=store)
    async with app.stream({}, modes="custom", thread="t") as parts:
        await anext(parts)
    assert calls == ["fetch"]
    assert (await app.get_state("t")).next == ("fetch",)


@pytest.mark.parametrize("policy", ["retry", "on_failure"])
async def test_an_error_in_cleanup_is_not_recovered_from_in_a_cancelled_scope(policy):
    calls = []
    app = with_failing_cleanup(calls, policy).compile()

    async def run():
        with suppress(ConnectionError):
            await app.invoke({})

    async with anyio.create_task_group() as group:
        group.start_soon(run)
        await turns()
        group.cancel_scope.cancel()
    assert calls == ["fetch"]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("policy", ["retry", "on_failure"])
async def test_an_error_in_cleanup_does_not_undo_asyncios_cancellation(policy, anyio_backend):
    calls = []
    task = asyncio.create_task(with_failing_cleanup(calls, policy).compile().invoke({}))
    await turns()
    task.cancel()
    with pytest.raises((asyncio.CancelledError, ConnectionError)):
        await task
    assert calls == ["fetch"]
