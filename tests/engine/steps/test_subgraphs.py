"""Promise 7: a compiled graph is a node."""

import operator
from typing import Annotated, TypedDict

import anyio
import msgspec
import pytest

from stepstream import (
    START,
    Command,
    GraphError,
    Overwrite,
    Retry,
    Send,
    StateGraph,
    StepLimitError,
    UpdateError,
    keep_last,
)
from tests.engine.steps.kit import (
    Log,
    Notes,
    assign,
    chain,
    fields,
    final,
    raises,
    returns,
    says,
    side_by_side,
)


def handed_back(child, given=None):
    """The update that the graph `child` makes as a node."""
    app = chain(Notes, child=child.compile()).compile()
    [part] = app.sync.stream(given or {}, subgraphs=False)
    return part.data["child"]


def test_a_subgraph_reads_shared_fields_and_keeps_its_own(kind):
    @kind
    class Outer:
        topic: str
        outer_only: int
        log: Log

    @kind
    class Inner:
        topic: str
        scratch: Log
        log: Log

    def draft(state):
        assert "outer_only" not in fields(state)
        return {"scratch": [fields(state)["topic"], *fields(state)["log"]]}

    child = chain(Inner, draft=draft, tell=lambda s: {"log": [" ".join(fields(s)["scratch"])]})
    given = {"topic": "tides", "outer_only": 1, "log": ["in"]}
    assert final(chain(Outer, child=child.compile()), given) == given | {"log": ["in", "tides in"]}


def test_it_hands_back_only_what_it_wrote():
    assert handed_back(chain(Notes, a=returns(None)), {"n": 1, "log": ["in"]}) == {}


def test_it_hands_back_a_reducers_writes_in_order_and_a_last_values_final_value():
    child = chain(Notes, a=returns({"n": 1, "log": ["a"]}), b=returns({"n": 2, "log": ["b"]}))
    assert handed_back(child, {"log": ["in"]}) == {"n": 2, "log": ["a", "b"]}


def test_subgraphs_side_by_side_and_nested_repeat_nothing():
    leaf = chain(Notes, a=says("a"), b=says("b")).compile()
    branch = side_by_side(Notes, left=leaf, right=leaf).compile()
    graph = side_by_side(Notes, branch=branch, other=returns({"n": 2, "log": ["other"]}))
    state = final(graph, {"n": 1, "log": ["in"]})
    assert state == {"n": 2, "log": ["in", "a", "b", "a", "b", "other"]}


@pytest.mark.parametrize(
    ("hint", "reducer", "writes"),
    [
        (int, operator.add, [1, 2, 3]),
        (float, operator.add, [0.1, 0.2, 0.3]),
        (str, operator.add, ["a", "b", "c"]),
        (dict, operator.or_, [{"a": 1}, {"a": 2}, {"b": 3}]),
        (list, keep_last(2), [[1], [2], [3]]),
        (list, lambda old, item: [item, *old], [1, [2], 3]),
        (list, operator.add, [[1], [2], Overwrite([3]), [4]]),
    ],
)
def test_moving_nodes_into_a_subgraph_does_not_change_a_reducers_result(hint, reducer, writes):
    class State(TypedDict):
        value: Annotated[hint, reducer]

    first, *rest = (returns({"value": write}) for write in writes)
    nodes = {f"n{i}": node for i, node in enumerate(rest)}
    nested = chain(State, first=first, child=chain(State, **nodes).compile())
    assert final(nested) == final(chain(State, first=first, **nodes))


def test_a_field_that_has_a_reducer_only_in_the_parent_gets_the_final_value_as_one_write():
    class Inner(TypedDict):
        log: list[str]

    child = chain(Inner, a=says("a"), b=says("b")).compile()
    assert final(chain(Notes, child=child), {"log": ["in"]})["log"] == ["in", "b"]


def test_a_field_that_has_a_reducer_only_in_the_subgraph_gives_its_final_value():
    class Inner(TypedDict):
        n: Annotated[int, operator.add]

    assert handed_back(chain(Inner, a=returns({"n": 1}), b=returns({"n": 1})), {"n": 5}) == {"n": 7}


def test_a_shared_field_must_fit_on_the_way_in_and_out():
    class Inner(TypedDict):
        n: str

    class Loose(TypedDict):
        n: object

    with pytest.raises(UpdateError, match=r"subgraph 'child'.*n must be str"):
        handed_back(chain(Inner, a=returns(None)))
    with pytest.raises(UpdateError, match=r"Node 'child'.*n must be int"):
        handed_back(chain(Loose, a=returns({"n": "1"})))


class Job(msgspec.Struct):
    word: str
    n: int = 0
    log: Log = []


@pytest.mark.parametrize("make", [dict, Job])
def test_a_sends_argument_is_laid_over_the_shared_fields(make):
    child = chain(Job, a=lambda s: {"log": [f"{s.word} {s.n} {s.log}"]}).compile()
    graph = StateGraph(Notes).add_node("child", child)
    graph.add_conditional_edges(START, lambda _: [Send("child", make(word=w, n=2)) for w in "xy"])
    assert final(graph, {"log": ["in"]}) == {"n": 0, "log": ["in", "x 2 ['in']", "y 2 ['in']"]}


def test_a_subgraphs_required_field_must_come_from_somewhere():
    with pytest.raises(UpdateError, match=r"subgraph 'child' does not set 'word'"):
        handed_back(chain(Job, a=returns(None)))


async def test_max_concurrency_counts_per_graph_so_nesting_cannot_deadlock():
    async def pause(_):
        await anyio.lowlevel.checkpoint()
        return {"log": ["x"]}

    app = pause
    for _ in range(3):
        app = side_by_side(Notes, a=app, b=app).compile(max_concurrency=1)
    with anyio.fail_after(10):
        assert (await app.invoke({})).state.log == ["x"] * 8


def test_max_steps_counts_per_graph():
    child = chain(Notes, a=says("a"), b=says("b"))
    assert final(chain(Notes, child=child.compile()), max_steps=1)["log"] == ["a", "b"]
    with pytest.raises(StepLimitError, match="Subgraph 'child'"):
        final(chain(Notes, child=child.compile(max_steps=1)))


def test_an_error_in_a_subgraph_says_where_it_came_from():
    with pytest.raises(KeyError, match="node 'b' in step 2 of subgraph 'child'"):
        handed_back(chain(Notes, a=says("a"), b=raises(KeyError())))


def test_a_retried_subgraph_goes_on_where_it_failed():
    ran = []

    async def node(_, rt):
        ran.append(rt.node)
        if ran == ["a", "b"]:
            raise ConnectionError
        return {"log": [rt.node]}

    graph = chain(Notes, child=chain(Notes, a=node, b=node).compile())
    assert final(graph, retry=Retry(delay=0))["log"] == ["a", "b"]
    assert ran == ["a", "b", "b"]


def test_a_failed_subgraph_hands_back_nothing():
    child = chain(Notes, a=says("a"), b=raises(KeyError())).compile()
    graph = StateGraph(Notes).add_node("child", child, on_failure=lambda s, _: {"n": s.n + 1})
    assert final(graph.add_edge(START, "child")) == {"n": 1, "log": []}


def leaves(**options):
    return returns(Command(parent=True, **options))


@pytest.mark.parametrize(("follow_edges", "then"), [(True, ["edge", "jump"]), (False, ["jump"])])
def test_a_command_to_the_parent_ends_the_subgraph_and_jumps(follow_edges, then):
    class Inner(TypedDict):
        log: Log

    leave = leaves(update={"n": 3, "log": ["bye"]}, goto="jump", follow_edges=follow_edges)
    child = chain(Inner, a=says("a"), leave=leave, never=says("never")).compile()
    graph = chain(Notes, child=child, edge=says("edge")).add_node("jump", says("jump"))
    assert final(graph) == {"n": 3, "log": ["a", "bye", *then]}


def test_a_command_to_the_parent_goes_up_one_level_and_keeps_its_siblings_writes():
    inner = side_by_side(Notes, a=leaves(goto="jump"), b=says("sibling")).compile()
    middle = chain(Notes, inner=inner).add_node("jump", says("jump")).compile()
    graph = chain(Notes, middle=middle, after=says("after"))
    assert final(graph)["log"] == ["sibling", "jump", "after"]


def test_a_command_to_the_parent_is_checked_against_the_parent():
    with pytest.raises(GraphError, match="Did you mean 'child'"):
        handed_back(chain(Notes, a=leaves(goto="chld")))
    with pytest.raises(UpdateError, match="'word', which is not a field of Notes"):
        handed_back(chain(TypedDict("Inner", {"word": str}), a=leaves(update={"word": "x"})))
    with pytest.raises(UpdateError, match=r"Two tasks.*'n'"):
        handed_back(side_by_side(Notes, a=leaves(update={"n": 1}), b=leaves(update={"n": 2})))


def test_a_command_to_the_parent_needs_a_parent():
    with pytest.raises(GraphError, match=r"Node 'a'.*not in a subgraph"):
        final(chain(Notes, a=leaves()))


@pytest.mark.parametrize(
    "update",
    [lambda state: {"n": 4, "log": state.log}, lambda state: assign(state, n=4)],
    ids=["own container", "state object"],
)
def test_a_command_to_the_parent_repeats_nothing_either(update):
    child = chain(Notes, a=says("a"), b=lambda state: Command(update=update(state), parent=True))
    assert handed_back(child, {"log": ["in"]}) == {"n": 4, "log": ["a"]}
