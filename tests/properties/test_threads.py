"""A state machine does all that can be done to threads, and holds the store against a model."""

import operator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import Annotated, TypedDict

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from stepstream import (
    START,
    Resume,
    ResumeError,
    StateGraph,
    ThreadConflictError,
    open_store,
)
from stepstream.checkpoint import replicate

from .harness import loops, searching, store_path

pytestmark = pytest.mark.slow


class State(TypedDict):
    items: Annotated[list[str], operator.add]
    todo: int
    asks: bool
    ballast: bytes


async def work(state, rt):
    """Counts down. Its ballast makes the store take a snapshot every few steps."""
    if rt.context:
        await rt.context(state)
    todo = state["todo"]
    return {"items": [f"work {todo}"], "todo": todo - 1, "ballast": bytes([todo]) * 8000}


async def ask(state, rt):
    return {"items": [await rt.interrupt("word", None, answer=str)]}


async def note(state):
    return {"items": ["note"]}


def route(state):
    return ["work"] if state["todo"] else ["ask", "note"] if state["asks"] else []


graph = StateGraph(State).add_node(work).add_node(ask).add_node(note)
graph.add_conditional_edges(START, route).add_conditional_edges("work", route)
APP = graph.compile()


@dataclass(frozen=True)
class Point:
    """The model of a checkpoint. While `waiting`, `ask` has asked and `note` has finished."""

    items: tuple[str, ...] = ()
    todo: int = 0
    asks: bool = False
    waiting: bool = False
    noted: bool = False
    """Whether `note` has finished. A rewind keeps that, and drops the question."""
    back: int = 1
    """How many checkpoints before this one its parent is."""

    def plus(self, *items, **changes):
        return replace(self, items=self.items + items, **{"back": 1, **changes})


@dataclass
class Thread:
    """The model of a thread."""

    points: list[Point]
    waiting: bool = False

    @property
    def now(self):
        return self.points[-1]

    @property
    def noted(self):
        return self.waiting or self.now.noted

    @property
    def status(self):
        return "waiting" if self.waiting else "paused" if self.next else "completed"

    @property
    def next(self):
        return ("ask",) if self.noted else tuple(route(vars(self.now)))

    def start(self, todo, asks):
        kept = ["note"] if self.points and self.noted else []
        before = self.now if self.points else Point()
        changes = {"todo": todo, "asks": asks, "waiting": False, "noted": False}
        self.points.append(before.plus(*kept, "input", **changes))
        self.waiting = False

    def advance(self, steps=None):
        taken = 0
        while self.now.todo and taken != steps:
            self.points.append(self.now.plus(f"work {self.now.todo}", todo=self.now.todo - 1))
            taken += 1
        self.waiting |= self.now.asks and taken != steps

    def answer(self, word):
        self.points.append(self.now.plus(word, "note", asks=False, waiting=False, noted=False))
        self.waiting = False


NAMES = ["a", "b", "it's; \0 ü"]
names = st.sampled_from(NAMES)
picks = st.integers(0, 200)
limits = st.none() | st.integers(1, 4)
lengths = st.sampled_from([0, 1, 2, 3, 5, 12, 70])
durabilities = st.sampled_from(["sync", "async", "exit"])
has_threads = precondition(lambda self: self.model)


def on_loop(method):
    @wraps(method)
    def call(self, **arguments):
        self.portal.call(partial(method, self, **arguments))

    return call


class Threads(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.model = {}
        self.exits = ExitStack()

    @initialize(loop=loops)
    def open(self, loop):
        self.portal = self.exits.enter_context(start_blocking_portal(loop))
        self.path = self.exits.enter_context(store_path())
        self.store, self.replica = open_store(self.path), open_store(":memory:")
        self.exits.callback(lambda: self.portal.call(self.store.close))
        self.exits.callback(self.portal.call, self.replica.close)

    def teardown(self):
        self.exits.close()

    @property
    def app(self):
        return APP.with_store(self.store)

    def pick(self, which, among=None):
        name = (among or list(self.model))[which % len(among or self.model)]
        return name, self.model[name]

    def waiting(self):
        return [name for name, thread in self.model.items() if thread.waiting]

    @rule(name=names, todo=lengths, asks=st.booleans(), steps=limits, durability=durabilities)
    @on_loop
    async def run(self, name, todo, asks, steps, durability):
        thread = self.model.setdefault(name, Thread([]))
        given = {"items": ["input"], "todo": todo, "asks": asks, "ballast": b""}
        if thread.waiting:
            with pytest.raises(ResumeError):
                await self.app.invoke(given, thread=name)

        result = await self.app.invoke(
            given, thread=name, steps=steps, durability=durability, abandon=thread.waiting
        )

        thread.start(todo, asks)
        thread.advance(steps)
        assert_stands_at(result, thread)

    @has_threads
    @rule(which=picks, steps=limits)
    @on_loop
    async def go_on(self, which, steps):
        name, thread = self.pick(which)
        result = await self.app.invoke(None, thread=name, steps=steps)
        thread.advance(steps)
        assert_stands_at(result, thread)

    @rule(name=names, after=st.integers(0, 3), asks=st.booleans(), durability=durabilities)
    @on_loop
    async def run_and_cancel(self, name, after, asks, durability):
        async def meddle_then_cancel(state):
            if state["todo"] == 2:
                for change in (self.store.delete, self.store.prune, self.app.update_state):
                    with pytest.raises(ThreadConflictError):
                        await change(name)
                scope.cancel()
                await anyio.sleep_forever()

        given = {"items": ["input"], "todo": after + 2, "asks": asks, "ballast": b""}
        with anyio.CancelScope() as scope:
            await self.app.invoke(
                given, thread=name, context=meddle_then_cancel, durability=durability, abandon=True
            )

        thread = self.model.setdefault(name, Thread([]))
        thread.start(after + 2, asks)
        thread.advance(after)

    @precondition(waiting)
    @rule(which=picks, word=st.sampled_from(["yes", "no"]))
    @on_loop
    async def answer(self, which, word):
        name, thread = self.pick(which, self.waiting())
        [question] = (await self.app.get_state(name)).interrupts
        with pytest.raises(ResumeError):
            await self.app.invoke(Resume({question.id: 42}), thread=name)

        result = await self.app.invoke(Resume({question.id: word}), thread=name)

        thread.answer(word)
        assert_stands_at(result, thread)
        with pytest.raises(ResumeError):
            await self.app.invoke(Resume({question.id: word}), thread=name)

    @has_threads
    @rule(which=picks)
    @on_loop
    async def update(self, which):
        name, thread = self.pick(which)
        result = await self.app.update_state(name, {"items": ["update"]})
        thread.points.append(thread.now.plus("update", waiting=thread.waiting, noted=thread.noted))
        assert_stands_at(result, thread)

    @has_threads
    @rule(which=picks, back=picks)
    @on_loop
    async def rewind(self, which, back):
        name, thread = self.pick(which)
        back %= len(thread.points)
        history = await self.app.history(name, limit=back + 1)

        result = await self.app.rewind(name, to=history[back].checkpoint_id)

        target = thread.points[-1 - back]
        noted = target.noted if back else thread.noted
        thread.points.append(target.plus(waiting=False, noted=noted, back=back + 1))
        thread.waiting = False
        assert_stands_at(result, thread)
        assert result.step == history[0].step + bool(history[0].next)

    @has_threads
    @rule(which=picks, back=picks, to=names)
    @on_loop
    async def fork(self, which, back, to):
        name, thread = self.pick(which)
        back %= len(thread.points)
        at = (await self.app.history(name, limit=back + 1))[back].checkpoint_id
        if to in self.model:
            with pytest.raises(ThreadConflictError):
                await self.app.fork(name, at=at, to=to)
            return

        await self.app.fork(name, at=at, to=to)

        points = thread.points[: len(thread.points) - back]
        self.model[to] = Thread(points, points[-1].waiting if back else thread.waiting)

    @has_threads
    @rule(which=picks, keep=st.sampled_from([1, 2, 5, 30]))
    @on_loop
    async def prune(self, which, keep):
        name, thread = self.pick(which)
        await self.store.prune(name, keep=keep)
        del thread.points[:-keep]
        await assert_history(self.app, name, thread)

    @rule(name=names)
    @on_loop
    async def delete(self, name):
        assert await self.store.delete(name) == (self.model.pop(name, None) is not None)

    @rule()
    @on_loop
    async def reopen(self):
        await self.store.close()
        self.store = open_store(self.path)
        for name, thread in self.model.items():
            await assert_history(self.app, name, thread)

    @rule()
    @on_loop
    async def replicate(self):
        await replicate(self.store, self.replica)
        standby = APP.with_store(self.replica)
        await self.assert_holds_the_model(standby)
        for name, thread in self.model.items():
            await assert_history(standby, name, thread)

    @invariant()
    @on_loop
    async def the_store_holds_the_model(self):
        await self.assert_holds_the_model(self.app)

    async def assert_holds_the_model(self, app):
        listed = {info.thread: info.status for info in await app.store.threads()}
        assert listed == {name: thread.status for name, thread in self.model.items()}
        for name, thread in self.model.items():
            assert_stands_at(await app.get_state(name), thread)


def assert_stands_at(result, thread):
    assert (result.status, result.next) == (thread.status, thread.next)
    assert (tuple(result.state["items"]), result.state["todo"]) == (
        thread.now.items,
        thread.now.todo,
    )
    assert len(result.interrupts) == thread.waiting


async def assert_history(app, name, thread):
    history, points = await app.history(name), thread.points[::-1]
    assert [tuple(past.state["items"]) for past in history] == [point.items for point in points]
    for index, (past, point) in enumerate(zip(history, points, strict=True)):
        if index + point.back < len(history):  # or else its parent was pruned, if it had one
            assert past.parent_id == history[index + point.back].checkpoint_id


TestThreads = Threads.TestCase
TestThreads.settings = searching(20, stateful_step_count=30)
