"""When a node runs again, each graph that it calls gets its own past."""

import contextvars
import gc
import itertools
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import anyio
import pytest

from stepstream import START, Resume, ResumeError, Retry, StateGraph
from stepstream.checkpoint.format.codec import Packer
from stepstream.engine.graph import identity
from stepstream.llm import FakeModel, Message, agent
from tests.engine.durable.graphs import Boom, State, answering, asks, line, logs, writes


async def in_turn(calls):
    return {name: await call() for name, call in calls}


async def in_tasks(calls):
    """Each call has a task of its own, and yet they start in the order given."""
    results = {}

    async def make(name, call):
        results[name] = await call()

    for name, call in calls:
        async with anyio.create_task_group() as group:
            group.start_soon(make, name, call)
    return results


def reversing(make_calls, **calls):
    """A graph whose node makes `calls`, in the other order each time, and then asks."""
    order = list(calls.items())

    async def node(state, rt):
        order.reverse()
        results = await make_calls(order)
        await rt.interrupt("send")
        return {"value": {name: result.state for name, result in results.items()}}

    return line(node=node)


async def answer_all(app, restart):
    result = await app.invoke({}, thread="t")
    for _ in range(5):
        if result.status != "waiting":
            break
        answers = {question.id: question.value for question in result.interrupts}
        result = await (app := await restart(app)).invoke(Resume(answers), thread="t")
    return result


def named(word, ran):
    return line(**{word: logs(word, ran)}).compile()


def from_a_factory(word, ran):
    return line(work=logs(word, ran)).compile()


def that_asks(word, ran):
    async def ask(state, rt):
        await rt.interrupt("q", word)

    return line(work=logs(word, ran), ask=ask).compile()


@pytest.mark.parametrize("make_calls", [in_turn, in_tasks])
@pytest.mark.parametrize("make", [named, from_a_factory, that_asks])
async def test_two_graphs_with_one_state_class_and_input(store, restart, make_calls, make):
    ran = []
    a, b = make("a", ran), make("b", ran)
    graph = reversing(make_calls, a=lambda: a.invoke({}), b=lambda: b.invoke({}))
    result = await answer_all(graph.compile(store=store), restart)
    assert result.state.value == {"a": State(["a"]), "b": State(["b"])}
    assert sorted(ran) == ["a", "b"]


async def test_two_agents_are_told_apart_and_a_new_message_id_is_no_new_input(store, restart):
    poet, critic = (agent(FakeModel([role]), system=role).compile() for role in ("poet", "critic"))
    graph = reversing(
        in_tasks,
        poet=lambda: poet.invoke({"messages": [Message("user", "Hi")]}),
        critic=lambda: critic.invoke({"messages": "Hi"}),
    )
    app = graph.compile(store=store, types=[poet.plan.schema.cls])
    said = (await answer_all(app, restart)).state.value
    assert {name: state.messages[-1].content for name, state in said.items()} == {
        "poet": "poet",
        "critic": "critic",
    }


@pytest.mark.parametrize("is_stamped", [False, True])
async def test_calls_from_a_thread_pool(store, restart, is_stamped):
    child = line(greet=lambda state: {"log": [f"hello {state.value}"]}).compile()
    names, stamps = ["ann", "bob"], itertools.count()

    def greet(name):
        return child.sync.invoke({"value": name, "n": next(stamps) * is_stamped}).state.log

    def node(state, rt):
        names.reverse()
        with ThreadPoolExecutor(1) as pool:
            futures = {n: pool.submit(contextvars.copy_context().run, greet, n) for n in names}
        rt.sync.interrupt("send")
        return {"value": {name: future.result() for name, future in futures.items()}}

    result = await answer_all(line(node=node).compile(store=store), restart)
    assert result.state.value == {"ann": ["hello ann"], "bob": ["hello bob"]}


async def test_a_plain_nodes_own_call_keeps_its_place_though_its_input_changes(store, restart):
    stamps, child = itertools.count(), line(ask=asks("q")).compile()
    graph = line(node=lambda _: {"log": child.sync.invoke({"n": next(stamps)}).state.log})
    assert (await answer_all(graph.compile(store=store), restart)).state.log == ["q?"]


async def test_calls_that_cannot_be_told_apart_are_refused(store, restart):
    def opaque(words):
        return line(work=lambda _: {"log": list(words)}).compile()

    a, b = opaque(["a"]), opaque(["b"])
    graph = reversing(in_tasks, a=lambda: a.invoke({}), b=lambda: b.invoke({}))
    with pytest.raises(ResumeError, match=r"Node 'node'.*two graphs that look alike"):
        await answer_all(graph.compile(store=store), restart)


async def test_so_are_calls_that_differ_only_in_their_context(store, restart):
    child = line(work=lambda _, rt: {"value": rt.context}).compile()
    calls = {name: lambda name=name: child.invoke({}, context=name) for name in "ab"}
    with pytest.raises(ResumeError, match="one graph with two contexts"):
        await answer_all(reversing(in_tasks, **calls).compile(store=store), restart)


async def test_calls_that_are_the_same_in_every_way_each_get_one_past(store, restart):
    samples = itertools.count()
    child = line(sample=lambda _: {"n": next(samples)}).compile()
    graph = reversing(in_tasks, a=lambda: child.invoke({}), b=lambda: child.invoke({}))
    result = await answer_all(graph.compile(store=store), restart)
    assert sorted(state.n for state in result.state.value.values()) == [0, 1]


def for_each_item(child, *rounds):
    """A graph that calls `child` for each item of a list, which is another each time."""
    lists = iter(rounds)

    async def node(state):
        results = {item: await child.invoke({"value": item}) for item in next(lists)}
        return {"value": {item: result.state.log for item, result in results.items()}}

    return line(node=node)


async def approve(state, rt):
    return {"log": [f"approved {await rt.interrupt('q', state.value)}"]}


async def draft(state):
    return {"log": [f"draft of {state.value}"]}


async def reserve_and_approve(state, rt):
    await rt.once("reserve", str, state.value)
    return await approve(state, rt)


async def test_an_item_does_not_get_the_answer_of_one_that_has_left_the_list(store, restart):
    graph = for_each_item(line(approve=approve).compile(), "ab", "b", "b")
    result = await answer_all(graph.compile(store=store), restart)
    assert result.state.value == {"b": ["approved b"]}


@pytest.mark.parametrize("nodes", [[draft, approve], [reserve_and_approve]])
async def test_nor_its_work_which_is_still_there_when_the_list_is_back(store, restart, nodes):
    child = line(**{node.__name__: node for node in nodes}).compile()
    app = for_each_item(child, "ab", "b", "a").compile(store=store)
    waiting = await app.invoke({}, thread="t")
    app = await restart(app)
    with pytest.raises(ResumeError, match=r"Node 'node'.*another input.*rt\.once"):
        await app.invoke(answering(waiting, q="a"), thread="t")
    assert (await app.invoke(None, thread="t")).state.value["a"][-1] == "approved a"


async def test_items_that_are_done_may_leave_the_list(store, restart):
    child = line(draft=draft, approve=approve).compile()
    graph = for_each_item(child, "abc", "abc", "bc", "c")
    result = await answer_all(graph.compile(store=store), restart)
    assert result.state.value == {"c": ["draft of c", "approved c"]}


async def test_after_a_failure_a_call_with_another_input_starts_over(store, restart):
    child = line(draft=draft, work=logs("work", fails=1)).compile()
    app = for_each_item(child, "a", "b").compile(store=store)
    with pytest.raises(Boom):
        await app.invoke({}, thread="t")
    result = await (await restart(app)).invoke(None, thread="t")
    assert result.state.value == {"b": ["draft of b", "work"]}


@pytest.mark.parametrize("now", [time.time, datetime.now, lambda: datetime.now(UTC).isoformat()])
async def test_the_time_in_an_input_does_not_make_it_another(store, restart, now):
    ran = []
    child = line(work=logs("work", ran), ask=asks("q")).compile()

    async def node(state):
        return {"log": (await child.invoke({"n": 1, "value": now()})).state.log}

    result = await answer_all(line(node=node).compile(store=store), restart)
    assert (result.state.log, ran) == (["work", "q?"], ["work"])


def that_asks_from_a_dict(word, ran):
    settings = {"word": word}

    async def work(state):
        ran.append(settings["word"])

    async def ask(state, rt):
        await rt.interrupt("q")

    return line(work=work, ask=ask).compile()


@pytest.mark.parametrize("later", ["ba", "b"])
@pytest.mark.parametrize("build", [that_asks, that_asks_from_a_dict])
async def test_a_graph_that_the_node_builds_is_not_taken_for_the_one_beside_it(
    store, restart, monkeypatch, build, later
):
    ran, rounds = [], iter(["a", later])

    async def node(state):
        # A new process knows nothing of the graph that was built before.
        monkeypatch.setattr(identity, "compiled_plans", ())
        await in_tasks([(w, lambda w=w: build(w, ran).invoke({})) for w in next(rounds)])

    with pytest.raises(ResumeError, match="Build them outside the node"):
        await answer_all(line(node=node).compile(store=store), restart)
    assert ran == ["a"]


@pytest.mark.parametrize("make_calls", [in_turn, in_tasks])
async def test_a_graph_that_a_deploy_has_changed_goes_on(store, make_calls):
    ran = []

    def release(**more):
        child = line(work=logs("work", ran), ask=asks("q"), **more).compile()

        async def node(state):
            return {"log": (await make_calls([("x", lambda: child.invoke({}))]))["x"].state.log}

        return line(node=node).compile(store=store)

    waiting = await release().invoke({}, thread="t")
    result = await release(added=logs("added")).invoke(answering(waiting, q="yes"), thread="t")
    assert (result.state.log, ran) == (["work", "yes", "added"], ["work"])


async def test_a_concurrent_call_whose_input_is_new_each_time_soon_fails(store, restart):
    stamps, child = itertools.count(), line(ask=asks("q")).compile()

    async def node(state):
        await in_tasks([("x", lambda: child.invoke({"n": next(stamps)}))])

    with pytest.raises(ResumeError, match=r"another input each time.*rt\.once"):
        await answer_all(line(node=node).compile(store=store), restart)


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_retry_does_not_swap_what_concurrent_calls_did_once(store, is_stored):
    names, charged = ["ann", "bob"], []

    async def charge(name):
        charged.append(name)
        return f"receipt of {name}"

    async def bill(state, rt):
        return {"value": await rt.once("charge", charge, state.value)}

    child = line(bill=bill).compile()

    async def node(state, rt):
        names.reverse()
        results = await in_tasks([(n, lambda n=n: child.invoke({"value": n})) for n in names])
        if rt.attempt == 1:
            raise Boom
        return {"value": {name: result.state.value for name, result in results.items()}}

    graph = StateGraph(State).add_node(node, retry=Retry(delay=0)).add_edge(START, "node")
    result = await graph.compile(store=store if is_stored else None).invoke({})
    assert result.state.value == {"ann": "receipt of ann", "bob": "receipt of bob"}
    assert charged == ["bob", "ann"]


def billing(rounds, charged, fails_in=None, tries=3, depth=0):
    """A graph whose node bills the names of the next round in turn, and fails in all but the last.

    It fails in the call for the name `fails_in`, or else after its calls.
    """
    rounds = list(rounds)

    def charge(name):
        charged.append(name)
        return f"receipt of {name}"

    async def bill(state, rt):
        if rounds and state.value == fails_in:
            raise Boom
        return {"value": await rt.once("charge", charge, state.value)}

    child = line(bill=bill).compile()

    async def bill_all(state):
        bills = [await child.invoke({"value": name}) for name in rounds.pop(0)]
        if rounds:
            raise Boom
        return {"value": [each.state.value for each in bills]}

    inner = line(bill_all=bill_all).compile()

    async def call_inner(state):
        return {"value": (await inner.invoke({})).state.value}

    node, retry = call_inner if depth else bill_all, Retry(attempts=tries, delay=0)
    return StateGraph(State).add_node("node", node, retry=retry).add_edge(START, "node")


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize(
    ("rounds", "fails_in", "charges"),
    [(["abcd", "cd"], "c", "abcd"), (["ab", "ba"], None, "ab"), (["ab", "cab"], "a", "cab")],
)
async def test_a_retry_gives_each_call_its_own_once_results(
    store, is_stored, depth, rounds, fails_in, charges
):
    charged = []
    app = billing(rounds, charged, fails_in, depth=depth).compile(
        store=store if is_stored else None
    )
    result = await app.invoke({})
    assert result.state.value == [f"receipt of {name}" for name in rounds[-1]]
    assert charged == list(charges)


@pytest.mark.parametrize("is_stored", [False, True])
async def test_a_retry_does_not_guess_whether_a_new_input_has_had_its_effect(store, is_stored):
    charged = []
    with pytest.raises(ResumeError, match="another input"):
        await billing("abbb", charged).compile(store=store if is_stored else None).invoke({})
    assert charged == ["a"]


async def test_once_results_stay_with_their_calls_after_a_retry_and_a_restart(store, restart):
    charged = []
    app = billing(["ab", "", "ba"], charged, tries=2).compile(store=store)
    with pytest.raises(Boom):
        await app.invoke({}, thread="t")
    result = await (await restart(app)).invoke(None, thread="t")
    assert (result.state.value, charged) == (["receipt of b", "receipt of a"], ["a", "b"])


async def test_a_graph_keeps_nothing_of_the_parents_that_called_it(store):
    child, packers = line(work=writes(n=1)).compile(), weakref.WeakSet()

    async def call(state):
        await child.invoke({})

    before = {id(each) for each in gc.get_objects() if type(each) is Packer}
    for _ in range(20):
        await line(call=call).compile(store=store).invoke({}, thread="t")
    packers.update(p for p in gc.get_objects() if type(p) is Packer and id(p) not in before)
    gc.collect()
    assert len(packers) <= 3
