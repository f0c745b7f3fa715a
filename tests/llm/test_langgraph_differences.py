"""The differences that docs/from-langgraph.md lists, each run on the installed LangGraph and on us.

`ours` and `theirs` build the same graph: a chain of the given nodes, or with `fan`, one step.
"""

import operator
from collections import Counter
from contextlib import suppress
from typing import Annotated, TypedDict

import pydantic
import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph import errors as lg_errors, graph as lg, types as lg_types
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.managed import RemainingSteps
from langgraph.prebuilt import ToolNode

import stepstream as ss
from stepstream import START

T = {"configurable": {"thread_id": "t"}}


class State(TypedDict, total=False):
    n: int
    log: Annotated[list, operator.add]
    any: object


def build(library, nodes, state=State, fan=False):
    graph, last = library.StateGraph(state), START
    for name, node in nodes.items():
        graph.add_node(name, node).add_edge(last, name)
        last = START if fan else name
    return graph


def theirs(fan=False, **nodes):
    return build(lg, nodes, fan=fan).compile(InMemorySaver())


def ours(fan=False, **nodes):
    return build(ss, nodes, fan=fan).compile(store=ss.open_store(":memory:")).sync


def logs(text):
    return lambda state: {"log": [text]}


@pytest.mark.parametrize(("update", "kept"), [({"nn": 1}, {}), ({"n": "1"}, {"n": "1"})])
def test_an_unknown_key_or_a_wrong_type(update, kept):
    assert theirs(a=lambda s: update).invoke({"log": [1]}, T) == {"log": [1], **kept}
    with pytest.raises(ss.UpdateError):
        ours(a=lambda s: update).invoke({})


def test_an_unknown_goto_or_mode():
    assert theirs(a=lambda s: lg_types.Command(goto="typo")).invoke({"n": 1}, T)["n"] == 1
    assert list(theirs(a=logs("a")).stream({}, T, stream_mode="typo")) == []
    with pytest.raises(ss.GraphError):
        ours(a=lambda s: ss.Command(goto="typo")).invoke({})
    with pytest.raises(ss.GraphError):
        list(ours(a=logs("a")).stream({}, modes="typo"))


def test_a_change_in_place():
    def sneak(state):
        state["any"].append(1)

    given = []
    theirs(a=sneak).invoke({"any": given}, T)
    assert given == [1]
    with pytest.raises(ss.UpdateError):
        ours(a=sneak).invoke({"any": []})


def test_returning_the_whole_state():
    assert theirs(a=lambda s: s).invoke({"log": [1]}, T)["log"] == [1, 1]
    assert ours(a=lambda s: s).invoke({"log": [1]}).state["log"] == [1]


def test_what_a_subgraph_hands_back_and_streams():
    app = theirs(child=build(lg, {"a": logs("a")}).compile())
    assert list(app.stream({"log": [1]}, T)) == [{"child": {"log": [1, "a"]}}]
    assert app.get_state(T).values["log"] == [1, 1, "a"]
    parts = ours(child=build(ss, {"a": logs("a")}).compile()).stream({"log": [1]})
    assert [part.data for part in parts] == [{"a": {"log": ["a"]}}, {"child": {"log": ["a"]}}]
    assert parts.result.state["log"] == [1, "a"]


def test_the_update_of_a_node_that_returns_nothing():
    assert list(theirs(a=lambda s: None).stream({}, T)) == [{"a": None}]
    assert [part.data for part in ours(a=lambda s: None).stream({})] == [{"a": {}}]


def test_the_values_of_a_step_that_wrote_nothing():
    assert len(list(theirs(a=lambda s: None).stream({"n": 1}, T, stream_mode="values"))) == 1
    assert len(list(ours(a=lambda s: None).stream({"n": 1}, modes="values"))) == 2


def test_the_checkpoints_of_a_run():
    their_app, our_app = theirs(a=logs("a")), ours(a=logs("a"))
    their_app.invoke({}, T)
    our_app.invoke({}, thread="t")
    assert [past.next for past in their_app.get_state_history(T)] == [(), ("a",), (START,)]
    assert [past.next for past in our_app.history("t")] == [(), ("a",)]


def test_what_a_router_sees_of_a_sibling():
    def seen_on(library):
        seen = []
        graph = build(library, {"a": logs("a"), "b": logs("b")}, fan=True)
        app = graph.add_conditional_edges("a", lambda s: seen.append(s["log"]) or ss.END).compile()
        getattr(app, "sync", app).invoke({})
        return seen

    assert (seen_on(lg), seen_on(ss)) == ([["a"]], [["a", "b"]])


def test_a_router_that_changes_its_state():
    def run_on(library):
        graph = build(library, {"a": logs("a")})
        app = graph.add_conditional_edges("a", lambda s: s.update(n=1) or ss.END).compile()
        return getattr(app, "sync", app).invoke({"n": 0})

    assert run_on(lg)["n"] == 0
    with pytest.raises(ss.UpdateError, match="a router cannot write"):
        run_on(ss)


@pytest.mark.parametrize(
    ("deferred", "edges", "sends", "in_langgraph", "here"),
    [
        ("c", ["ac"], ["ab", "bd"], "acbd", "abdc"),
        ("c", ["ab", "bd"], ["ac"], "abcd", "abdc"),
        ("cd", ["ab", "ac", "ad", "cd"], [], "abcdd", "abcd"),
    ],
    ids=["beside Sends", "sent to", "after another"],
)
def test_when_a_deferred_node_runs(deferred, edges, sends, in_langgraph, here):
    def graph_in(library, send):
        graph = library.StateGraph(State)
        for name in "abcd":
            graph.add_node(name, logs(name), defer=name in deferred)
        for source, target in [(START, "a"), *edges]:
            graph.add_edge(source, target)
        for source, target in sends:
            graph.add_conditional_edges(source, lambda s, target=target: [send(target, {})])
        return graph.compile()

    assert "".join(graph_in(lg, lg_types.Send).invoke({})["log"]) == in_langgraph
    assert "".join(graph_in(ss, ss.Send).sync.invoke({}).state["log"]) == here


def test_how_often_a_router_runs_after_a_fan_out():
    def calls_on(library, send):
        calls, graph = [], library.StateGraph(State).add_node("a", logs("a"))
        graph.add_conditional_edges(START, lambda s: [send("a", {}), send("a", {})])
        app = graph.add_conditional_edges("a", lambda s: calls.append(1) or ss.END).compile()
        getattr(app, "sync", app).invoke({})
        return len(calls)

    assert (calls_on(lg, lg_types.Send), calls_on(ss, ss.Send)) == (2, 1)


def test_a_pydantic_states_validators():
    class Checked(pydantic.BaseModel):
        n: int = pydantic.Field(0, ge=0)

    with pytest.raises(pydantic.ValidationError):
        build(lg, {"a": lambda s: None}, Checked).compile().invoke({"n": -1})
    with pytest.raises(ss.UpdateError):
        build(ss, {"a": lambda s: None}, Checked).compile().sync.invoke({"n": -1})


def test_a_field_that_only_a_nodes_annotation_has():
    class Hidden(TypedDict):
        secret: int

    def read(state: Hidden):
        return {"n": state["secret"]}

    assert theirs(a=lambda s: {"secret": 1}, b=read).invoke({}, T)["n"] == 1
    with pytest.raises(ss.UpdateError):
        ours(a=lambda s: {"secret": 1}, b=read).invoke({})


def test_what_a_narrower_annotation_is_shown():
    class Narrow(TypedDict):
        n: int

    seen = []

    def node(state: Narrow):
        seen.append(set(state))

    def router(state: Narrow):
        node(state)
        return lg.END

    given = {"n": 1, "any": 2, "log": []}
    build(lg, {"a": node}).add_conditional_edges("a", router).compile().invoke(given)
    build(ss, {"a": node}).add_conditional_edges("a", router).compile().sync.invoke(given)
    assert seen == [{"n"}, {"n"}, set(given), set(given)]


@pytest.mark.parametrize("value", [(1, 2), Counter("aa")])
def test_the_type_of_a_stored_value(value):
    their_app, our_app = theirs(a=logs("a")), ours(a=logs("a"))
    their_app.invoke({"any": value}, T)
    our_app.invoke({"any": value}, thread="t")
    assert type(their_app.get_state(T).values["any"]) is not type(value)
    assert type(our_app.get_state("t").state["any"]) is type(value)


def test_a_run_that_names_no_thread():
    with pytest.raises(ValueError, match="thread_id"):
        theirs(a=logs("a")).invoke({})
    assert ours(a=logs("a")).invoke({}).thread


def their_question(state):
    return {"any": lg_types.interrupt("ok?")}


def our_question(state, rt):
    return {"any": rt.sync.interrupt("key", "ok?")}


def test_new_input_or_a_second_answer_on_a_thread_that_asked():
    app = theirs(a=their_question)
    app.invoke({}, T)
    assert "__interrupt__" in app.invoke({"n": 1}, T)
    app.invoke(lg_types.Command(resume="yes"), T)
    assert app.invoke(lg_types.Command(resume="no"), T)["any"] == "yes"

    app = ours(a=our_question)
    [question] = app.invoke({}, thread="t").interrupts
    with pytest.raises(ss.ResumeError):
        app.invoke({"n": 1}, thread="t")
    app.invoke(ss.Resume({question.id: "yes"}), thread="t")
    with pytest.raises(ss.ResumeError):
        app.invoke(ss.Resume({question.id: "no"}), thread="t")


def test_an_interrupt_inside_except_exception():
    def guarded(ask):
        def node(state):
            with suppress(Exception):
                ask(state)

        return node

    assert "__interrupt__" not in theirs(a=guarded(their_question)).invoke({"n": 1}, T)
    node = guarded(lambda state: our_question(state, ss.get_runtime()))
    assert ours(a=node).invoke({}).status == "waiting"


def test_an_interrupt_with_no_store():
    assert "__interrupt__" in build(lg, {"a": their_question}).compile().invoke({})
    with pytest.raises(ss.StepstreamError, match="store"):
        build(ss, {"a": our_question}).compile().sync.invoke({})


def test_a_second_run_on_a_busy_thread():
    their_app = theirs(a=lambda s: None)
    for _ in their_app.stream({}, T):
        assert their_app.invoke({"n": 2}, T)["n"] == 2

    our_app = ours(a=lambda state: our_app.invoke({}, thread="t"))
    with pytest.raises(ss.ThreadConflictError):
        our_app.invoke({}, thread="t")


@pytest.mark.parametrize("error", [RuntimeError(), TimeoutError()])
def test_what_is_retried_by_default(error):
    assert not lg_types.RetryPolicy().retry_on(error)
    assert ss.Retry().on(error)


def test_the_default_limit_of_steps():
    def app(library):
        graph = build(library, {"a": lambda s: {"n": s["n"] + 1}})
        return graph.add_conditional_edges(
            "a", lambda s: "a" if s["n"] < 1001 else ss.END
        ).compile()

    assert app(lg).invoke({"n": 0})["n"] == 1001
    with pytest.raises(lg_errors.GraphRecursionError):
        app(lg).invoke({"n": 0}, {"recursion_limit": 3})
    with pytest.raises(ss.StepLimitError):
        app(ss).sync.invoke({"n": 0})


def test_a_message_that_a_node_returns_without_a_model():
    def node(state):
        return {"messages": [lg.add_messages([], ("ai", "hi"))[0]]}

    their_app = build(lg, {"a": node}, lg.MessagesState).compile()
    assert [m.content for m, _ in their_app.stream({"messages": []}, stream_mode="messages")] == [
        "hi"
    ]
    our_app = build(ss, {"a": node}, lg.MessagesState).compile()
    assert list(our_app.sync.stream({}, modes="messages")) == []


def test_langgraphs_own_objects_fail_in_our_graphs():
    @tool
    def ping() -> str:
        """Answer."""
        return "pong"

    with pytest.raises(ss.UpdateError, match="Command"):
        ours(a=lambda s: lg_types.Command(goto=ss.END)).invoke({})
    with pytest.raises(KeyError, match="__pregel_"):
        ours(a=their_question).invoke({})
    with pytest.raises(ss.GraphError):
        ours(a=ToolNode([ping]))


def test_a_half_ported_graph_is_refused():
    class Counted(TypedDict):
        left: RemainingSteps

    def configured(state, config: RunnableConfig):
        pass

    with pytest.raises(ss.GraphError, match="LangGraph"):
        build(ss, {"a": logs("a")}, Counted).compile()
    with pytest.raises(ss.GraphError, match="RunnableConfig"):
        ours(a=configured)
    graph = build(ss, {"a": logs("a")})
    graph.add_conditional_edges("a", lambda state: [lg_types.Send("a", {})])
    with pytest.raises(ss.GraphError, match="LangGraph"):
        graph.compile().sync.invoke({})
