"""`history`, `get_state(at=, namespace=)`, `update_state` and `fork`."""

import pytest

from stepstream import (
    END,
    START,
    GraphError,
    Overwrite,
    ResumeError,
    Send,
    StateGraph,
    ThreadConflictError,
    UpdateError,
)
from tests.engine.durable.graphs import (
    Boom,
    State,
    answering,
    as_call,
    as_node,
    asks,
    keys,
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


async def test_history_gives_each_checkpoint_newest_first(app):
    await app.invoke({}, thread="t")
    await app.update_state("t", {"log": ["mine"]})
    history = await app.history("t")
    assert [(r.checkpoint_id, r.step, r.status, r.next, r.state.log) for r in history] == [
        (4, 2, "completed", (), ["a", "b", "mine"]),
        (3, 2, "completed", (), ["a", "b"]),
        (2, 1, "paused", ("b",), ["a"]),
        (1, 0, "paused", ("a",), []),
    ]
    for result in history:
        assert standing(await app.get_state("t", at=result.checkpoint_id)) == standing(result)
    assert await app.history("unknown") == []


async def test_history_starts_with_where_the_thread_stands(store):
    app = line(a=logs("a"), child=as_node(line(b=logs("b"), ask=asks("q")))).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    latest, first = await app.history("t")
    assert (standing(latest), first.next) == (standing(waiting), ("a",))


async def test_a_long_history_can_be_read_whole_or_in_pages(store):
    async def tick(state):
        return {"n": state.n + 1, "log": [state.n]}

    app = loop(tick, 300).compile(store=store)
    await app.invoke({}, thread="t", durability="exit")
    expected = [State(list(range(n)), n) for n in range(300, -1, -1)]
    assert [result.state async for result in app.history("t")] == expected
    paged, before = [], None
    while page := await app.history("t", before=before, limit=70):
        paged, before = paged + page, page[-1].checkpoint_id
    assert [result.state for result in paged] == expected


async def test_a_state_that_was_read_is_the_callers_to_change(app):
    (await app.invoke({"value": {"k": []}}, thread="t")).state.value["k"].append(1)
    newest, older = await app.history("t", limit=2)
    newest.state.value["k"].append(2)
    assert older.state.value == (await app.invoke({}, thread="t")).state.value == {"k": []}


@pytest.mark.parametrize("at", [0, 4, -1, "2", True])
async def test_an_unknown_checkpoint_is_refused_with_the_range(app, at):
    await app.invoke({}, thread="t")
    for call in (app.get_state, app.fork):
        with pytest.raises(ResumeError, match="from 1 to 3"):
            await call("t", at=at)


async def test_a_thread_is_not_completed_before_its_input(app):
    await app.invoke({}, thread="t", metadata={"user": "ann"})
    assert (await app.get_state("t", at=1)).status != "completed"


async def test_a_subgraph_in_progress_is_read_by_its_interrupts_namespace(store, restart):
    inner = line(a=logs("a"), ask=asks("q"))
    graph = StateGraph(State).add_node("outer", as_node(line(inner=as_node(inner))))
    graph.add_conditional_edges(
        START, lambda s: [Send("outer", {"n": 1}), Send("outer", {"n": 2}, key="k")]
    )
    app = graph.compile(store=store)
    waiting = await app.invoke({}, thread="t")
    app = await restart(app)
    assert [i.namespace for i in waiting.interrupts] == [("outer:0", "inner"), ("outer:k", "inner")]
    for n, interrupt in enumerate(waiting.interrupts, 1):
        below = await app.get_state("t", namespace=interrupt.namespace)
        assert (below.state, below.next, below.interrupts) == (
            State(["a"], n),
            ("ask",),
            (interrupt,),
        )
    with pytest.raises(ResumeError, match="Did you mean 'inner'"):
        await app.get_state("t", namespace=("outer:0", "iner"))


async def test_a_finished_subgraph_is_read_at_an_earlier_checkpoint(store):
    app = line(child=as_node(line(a=logs("a"), ask=asks("q")))).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    await app.invoke(answering(waiting, q=1), thread="t")
    with pytest.raises(ResumeError, match="at="):
        await app.get_state("t", namespace=["child"])
    below = await app.get_state("t", at=waiting.checkpoint_id, namespace=["child"])
    assert (below.status, below.state.log) == ("waiting", ["a"])


async def test_a_called_graphs_state_is_read_as_a_dict(store):
    app = line(call=as_call(line(a=logs("a"), ask=asks("q")))).compile(store=store)
    await app.invoke({}, thread="t")
    below = await app.get_state("t", namespace=["call"])
    assert below.state == {"log": ["a"], "n": 0, "value": None}


async def test_an_update_goes_through_reducers_and_keeps_what_is_next(app, restart):
    await app.invoke({}, thread="t", steps=1)
    updated = await app.update_state("t", {"log": ["mine"], "n": 5})
    assert (updated.state, updated.next) == (State(["a", "mine"], 5), ("b",))
    app = await restart(app)
    assert standing(await app.get_state("t")) == standing(updated)
    assert (await app.invoke(None, thread="t")).state.log == ["a", "mine", "b"]


async def test_the_next_run_sees_an_update_to_a_completed_thread(app):
    await app.invoke({}, thread="t")
    await app.update_state("t", {"log": Overwrite(["mine"])})
    result = await app.invoke({}, thread="t")
    assert result.state.log == (await app.get_state("t")).state.log == ["mine", "a", "b"]


async def test_an_update_keeps_open_questions_stored_results_and_effects(store, restart):
    paid = []

    async def ask(state, rt):
        await rt.once("pay", paid.append, state.n)
        return {"log": [(await rt.interrupt("q"), state.n)]}

    app = side_by_side(ask=ask, b=logs("b")).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    updated = await app.update_state("t", {"n": 5, "log": ["mine"]})
    assert (updated.interrupts, updated.next) == (waiting.interrupts, ("ask",))
    app = await restart(app)
    await app.invoke(answering(waiting, q="yes"), thread="t")
    assert ((await app.get_state("t")).state.log, paid) == (["mine", ("yes", 5), "b"], [0])


async def test_an_update_while_a_subgraph_waits_is_not_lost(store):
    app = line(child=as_node(line(a=logs("a"), ask=asks("q")))).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    await app.update_state("t", {"n": 5, "log": ["mine"]})
    await app.invoke(answering(waiting, q="yes"), thread="t")
    assert (await app.get_state("t")).state == State(["mine", "a", "yes"], 5)


@pytest.mark.parametrize(
    ("goto", "log"),
    [("a", "aab"), (END, "a"), ([], "a"), (["b", Send("b")], "abb")],
    ids=str,
)
async def test_goto_replaces_what_was_next(app, restart, goto, log):
    await app.invoke({}, thread="t", steps=1)
    await app.update_state("t", goto=goto)
    assert (await (await restart(app)).invoke(None, thread="t")).state.log == [*log]


async def test_goto_keeps_stored_results_and_drops_questions(store):
    app = side_by_side(ask=asks("q"), b=logs("b")).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    await app.update_state("t", {"log": ["mine"]}, goto=END)
    ended = await app.get_state("t")
    assert (ended.status, ended.state.log) == ("completed", ["b", "mine"])
    with pytest.raises(ResumeError):
        await app.invoke(answering(waiting, q=1), thread="t")


async def test_goto_past_a_failed_branch_keeps_what_has_reached_its_join(store):
    graph = side_by_side(a=logs("a"), b=logs("b")).add_edge("b", "c").add_edge("c", "d")
    graph.add_node("c", logs("c", fails=9)).add_node("d", logs("d")).add_node("z", logs("z"))
    app = graph.add_edge(["a", "d"], "z").compile(store=store)
    with pytest.raises(Boom):
        await app.invoke({}, thread="t")
    await app.update_state("t", goto="d")
    assert (await app.invoke(None, thread="t")).state.log == ["a", "b", "d", "z"]


async def test_an_update_can_seed_a_new_thread(app):
    await app.update_state("t", {"log": ["seed"]})
    assert (await app.invoke({}, thread="t")).state.log == ["seed", "a", "b"]


@pytest.mark.parametrize(
    ("update", "goto", "error"),
    [
        ({"logs": []}, None, UpdateError),
        ({"n": "text"}, None, UpdateError),
        ({"value": object()}, "a", UpdateError),
        ({"n": 1}, "nowhere", GraphError),
    ],
)
async def test_a_wrong_update_changes_nothing(app, update, goto, error):
    await app.invoke({}, thread="t", steps=1)
    before = await records(app)
    with pytest.raises(error):
        await app.update_state("t", update, goto)
    assert await records(app) == before
    assert (await app.invoke(None, thread="t")).state == State(["a", "b"])


async def test_a_running_thread_cannot_be_updated(store):
    async def meddle(state, rt):
        await app.update_state(rt.thread, {"n": 1})

    app = line(meddle=meddle).compile(store=store)
    with pytest.raises(ThreadConflictError):
        await app.invoke({})


async def test_a_fork_goes_its_own_way_from_a_checkpoint(app):
    source = await app.invoke({}, thread="t")
    fork = await app.fork("t", at=2)
    assert (fork.state.log, fork.next) == (["a"], ("b",))
    await app.update_state(fork.thread, {"log": ["what if"]})
    assert (await app.invoke(None, thread=fork.thread)).state.log == ["a", "what if", "b"]
    assert [r.checkpoint_id for r in await app.history(fork.thread)] == [4, 3, 2, 1]
    assert standing(await app.get_state("t")) == standing(source)


async def test_a_fork_at_a_question_takes_another_answer_and_repeats_no_effect(store):
    paid = []

    async def ask(state, rt):
        await rt.once("pay", paid.append, 1)
        return {"log": [await rt.interrupt("q")]}

    app = line(child=as_node(line(ask=ask))).compile(store=store)
    waiting = await app.invoke({}, thread="t")
    await app.invoke(answering(waiting, q="yes"), thread="t")
    fork = await app.fork("t", at=waiting.checkpoint_id, to="other")
    assert (fork.thread, keys(fork)) == ("other", ["q"])
    assert (await app.invoke(answering(fork, q="no"), thread="other")).state.log == ["no"]
    assert ((await app.get_state("t")).state.log, paid) == (["yes"], [1])


async def test_a_thread_can_be_continued_from_any_of_its_records(store):
    inner = side_by_side(b=logs("b"), c=as_call(line(c=logs("c"), d=logs("d"))))
    app = line(a=logs("a"), inner=as_node(inner), z=logs("z")).compile(store=store)
    whole = await app.invoke({}, thread="t")
    for at in range(1, whole.checkpoint_id + 1):
        fork = await app.fork("t", at=at)
        await app.invoke(None, thread=fork.thread)
        assert (await app.get_state(fork.thread)).state == whole.state


async def test_a_fork_needs_a_source_and_a_free_id(app):
    await app.invoke({}, thread="t")
    with pytest.raises(ResumeError, match="no thread 'typo'"):
        await app.fork("typo")
    with pytest.raises(ThreadConflictError, match="'t' exists"):
        await app.fork("t", to="t")
