"""However a run is stopped, going on from the store ends as if it never had been."""

from contextlib import suppress

import anyio
import pytest
from hypothesis import reject, strategies as st

from stepstream import Resume, open_store

from .graphs import INPUT, build, graphs
from .harness import for_all, store_path
from .reference import TwoWrites, states_of

pytestmark = pytest.mark.slow

stops = st.tuples(
    st.sampled_from(["steps", "cancel", "leave", "fail", "interrupt", "pause"]), st.integers(1, 5)
)


class Planned(Exception):
    pass


class Saboteur:
    """Runs a thread, and stops each run in the way it is told, at the nth step, part or task."""

    def __init__(self):
        self.stored = set()
        self.repeated = []
        self.asking = set()

    async def run(self, app, given, how, nth, durability):
        self.how, self.countdown = how, nth
        parts = app.stream(
            given,
            thread="t",
            context=self.at_top_of_task,
            steps=nth if how == "steps" else None,
            durability=durability,
        )
        with suppress(Planned), anyio.CancelScope() as self.scope:
            async with parts:
                async for part in parts:
                    if part.type == "updates":
                        self.see_stored(part.task)
                    if how == "leave" and part.seq + 1 == nth:
                        break

    def see_stored(self, task):
        if task in self.stored:
            self.repeated.append(f"{task} emitted again")
        self.stored.add(task)

    async def at_top_of_task(self, rt):
        """Returns whether the task is to ask for a pause."""
        if rt.task_id in self.stored:
            self.repeated.append(f"{rt.task_id} ran again")
        self.countdown -= 1
        how = self.how if self.countdown == 0 else None
        if how == "fail":
            raise Planned
        if how == "cancel":
            self.scope.cancel()
            await anyio.sleep_forever()
        if how == "interrupt" or rt.task_id in self.asking:
            self.asking.add(rt.task_id)
            assert await rt.interrupt("who are you?", rt.task_id) == rt.task_id
        return how == "pause"


@for_all(
    80,
    spec=graphs(),
    stops=st.lists(stops, min_size=1, max_size=5),
    durability=st.sampled_from(["sync", "async", "exit"]),
    on_error=st.sampled_from(["cancel", "finish"]),
)
async def test_a_thread_that_was_stopped_ends_like_one_that_never_was(
    spec, stops, durability, on_error
):
    try:
        expected = states_of(spec, INPUT)
    except TwoWrites:
        reject()
    graph, saboteur, given = build(spec, on_error=on_error), Saboteur(), INPUT

    with store_path() as path:
        for how, nth in [*stops, ("never", 0)]:
            async with open_store(path) as store:
                app = graph.with_store(store)
                if questions := (await app.get_state("t")).interrupts:
                    given = Resume({question.id: question.value for question in questions})
                await saboteur.run(app, given, how, nth, durability)
                given = None

        async with open_store(path) as store:
            history = await graph.with_store(store).history("t")

    assert history[0].status == "completed"
    assert [checkpoint.state for checkpoint in reversed(history)] == expected
    assert saboteur.repeated == []


@for_all(40, spec=graphs(), picks=st.lists(st.integers(0, 10_000), min_size=1, max_size=3))
async def test_a_thread_that_is_rewound_to_any_record_ends_the_same_with_new_tasks(spec, picks):
    try:
        expected = states_of(spec, INPUT)[-1]
    except TwoWrites:
        reject()
    task_ids = []

    async def note(rt):
        task_ids.append(rt.task_id)

    async with open_store(":memory:") as store:
        app = build(spec).with_store(store)
        result = await app.invoke(INPUT, thread="t", context=note)
        for pick in picks:
            await app.rewind("t", to=pick % result.checkpoint_id + 1)
            result = await app.invoke(None, thread="t", context=note)
            assert result.state == (await app.get_state("t")).state == expected
    assert len(set(task_ids)) == len(task_ids)
