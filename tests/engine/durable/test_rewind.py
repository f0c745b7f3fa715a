"""`rewind`: going on from a past checkpoint in the same thread."""

import pytest
from msgspec import Struct

from stepstream import GraphError, ResumeError, open_store
from stepstream.checkpoint import replicate
from stepstream.checkpoint.format.fold import Fold
from tests.engine.durable.graphs import (
    NESTINGS,
    answering,
    asks,
    count,
    line,
    logs,
    loop,
    records,
    side_by_side,
    standing,
)


@pytest.fixture
def app(store):
    return line(a=logs("a"), b=logs("b")).compile(store=store)


def branch(history):
    """The ids from where the thread stands back to its start."""
    parents = {past.checkpoint_id: past.parent_id for past in history}
    ids = [history[0].checkpoint_id]
    while parents[ids[-1]] is not None:
        ids.append(parents[ids[-1]])
    return ids


async def test_the_thread_goes_on_from_the_past_and_both_branches_can_be_read(app, restart):
    old = await app.invoke({}, thread="t")
    rewound = await app.rewind("t", to=2)
    assert (rewound.state.log, rewound.next, rewound.reason) == (["a"], ("b",), "rewound")
    assert standing(await app.get_state("t")) == standing(rewound)

    await app.update_state("t", {"log": ["edit"]})
    new = await app.invoke(None, thread="t")
    assert (new.state.log, new.step) == (["a", "edit", "b"], old.step + 1)
    app = await restart(app)
    history = await app.history("t")
    assert branch(history) == [6, 5, 4, 2, 1]
    assert standing(history[3]) == standing(old)

    assert (await app.rewind("t", to=old.checkpoint_id)).state == old.state
    assert branch(await app.history("t")) == [7, 3, 2, 1]


async def test_the_next_run_does_not_start_from_the_cached_old_branch(app, tmp_path):
    await app.invoke({}, thread="t")
    async with open_store(tmp_path / "runs.db") as another_process:
        await app.with_store(another_process).rewind("t", to=1)
    assert (await app.invoke({}, thread="t")).state.log == ["a", "b"]


@pytest.mark.parametrize("nest", NESTINGS)
@pytest.mark.parametrize("to", ["the start", "the question", "the answer"])
async def test_no_task_id_answer_or_once_result_is_used_again(store, nest, to):
    paid = []

    async def ask(state, rt):
        await rt.once("pay", paid.append, rt.task_id)
        return {"log": [await rt.interrupt("q")]}

    app = line(inner=nest(line(ask=ask))).compile(store=store)
    first = await app.invoke({}, thread="t")
    await app.invoke(answering(first, q="yes"), thread="t")
    ids = {"the start": 1, "the question": first.checkpoint_id}

    rewound = await app.rewind("t", to=ids.get(to, first.checkpoint_id + 1))

    assert (rewound.status, rewound.interrupts) == ("paused", ())
    second = await app.invoke(None, thread="t")
    with pytest.raises(ResumeError, match="no open interrupt"):
        await app.invoke(answering(first, q="yes"), thread="t")
    assert (await app.invoke(answering(second, q="no"), thread="t")).state.log == ["no"]
    assert len(set(paid)) == len(paid) == 2


async def test_tasks_that_had_finished_at_the_target_do_not_run_again(store):
    ran = []
    app = side_by_side(ask=asks("q"), b=logs("b", ran)).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    assert (await app.rewind("t", to=waiting.checkpoint_id)).next == ("ask",)
    again = await app.invoke(None, thread="t")
    assert ((await app.invoke(answering(again, q=1), thread="t")).state.log, ran) == (
        [1, "b"],
        ["b"],
    )


async def test_the_thread_keeps_todays_metadata(app):
    first = await app.invoke({}, thread="t", metadata={"owner": "ann"})
    await app.invoke({}, thread="t", metadata={"owner": "bob"})
    await app.rewind("t", to=first.checkpoint_id)
    await app.store.prune("t")
    async with open_store(":memory:") as replica:
        await replicate(app.store, replica)
        assert (await replica.info("t")).metadata == {"owner": "bob"}


@pytest.mark.parametrize(
    ("thread", "to", "error", "message"),
    [
        ("typo", 1, ResumeError, "no thread 'typo'"),
        ("t", 9, ResumeError, "from 1 to 4"),
        ("t", "2", ResumeError, "from 1 to 4"),
        ("t", 1, ResumeError, "no state yet"),
        ("t", None, GraphError, "needs to="),
        (7, 1, GraphError, "must be text"),
    ],
)
async def test_a_refused_rewind_changes_nothing(app, thread, to, error, message):
    await app.invoke({}, thread="t", metadata={"first record": True})
    before = await records(app)
    with pytest.raises(error, match=message):
        await app.rewind(thread, to=to)
    assert await records(app) == before
    assert (await app.invoke({}, thread="t")).status == "completed"


async def test_a_state_that_no_longer_fits_is_not_rewound_to(app):
    class Narrow(Struct):
        value: int = 0

    await app.invoke({"value": "text"}, thread="t")
    await app.update_state("t", {"value": 1})
    narrow = line(Narrow, a=lambda state: None).compile(store=app.store)
    with pytest.raises(ResumeError, match="no longer fits"):
        await narrow.rewind("t", to=1)
    assert (await narrow.get_state("t")).state.value == 1


async def test_a_rewind_folds_little_of_a_long_history_and_a_fork_none(store, monkeypatch):
    app = loop(count, 1000).compile(store=store)
    for _ in range(5):
        await app.invoke({"n": 0}, thread="t", durability="async")
    folded, apply = [], Fold.apply
    monkeypatch.setattr(Fold, "apply", lambda *args: (folded.append(1), apply(*args)))

    copy = await store.fork("t", at=4000)
    assert folded == []
    assert (await app.rewind("t", to=4000)).state.n == 996
    assert 0 < len(folded) < 1000
    assert (await app.get_state(copy)).state.n == 996


def test_the_blocking_calls(tmp_path):
    inner = line(a=logs("a"), b=logs("b")).compile()
    app = line(inner=inner).compile(store=open_store(tmp_path / "runs.db")).sync
    app.invoke({}, thread="t")
    _, between, _ = app.history("t", namespace=["inner"])
    app.rewind("t", to=between.checkpoint_id)
    app.update_state("t", {"log": ["mine"]}, namespace=["inner"])
    assert app.invoke(None, thread="t").state.log == ["a", "mine", "b"]
