"""Migrations reach unmerged results, `Send`s, joins, deferred tasks and waiting subgraphs."""

import operator
import uuid
from typing import Annotated, TypedDict

import anyio
import pytest

from stepstream import START, Command, Overwrite, Rename, Resume, ResumeError, Send, StateGraph
from tests.engine.durable.graphs import (
    answering,
    asks,
    kinds,
    line,
    logs,
    side_by_side,
    standing,
    writes,
)
from tests.engine.durable.test_deploys import LOG, assert_refused, version
from tests.engine.durable.test_migrations import NEW, OLD, RENAMINGS, refunds, rename_order

TEXTS, TOTAL = Annotated[list[str], operator.add], Annotated[int, operator.add]
BEFORE = version("State", ("notes", TEXTS, []), ("euros", TOTAL, 0), ("a", str, ""), ("b", str, ""))
AFTER = version(
    "State", ("lines", TEXTS, []), ("cents", TOTAL, 0), ("both", str, ""), ("id", str, "")
)


def reshape(fields):
    lines = ["title", *(note.upper() for note in fields["notes"][1:] if note != "noise")]
    both = fields["a"] + fields["b"]
    return {"lines": lines, "cents": fields["euros"] * 100, "both": both, "id": uuid.uuid4().hex}


async def wait(state, rt):
    await rt.interrupt("q")


async def interrupted_step(store, updates, migration):
    """A thread whose step has finished `updates` and waits, the newer graph, and the answer."""
    nodes = {f"n{index}": writes(**update) for index, update in enumerate(updates)}
    old = side_by_side(BEFORE, wait=wait, **nodes).compile(store=store)
    waiting = await old.invoke({"notes": ["head", "x"], "euros": 1, "a": "a"}, thread="t")
    new = side_by_side(AFTER, wait=wait, **dict.fromkeys(nodes, logs("must not run")))
    return new.compile(store=store, migrations=[migration]), answering(waiting, q=1)


@pytest.mark.parametrize(
    ("updates", "lines", "cents", "both"),
    [
        ([{"notes": ["y"]}, {"notes": ["z", "w"], "euros": 2}], "XYZW", 300, "a"),
        ([{"notes": ["head", "x"]}, {"euros": 1}], ["X", "HEAD", "X"], 200, "a"),
        ([{"notes": ["noise"]}, {"notes": ["y"]}, {"notes": []}], "XY", 100, "a"),
        ([{"a": "1"}, {"b": "2"}], "X", 100, "12"),
        ([{"notes": ["y"]}, {"notes": Overwrite(["head", "x"])}, {"a": "a"}], "X", 100, "a"),
    ],
)
async def test_unmerged_results_merge_as_they_would_have(store, updates, lines, cents, both):
    app, answer = await interrupted_step(store, updates, reshape)
    state = (await app.invoke(answer, thread="t")).state
    assert (state.lines, state.cents, state.both) == (["title", *lines], cents, both)


async def test_new_input_keeps_migrated_results(store):
    app, _ = await interrupted_step(store, [{"notes": ["y"], "euros": 2}], reshape)
    state = (await app.invoke({}, thread="t", abandon=True, steps=0)).state
    assert (state.lines, state.cents) == (["title", "X", "Y"], 300)


@pytest.mark.parametrize(
    ("migration", "naming"),
    [
        (lambda fields: {"cents": fields["euros"] * 100 + 50}, "'euros'.*cannot be told apart"),
        (lambda fields: {"both": "".join(fields["notes"])}, "'notes'.*no reducer"),
    ],
)
async def test_a_write_that_cannot_be_migrated_by_itself_is_refused(store, migration, naming):
    app, answer = await interrupted_step(store, [{"euros": 2, "notes": ["y"]}], migration)
    await assert_refused(app, answer, f"written to {naming}")


@pytest.mark.parametrize("migration", RENAMINGS)
@pytest.mark.parametrize("defer", [False, True])
async def test_sends_are_migrated(store, migration, defer):
    class Job(TypedDict):
        order: str

    def release(state, args, *migrations):
        def own(job: Job):
            return {"log": [job]}

        graph = side_by_side(state, fan=lambda _: Command(goto=args), ask=wait)
        graph.add_node("pay", lambda arg: {"log": [arg]}, defer=defer).add_node(own)
        graph.add_node("more", wait).add_edge("ask", "more")
        return graph.compile(store=store, migrations=migrations)

    args = [{"order": "A1"}, {"order": "B2", "n": 1}, OLD(order="C3"), "D4"]
    sends = [Send("own", {"order": "E5"}), *(Send("pay", arg) for arg in args)]
    result = await release(OLD, sends).invoke({"order": "A1"}, thread="t")
    if defer:
        result = await release(OLD, sends).invoke(answering(result, q=1), thread="t")
    app = release(NEW, [], migration)
    while result.interrupts:
        result = await app.invoke(answering(result, q=1), thread="t")
    migrated = [{"order_id": "A1"}, {"order_id": "B2", "n": 1}, NEW(order_id="C3"), "D4"]
    assert result.state.log == [{"order": "E5"}, *migrated]


async def test_renamed_nodes_keep_their_own_results_questions_and_joins(store, restart):
    def release(a, b, c, d, last, *migrations):
        graph = line(**{a: logs("a"), b: asks("b")}).add_node(last, logs("last"))
        graph.add_node(c, asks("c")).add_node(d, logs(d)).add_edge(a, c).add_edge(a, d)
        return graph.add_edge([a, b], last).compile(store=store, migrations=migrations)

    waiting = await release("a", "b", "c", "d", "e").invoke({}, thread="t")
    names = {"a": "it's", "b": "z", "c": "y", "d": "x", "e": "w"}
    app = release(*names.values(), Rename(nodes=names))
    read = await app.get_state("t")
    assert (read.next, [question.node for question in read.interrupts]) == (("z", "y"), ["z", "y"])

    result = await app.invoke(answering(waiting, b="B"), thread="t")
    app = await restart(app)
    assert standing(await app.get_state("t")) == standing(result)
    result = await app.invoke(answering(waiting, c="C"), thread="t")
    assert result.state.log == ["a", "B", "C", "d", "last"]


@pytest.mark.parametrize("migration", RENAMINGS)
@pytest.mark.parametrize("has_own", [False, True])
async def test_a_waiting_subgraph_is_migrated(store, migration, has_own):
    def release(state, name, inner, outer):
        field = state.__struct_fields__[1]
        refund = refunds(state, None, *inner)
        child = line(state, choose=writes(**{field: "B2"}, log=["chose"]), refund=refund)
        graph = line(state, **{name: child.compile(migrations=inner)})
        return graph.compile(store=store, migrations=outer)

    waiting = await release(OLD, "old", [], []).invoke({"order": "A1"}, thread="t")
    app = release(NEW, "new", [migration] * has_own, [Rename(nodes={"old": "new"}), migration])
    [question] = (await app.get_state("t")).interrupts
    assert question.namespace == ("new", "refund")
    inside = await app.history("t", namespace=question.namespace)
    assert [past.state.order_id for past in inside] == ["B2", "B2"]

    await app.update_state("t", {"log": ["edited"]}, namespace=question.namespace)
    result = await app.invoke(answering(waiting, approve=1), thread="t")
    assert result.state == NEW(log=["chose", "looked", "edited", "refunded B2"], order_id="B2")
    assert (await kinds(app)).count("migrate") == 1


@pytest.mark.parametrize("steps", [0, None])
async def test_only_a_subgraph_has_a_migration(store, steps):
    def release(state, *migrations):
        graph = StateGraph(version("Outer", LOG)).add_node(
            "each", refunds(state, None, *migrations)
        )
        graph.add_conditional_edges(START, lambda _: [Send("each", {"order": o}) for o in "AB"])
        return graph.compile(store=store)

    def upgrade(fields):
        return {"order_id": fields["order"].lower(), "log": fields["log"]}

    await release(OLD).invoke({}, thread="t", steps=steps)
    app = release(NEW, upgrade)
    asked = await app.invoke(None, thread="t")
    await assert_refused(release(OLD), None, "ahead")
    result = await app.invoke(Resume({q.id: 1 for q in asked.interrupts}), thread="t")
    assert result.state.log == ["looked", "refunded a", "looked", "refunded b"]


async def test_what_a_subgraph_has_for_its_parent_gets_the_parents_migrations(store):
    def release(state, last, *migrations):
        leave = lambda _: Command(update={"order": "B2"}, goto=last, parent=True)  # noqa: E731
        child = side_by_side(leave=leave, ask=wait).compile()
        graph = line(state, child=child).add_node(last, logs("last"))
        return graph.compile(store=store, migrations=migrations)

    waiting = await release(OLD, "old").invoke({}, thread="t")
    app = release(NEW, "new", rename_order, Rename(nodes={"old": "new"}))
    result = await app.invoke(answering(waiting, q=1), thread="t")
    assert result.state == NEW(log=["last"], order_id="B2")


def calling(child, store, side_by_side):
    field, results = child.plan.schema.cls.__struct_fields__[1], {}

    async def one(order):
        results[order] = (await child.invoke({field: order})).state.log

    async def call(state):
        async with anyio.create_task_group() as group:
            for order in "AB":
                group.start_soon(one, order) if side_by_side else await one(order)
        return {"log": [*results["A"], *results["B"]]}

    return line(call=call).compile(store=store)


@pytest.mark.parametrize("side_by_side", [False, True])
@pytest.mark.parametrize("is_edited", [False, True])
async def test_a_called_graph_goes_on_after_its_migrations(store, restart, side_by_side, is_edited):
    def release(state, name, *migrations):
        async def refund(state, rt):
            await rt.once("ticket", tickets.append, "opened")
            await rt.interrupt("approve")
            await rt.interrupt("confirm")
            return {"log": [getattr(state, state.__struct_fields__[1])]}

        child = line(state, **{name: refund}).compile(migrations=migrations)
        return calling(child, store, side_by_side)

    tickets = []
    result = await release(OLD, "old").invoke({}, thread="t")
    state = version("Case", LOG, ("order_id", str, ""))
    rename = Rename(nodes={"old": "new"}, classes={"State": state})
    app, answered = release(state, "new", rename_order, rename), 0
    if is_edited:
        await app.update_state("t", {"log": []}, namespace=result.interrupts[0].namespace)
    while result.interrupts and answered < 8:
        app, answered = await restart(app), answered + 1
        result = await app.invoke(Resume({result.interrupts[0].id: 1}), thread="t")
    assert (result.state.log, tickets, answered) == (["A", "B"], ["opened"] * 2, 4)


async def test_a_called_graphs_failed_migration_loses_no_answer(store):
    old = calling(refunds(OLD, None), store, side_by_side=False)
    waiting = await old.invoke({}, thread="t")
    broken = calling(refunds(NEW, None, lambda fields: 1 / 0), store, side_by_side=False)
    with pytest.raises(ResumeError, match=r"Thread 't'.*ZeroDivisionError"):
        await broken.invoke(answering(waiting, approve=1), thread="t")
    app = calling(refunds(NEW, None, rename_order), store, side_by_side=False)
    [question] = (await app.invoke(None, thread="t")).interrupts
    assert question.namespace == ("call#2",)


async def test_a_called_graph_that_has_finished_does_not_give_a_default(store):
    def release(state, *migrations):
        field = state.__struct_fields__[1]
        child = line(state, find=writes(**{field: "A1"})).compile(migrations=migrations)

        async def call(_, rt):
            found = await child.invoke({})
            await rt.interrupt("q")
            return {"log": [getattr(found.state, field)]}

        return line(call=call).compile(store=store)

    waiting = await release(OLD).invoke({}, thread="t")
    with pytest.raises(ResumeError, match="holds 'order'"):
        await release(NEW).invoke(answering(waiting, q=1), thread="t")
    assert (await release(NEW, rename_order).invoke(None, thread="t")).state.log == ["A1"]


@pytest.mark.parametrize("rare", [None, 15])
async def test_a_wide_fan_out_does_not_unpack_the_state_for_each_send(store, rare):
    def release(*migrations):
        graph = StateGraph(version("State", LOG, ("rows", list, []), ("order", int, 0)))
        graph.add_node("each", lambda arg: {"log": [arg]})
        graph.add_conditional_edges(
            START, lambda _: [Send("each", {"order": n}) for n in range(20)]
        )
        return graph.compile(store=store, migrations=migrations)

    def upgrade(fields):
        seen.append(fields["rows"])
        if fields["order"] == rare:  # which must not reach the other Sends
            fields["rows"].append("rare")
        return fields | {"order": fields["order"] + len(fields["rows"])}

    seen = []
    await release().invoke({"rows": ["a"]}, thread="t", steps=0)
    log = (await release(upgrade).invoke(None, thread="t")).state.log
    assert [arg["order"] for arg in log] == [n + 1 + (n == rare) for n in range(20)]
    assert rare or len(set(map(id, seen))) < 6


async def test_an_entry_that_a_migration_adds_to_a_dict_is_not_written_again(store):
    state = version("State", ("seen", Annotated[dict[str, int], operator.or_], {}))
    graph = side_by_side(state, a=writes(seen={"b": 2}), wait=wait)
    waiting = await graph.compile(store=store).invoke({"seen": {"a": 1}}, thread="t")
    app = graph.compile(store=store, migrations=[lambda f: {"seen": {"a": 0, **f["seen"]}}])
    assert (await app.invoke(answering(waiting, q=1), thread="t")).state.seen == {"a": 1, "b": 2}


async def test_a_value_that_a_migration_is_strict_about_is_not_taken_for_a_reducers(store):
    def upgrade(fields):
        return {"lines": fields["notes"], "both": {"a": "first", "z": "last"}[fields["a"]]}

    app, answer = await interrupted_step(store, [{"a": "z"}, {"notes": ["y"]}], upgrade)
    state = (await app.invoke(answer, thread="t")).state
    assert (state.lines, state.both) == (["head", "x", "y"], "last")
