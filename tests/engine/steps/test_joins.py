"""Promise 3: a join remembers which of its sources have run."""

import pytest

from stepstream import END, START, Command, Send
from tests.engine.steps.kit import returns, schedule, talkers


def wired(edges, *also):
    """Talking nodes from pairs of letters, such as "^a ab". A caret is START."""
    graph = talkers(*{*edges, *also} - {" ", "^"})
    for source, target in edges.split():
        graph.add_edge(START if source == "^" else source, target)
    return graph


@pytest.mark.parametrize("wait", ["all", "live"])
def test_a_join_waits_for_the_longer_branch(wait):
    graph = wired("^a ^b bc cd", "j").add_edge(["a", "d"], "j", wait=wait)
    assert schedule(graph) == ["a b", "c", "d", "j"]


def test_a_source_that_runs_twice_counts_once():
    graph = wired("^a ^b ba bc cd", "j").add_edge(["a", "d"], "j")
    assert schedule(graph) == ["a b", "a c", "d", "j"]


def test_a_join_is_empty_again_once_it_has_fired():
    graph = wired("^a ^b ^c ca", "j").add_edge(["a", "b"], "j")
    assert schedule(graph) == ["a b c", "a j"]


@pytest.mark.parametrize("wait", ["all", "live"])
def test_a_join_in_a_loop_fires_once_a_round(wait):
    graph = wired("^s sa sb bc", "j").add_edge(["a", "c"], "j", wait=wait)
    graph.add_conditional_edges("j", lambda s: "s" if s.log.count("j") < 2 else END, ["s"])
    assert schedule(graph) == ["s", "a b", "c", "j"] * 2


def test_many_sends_to_a_source_fire_the_join_once():
    graph = wired("^b", "a", "j").add_edge(["a", "b"], "j")
    graph.add_conditional_edges(START, lambda _: [Send("a")] * 3)
    assert schedule(graph) == ["a a a b", "j"]


def test_two_joins_to_one_node_keep_separate_sets():
    graph = wired("^a ^b bc", "j").add_edge(["a", "b"], "j").add_edge(["a", "c"], "j")
    assert schedule(graph) == ["a b", "c j", "j"]


def test_a_join_on_all_never_fires_if_a_source_is_skipped():
    assert schedule(wired("^a", "b", "j").add_edge(["a", "b"], "j")) == ["a"]


def test_a_source_that_leaves_its_edges_does_not_arrive():
    graph = wired("^a", "j").add_node("b", returns(Command(follow_edges=False)))
    assert schedule(graph.add_edge(START, "b").add_edge(["a", "b"], "j")) == ["a b"]


def test_a_live_join_fires_as_soon_as_the_rest_are_out_of_reach():
    graph = wired("^a ^r ^x xy yz", "b", "j").add_edge(["a", "b"], "j", wait="live")
    graph.add_conditional_edges("r", lambda _: END, ["b"])
    assert schedule(graph) == ["a r x", "j y", "z"]


@pytest.mark.parametrize("targets", [["b"], None], ids=["declared", "anywhere"])
def test_a_live_join_waits_while_a_router_could_still_reach_a_source(targets):
    graph = wired("^a ^x xr", "b", "j").add_edge(["a", "b"], "j", wait="live")
    graph.add_conditional_edges("r", lambda _: END, targets)
    assert schedule(graph) == ["a x", "r", "j"]


def test_a_live_join_waits_for_a_declared_goto():
    graph = wired("^a ^x", "b", "j").add_edge(["a", "b"], "j", wait="live")
    graph.add_node("g", returns(Command(goto="b")), goes_to="b").add_edge("x", "g")
    assert schedule(graph) == ["a x", "g", "b", "j"]


def test_a_live_join_does_not_fire_before_any_source_has_run():
    assert schedule(wired("^x", "a", "b", "j").add_edge(["a", "b"], "j", wait="live")) == ["x"]


def test_a_live_join_waits_for_another_that_feeds_it():
    graph = wired("^a ^c", "b", "j", "k")
    graph.add_edge(["a", "b"], "j", wait="live").add_edge(["c", "j"], "k", wait="live")
    assert schedule(graph) == ["a c", "j", "k"]


def test_live_joins_that_wait_for_each_other_fire_when_nothing_else_can_run():
    graph = wired("^a ^b", "j", "k")
    graph.add_edge(["a", "k"], "j", wait="live").add_edge(["b", "j"], "k", wait="live")
    steps = (part.node for part in graph.compile().sync.stream({}))
    assert [next(steps) for _ in range(4)] == ["a", "b", "j", "k"]
    steps.close()


async def test_new_input_clears_a_join(store):
    graph = talkers(*"abj").add_edge(["a", "b"], "j")
    app = graph.add_conditional_edges(START, lambda s: "ab"[s.n]).compile(store=store)
    await app.invoke({"n": 0}, thread="t")
    assert (await app.invoke({"n": 1}, thread="t")).state.log == ["a", "b"]


async def test_a_pause_does_not_clear_a_join(store):
    app = wired("^a ^b bc", "j").add_edge(["a", "c"], "j").compile(store=store)
    await app.invoke({}, thread="t", steps=1)
    assert (await app.invoke(None, thread="t")).state.log == ["a", "b", "c", "j"]
