"""`add_node(defer=True)`: a node that waits until its graph has nothing else to run."""

import langgraph.graph
import pytest

from stepstream import END, START, Command, GraphError, Send, StateGraph
from tests.engine.steps.kit import Notes, chain, final, returns, says, schedule, talkers


def with_last(*names, **options):
    return talkers(*names).add_node("last", says("last"), defer=True, **options)


def uneven_branches(graph):
    for source, target in [(START, "a"), ("a", "b"), ("a", "c"), ("b", "d"), ("d", "e")]:
        graph.add_edge(source, target)
    return graph.add_edge("c", "last").add_edge("e", "last")


def test_it_runs_once_after_branches_of_different_lengths_as_in_langgraph():
    theirs = langgraph.graph.StateGraph(dict)
    for name in [*"abcde", "last"]:
        theirs.add_node(name, lambda state: None, defer=name == "last")
    ran = [name for update in uneven_branches(theirs).compile().stream({}) for name in update]

    assert schedule(uneven_branches(with_last(*"abcde"))) == ["a", "b c", "d", "e", "last"]
    assert sorted(ran[1:3]) + ran[3:] == ["b", "c", "d", "e", "last"]


def test_it_waits_for_every_round_of_a_loop():
    graph = with_last("revise").add_edge(START, "revise").add_edge("revise", "last")
    graph.add_conditional_edges("revise", lambda s: "revise" if len(s.log) < 3 else END)
    assert schedule(graph) == ["revise", "revise", "revise", "last"]


def test_it_does_not_run_unless_something_leads_to_it():
    graph = with_last("a").add_edge(START, "a")
    assert schedule(graph.add_conditional_edges("a", lambda s: END, ["last"])) == ["a"]


def test_it_runs_again_each_time_that_a_loop_comes_back_to_it():
    graph = with_last("a", "b").add_edge(START, "a").add_edge("a", "b").add_edge("a", "last")
    graph.add_conditional_edges("last", lambda s: "a" if len(s.log) < 6 else END)
    assert schedule(graph) == ["a", "b", "last"] * 2


@pytest.mark.parametrize("way", ["router", "command", "join", "live join"])
def test_it_waits_however_it_was_reached(way):
    graph = with_last("b", "c", "never")
    graph.add_node("a", returns(Command(goto="last" if way == "command" else [])))
    graph.add_edge(START, "a").add_edge("a", "b").add_edge("b", "c")
    if way == "router":
        graph.add_conditional_edges("a", lambda s: "last")
    elif way == "join":
        graph.add_edge(["a", "b"], "last")
    elif way == "live join":
        graph.add_edge(["a", "never"], "last", wait="live")
    assert schedule(graph) == ["a", "b", "c", "last"]


def test_it_waits_for_sends():
    graph = with_last("a", "b").add_edge(START, "a").add_edge(START, "last")
    graph.add_conditional_edges("a", lambda s: [Send("b", 1), Send("b", 2)])
    assert schedule(graph) == ["a", "b b", "last"]


def test_sends_to_it_wait_and_are_each_a_task():
    graph = talkers("a", "b").add_node("last", lambda word: {"log": [word]}, defer=True)
    graph.add_edge(START, "a").add_edge("a", "b")
    graph.add_conditional_edges(START, lambda s: Send("last", "first sent"))
    graph.add_conditional_edges("a", lambda s: Send("last", "second sent"))
    assert final(graph)["log"] == ["a", "b", "first sent", "second sent"]
    assert schedule(graph) == ["a", "b", "last last"]


def test_two_waiting_sends_with_one_key_are_refused_when_the_second_is_made():
    graph = with_last("a", "b").add_edge(START, "a").add_edge("a", "b")
    for source in (START, "a"):
        graph.add_conditional_edges(source, lambda s: Send("last", None, key="k"))
    with pytest.raises(GraphError, match="named 'last:k'"):
        final(graph)


def test_deferred_nodes_run_together_unless_one_leads_to_the_other():
    graph = with_last("a").add_node("sum", says("sum"), defer=True).add_edge(START, "a")
    graph.add_edge("a", "sum").add_edge("a", "last")
    assert schedule(graph) == ["a", "last sum"]
    assert schedule(graph.add_edge("sum", "last")) == ["a", "sum", "last"]


def test_a_live_join_waits_for_a_deferred_source():
    graph = with_last("a", "b", "z").add_edge(START, "a").add_edge(START, "last")
    graph.add_edge("a", "b").add_edge(["a", "last"], "z", wait="live")
    assert schedule(graph) == ["a", "b", "last", "z"]


def test_it_waits_only_for_its_own_graph_and_may_be_a_graph():
    inner = with_last("i", "j").add_edge(START, "i").add_edge(START, "last").add_edge("i", "j")
    graph = talkers("a", "b").add_node("inner", inner.compile()).add_edge("a", "b")
    graph.add_node("closing", chain(Notes, z=says("z")).compile(), defer=True)
    for name in ("a", "inner", "closing"):
        graph.add_edge(START, name)
    assert final(graph)["log"] == ["a", "i", "j", "last", "b", "z"]


def test_the_debug_mode_says_what_is_waiting():
    graph = with_last("a", "b").add_edge(START, "a").add_edge("a", "b").add_edge("a", "last")
    events = [part.data for part in graph.compile().sync.stream({}, modes="debug")]
    barriers = [event.detail for event in events if event.event == "barrier"]
    assert [barrier.get("deferred") for barrier in barriers] == [["last"], None, None]


def test_defer_is_a_bool():
    with pytest.raises(GraphError, match="defer must be True or False"):
        StateGraph(Notes).add_node("a", says("a"), defer="no")
