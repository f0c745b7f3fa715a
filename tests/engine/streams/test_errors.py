"""A run that fails ends with an error part, and then raises."""

import asyncio
import dataclasses

import anyio
import pytest

from stepstream import (
    ErrorPart,
    Failure,
    ResumeError,
    StepLimitError,
    StepstreamError,
    ThreadConflictError,
    UpdateError,
)
from tests.engine.streams.graphs import (
    ALL_MODES,
    PLACES,
    Sleeper,
    chain,
    collect,
    collect_failing,
    count,
    cycle,
    raises,
    side_by_side,
)


@pytest.mark.parametrize("modes", [[], "custom", ALL_MODES])
async def test_the_error_part_comes_last_in_any_mode_and_then_the_exception(modes, store):
    error = ValueError("no luck")
    app = chain(a=count, bad=raises(error)).compile(store=store)
    stream = app.stream({}, modes=modes, buffer=1)
    (*earlier, last), raised = await collect_failing(stream)
    failure = Failure("ValueError", "no luck", "bad")
    assert last == ErrorPart(failure, (), "bad", "2:bad", attempt=1, step=2, seq=len(earlier))
    assert raised is error
    assert error.__notes__ == ["Raised by node 'bad' in step 2."]
    assert (stream.result.status, stream.result.reason) == ("paused", "error")


@pytest.mark.parametrize("place", PLACES)
async def test_the_exception_is_the_nodes_own_from_any_depth(place):
    error, where = KeyError("gone"), []

    async def fail(state, rt):
        where.append((rt.namespace, rt.node, rt.task_id))
        raise error

    parts, raised = await collect_failing(PLACES[place](fail).compile().stream({}, modes=[]))
    assert raised is error
    assert [(part.namespace, part.node, part.task) for part in parts] == where
    assert len(error.__notes__) == 1


async def test_two_failures_raise_one_of_them_with_a_note_of_the_other():
    first = ValueError("first")
    app = side_by_side(a=raises(first), b=raises(KeyError("second"))).compile(on_error="finish")
    [part], raised = await collect_failing(app.stream({}))
    assert (part.node, raised) == ("a", first)
    assert "'b' failed too" in first.__notes__[-1]


async def test_a_nodes_own_exception_group_stays_as_it_is():
    group = ExceptionGroup("mine", [ValueError()])
    _, raised = await collect_failing(side_by_side(a=count, b=raises(group)).compile().stream({}))
    assert raised is group


async def test_a_reader_that_stops_at_the_error_part_sees_no_exception():
    app = chain(bad=raises(ValueError())).compile()
    async with app.stream({}) as parts:
        assert (await anext(parts)).type == "error"
    async for part in app.stream({}):
        assert part.type == "error"
        break


async def test_inside_a_block_the_read_after_the_error_part_raises():
    async with chain(bad=raises(ValueError("no luck"))).compile().stream({}) as parts:
        await anext(parts)
        with pytest.raises(ValueError, match="no luck"):
            await anext(parts)


async def test_a_nodes_stop_async_iteration_cannot_pass_for_the_streams_end():
    error = StopAsyncIteration()  # as `await anext(tokens)` raises when there are none
    [part], raised = await collect_failing(chain(bad=raises(error)).compile().stream({}))
    assert part.data.kind == "StopAsyncIteration"
    assert raised.__cause__ is error


@dataclasses.dataclass(frozen=True)
class FrozenError(Exception):
    code: int


class UnprintableError(Exception):
    def __str__(self):
        return self.attribute_that_was_never_set


@pytest.mark.parametrize("make", [lambda: FrozenError(7), UnprintableError], ids=["frozen", "str"])
def test_an_awkward_exception_still_reaches_the_reader(make, anyio_backend):
    error = make()

    async def main():
        with anyio.fail_after(2):
            return await collect_failing(chain(bad=raises(error)).compile().stream({}))

    [part], raised = anyio.run(main, backend=anyio_backend)
    assert (part.data.kind, part.node) == (type(error).__name__, "bad")
    assert raised is error


async def test_a_router_that_raises_is_named():
    graph = chain(a=count).add_conditional_edges("a", lambda state: 1 / 0)
    parts, raised = await collect_failing(graph.compile().stream({}, modes=[]))
    assert [(part.data.kind, part.node, part.step) for part in parts] == [
        ("ZeroDivisionError", "a", 1)
    ]
    assert raised.__notes__ == ["Raised by the router after 'a' in step 1."]


async def test_an_error_of_no_node_has_a_part_too():
    app = cycle(count, until=10).compile(max_steps=2)
    parts, raised = await collect_failing(app.stream({}))
    assert [part.type for part in parts] == ["updates", "updates", "error"]
    assert parts[-1].data == Failure("StepLimitError", str(raised), None)
    assert isinstance(raised, StepLimitError)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_node_that_awaits_a_cancelled_future_fails_the_run(anyio_backend):
    async def wait(state):
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    [part], raised = await collect_failing(chain(wait=wait).compile().stream({}))
    assert part.node == "wait"
    assert isinstance(raised, StepstreamError)


@pytest.mark.parametrize(("given", "kind"), [({"m": 1}, UpdateError), (None, ResumeError)])
async def test_an_error_before_the_run_starts_raises_with_no_part(given, kind, store):
    app = chain(a=count).compile(store=store)
    parts, raised = await collect_failing(app.stream(given, modes=ALL_MODES, thread="t"))
    assert (parts, type(raised)) == ([], kind)
    with pytest.raises(kind):
        async with app.stream(given, thread="t"):
            pytest.fail("The block was entered")


async def test_a_stream_on_a_busy_thread_raises_with_no_part(store):
    app = chain(a=Sleeper()).compile(store=store)
    async with app.stream({}, thread="t"):
        parts, raised = await collect_failing(app.stream({}, modes=ALL_MODES, thread="t"))
    assert (parts, type(raised)) == ([], ThreadConflictError)


async def test_a_stream_cannot_be_read_twice():
    app = chain(a=count).compile()
    bare = app.stream({})
    await collect(bare)
    async with app.stream({}) as entered:
        await collect(entered)
        with pytest.raises(StepstreamError, match="only once"):
            await collect(entered)
    for stream in (bare, entered):
        with pytest.raises(StepstreamError, match="only once"):
            await collect(stream)
