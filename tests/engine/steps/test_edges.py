"""Promise 2: edges, routers, `Send` and `Command` decide what runs next."""

import enum
from typing import Literal

import pytest

from stepstream import END, START, Command, GraphError, Runtime, Send, StateGraph, StepLimitError
from tests.engine.steps.kit import (
    Notes,
    chain,
    final,
    returns,
    says,
    schedule,
    side_by_side,
    talkers,
)


def after_start(result, *others, **options):
    """A graph that begins with a node "go", which returns `result`."""
    return talkers(*others).add_node("go", returns(result), **options).add_edge(START, "go")


def routed(router, targets=None):
    """A graph in which `router` chooses between the nodes "left" and "right"."""
    return talkers("left", "right").add_conditional_edges(START, router, targets)


def test_a_node_runs_once_however_many_of_its_edges_fired():
    graph = talkers(*"abc").add_edge(START, "a").add_edge(START, "b")
    graph.add_edge("a", "c").add_edge("a", "c").add_edge("b", "c")
    assert schedule(graph) == ["a b", "c"]


def test_a_node_runs_again_for_an_edge_that_fires_in_a_later_step():
    graph = talkers(*"abc").add_edge(START, "a").add_edge(START, "b")
    graph.add_edge("a", "b").add_edge("b", "c")
    assert schedule(graph) == ["a b", "b c", "c"]


def test_a_dead_end_or_an_edge_to_end_ends_only_its_own_branch():
    graph = talkers(*"abcd").add_edge("a", END).add_edge("c", "d")
    graph.add_conditional_edges(START, lambda _: ["a", "b", "c"])
    assert schedule(graph) == ["a b c", "d"]


def test_a_graph_may_go_straight_from_start_to_end():
    result = StateGraph(Notes).add_edge(START, END).compile().sync.invoke({"n": 1})
    assert (result.status, result.state) == ("completed", Notes(n=1))


@pytest.mark.parametrize(
    ("command", "then"),
    [
        (Command(goto="jump"), ["edge jump"]),
        (Command(goto=["jump", "jump", "edge"]), ["edge jump"]),
        (Command(goto=Send("jump")), ["edge jump"]),
        (Command(goto=["jump", Send("jump"), Send("jump")]), ["edge jump jump jump"]),
        (Command(goto=END), ["edge"]),
        (Command(), ["edge"]),
        (Command(goto="jump", follow_edges=False), ["jump"]),
        (Command(follow_edges=False), []),
    ],
)
def test_goto_adds_to_the_edges_or_replaces_them(command, then):
    assert schedule(after_start(command, "edge", "jump").add_edge("go", "edge")) == ["go", *then]


def test_a_command_that_leaves_the_edges_skips_the_router_too():
    graph = after_start(Command(update={"n": 4}, follow_edges=False), "a")
    assert final(graph.add_conditional_edges("go", lambda _: "a")) == {"n": 4, "log": []}


def test_a_router_is_called_once_per_step_on_the_merged_state():
    seen = []

    def router(state):
        seen.append(state.log)
        return END

    graph = side_by_side(Notes, other=says("other"))
    graph.add_node("echo", lambda word: {"log": [word]}).add_conditional_edges("echo", router)
    graph.add_conditional_edges(START, lambda _: [Send("echo", word) for word in "xyz"])
    final(graph)
    assert seen == [["other", "x", "y", "z"]]


@pytest.mark.parametrize(
    ("choice", "targets", "log"),
    [
        ("left", None, ["left"]),
        (END, None, []),
        ([], None, []),
        (["right", "left"], None, ["left", "right"]),
        ({"right", "left"}, None, ["left", "right"]),
        ("right", ["left", "right"], ["right"]),
        (END, ["left", "right"], []),
        (True, {True: "left", False: "right"}, ["left"]),
        (None, {None: END, 1: "left", 2: "right"}, []),
        (["l", Send("right")], {"l": "left", "r": "right"}, ["left", "right"]),
    ],
)
def test_what_a_router_may_choose(choice, targets, log):
    assert final(routed(lambda _: choice, targets))["log"] == log


def test_a_router_may_read_the_runtime():
    def router(_, rt: Runtime):
        return rt.context

    assert routed(router).compile().sync.invoke({}, context="right").state.log == ["right"]


@pytest.mark.parametrize(
    ("choice", "targets", "message"),
    [
        ("lfet", None, "'lfet'.*Did you mean 'left'"),
        (Send("lfet"), None, "'lfet'.*Did you mean 'left'"),
        (None, None, "chose None"),
        (START, None, "'__start__'"),
        ({"n": 1}, None, "a dict"),
        (Command(goto="left"), None, "a Command"),
        ("right", ["left"], "'right'.*declared targets: 'left'"),
        (Send("right"), ["left"], "'right'.*declared targets: 'left'"),
        ({Send("left"), Send("right")}, None, "no order"),
        (Send("left", key=1.5), None, "key"),
        ([Send("left", key="k"), Send("left", key="k")], None, "'left:k'.*its own key"),
    ],
)
def test_a_router_that_chooses_wrongly_is_an_error(choice, targets, message):
    with pytest.raises(GraphError, match=message):
        final(routed(lambda _: choice, targets))


def test_a_literal_return_type_declares_a_routers_targets():
    def router(_) -> Literal["left"]:
        return "right"

    with pytest.raises(GraphError, match="declared targets: 'left'"):
        final(routed(router))


def test_a_routers_own_exception_is_raised_with_a_note():
    with pytest.raises(ZeroDivisionError, match="router after 'a' in step 1"):
        final(chain(Notes, a=says("a")).add_conditional_edges("a", lambda s: 1 / s.n))


@pytest.mark.parametrize("goto", ["reveiw", ["review", "reveiw"], Send("reveiw")])
def test_a_misspelt_goto_is_an_error(goto):
    with pytest.raises(GraphError, match=r"Node 'go'.*'reveiw'.*Did you mean 'review'"):
        final(after_start(Command(goto=goto), "review"))


def test_a_goto_must_be_among_the_declared_targets():
    with pytest.raises(GraphError, match=r"'b'.*declared targets: 'a'"):
        final(after_start(Command(goto="b"), "a", "b", goes_to=["a"]))


def test_a_command_return_type_declares_a_nodes_targets():
    def go(state) -> Command[Literal["a"]] | None:
        return Command(goto="b" if state.n else "a")

    graph = talkers("a", "b").add_node(go).add_edge(START, "go")
    assert final(graph)["log"] == ["a"]
    with pytest.raises(GraphError, match="declared targets: 'a'"):
        final(graph, {"n": 1})


@pytest.mark.parametrize("base", [(enum.StrEnum,), (str, enum.Enum)], ids=["StrEnum", "mixin"])
def test_names_may_be_members_of_a_string_enum(base):
    class Name(*base):
        A = "a"
        B = "b"

    graph = StateGraph(Notes).add_node(Name.A, says("a")).add_node(Name.B, says("b"))
    graph.add_edge(START, Name.A).add_edge(Name.A, Name.B)
    graph.add_conditional_edges(Name.A, lambda _: Send(Name.B), [Name.B])
    parts = graph.compile().sync.stream({})
    assert [part.task for part in parts] == ["1:a", "2:b", "2:b:0"]


def counting_to(limit):
    graph = chain(Notes, count=lambda state: {"n": state.n + 1})
    return graph.add_conditional_edges("count", lambda s: "count" if s.n < limit else END)


def test_a_run_may_take_exactly_max_steps():
    assert final(counting_to(5), max_steps=5)["n"] == 5
    with pytest.raises(StepLimitError, match=r"5 steps.*'count'.*max_steps"):
        final(counting_to(6), max_steps=5)


def test_steps_left_lets_a_loop_stop_in_time():
    async def count(state, rt):
        return Command(update={"n": state.n + 1}, goto="count" if rt.steps_left else END)

    assert final(chain(Notes, count=count))["n"] == 1000
