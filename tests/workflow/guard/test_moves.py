import pytest
from hypothesis import given, settings, strategies as st

from stepstream.workflow import Refusal
from stepstream.workflow.files.definition import Workflow, WorkflowNode
from stepstream.workflow.guard import machine
from tests.workflow.guard.conftest import FAN, node


def walk(agent, *targets):
    return [agent.transition(target) for target in targets][-1].data


def test_a_refusal_lists_the_legal_targets_and_changes_nothing(project):
    agent = project.start(FAN)
    before = project.state.read_bytes()
    with pytest.raises(Refusal, match=r"does not lead to 'end'\. Legal targets: split"):
        agent.transition("end")
    with pytest.raises(Refusal, match="Did you mean 'split'"):
        agent.transition("spilt")
    with pytest.raises(Refusal, match="does not lead to 'each:a'"):
        agent.transition("each:a")
    assert project.state.read_bytes() == before


def test_wait_for_counts_the_node_being_left(project):
    nodes = {"a": node("b", "c"), "b": node("c"), "c": node(waitFor=["a", "b"])}
    agent = project.start(nodes, finish=["c"])
    with pytest.raises(Refusal, match=r"complete: b\."):
        agent.transition("c")
    end = walk(agent, "b", "c")
    assert (end["completed"], end["finished"]) == (["a", "b", "c"], True)
    assert project.refusal("web_search")  # the guard stays on


def test_branches_go_in_any_order_and_join_once(project):
    agent = project.start(FAN)
    opened = agent.fanout("g", "each", ["a", "b", "a", "", " "], "join").data
    assert (opened["currentNode"], opened["available"]) == ("plan", ["each:a", "each:b"])
    agent.transition("each:b")
    with pytest.raises(Refusal, match=r"complete: each:a\."):
        agent.transition("join")
    assert walk(agent, "each:a", "join", "end")["available"] == []
    with pytest.raises(Refusal, match="does not lead"):
        agent.transition("join")


def test_a_repeated_fanout_starts_afresh(project):
    agent = project.start(FAN)
    agent.fanout("g", "each", ["a"], "join")
    walk(agent, "each:a", "join", "split")
    agent.fanout("g", "each", ["a", "b"], "join")
    agent.transition("each:b")
    with pytest.raises(Refusal, match=r"complete: each:a\."):
        agent.transition("join")


def test_a_node_can_join_its_own_fanout(project):
    agent = project.start({"hub": node(), "each": node("aside"), "aside": node()})
    agent.fanout("g", "each", ["a"], "hub")
    assert walk(agent, "each:a", "aside", "hub")["dynamicGroups"] == {}


@pytest.mark.parametrize(
    ("template", "items", "join", "message"),
    [
        ("each", ["", " "], "join", "at least one item"),
        ("eech", ["a"], "join", "Did you mean 'each'"),
        ("each", ["a"], "joyn", "Did you mean 'join'"),
        ("each", ["a\0"], "join", "NUL"),
    ],
)
def test_a_bad_fanout(project, template, items, join, message):
    with pytest.raises(Refusal, match=message):
        project.start(FAN).fanout("g", template, items, join)


def test_the_workflow_tools_must_be_listed_but_goto_is_free(project):
    agent = project.start({**FAN, "plan": node("split", allowedTools=["Read"])})
    with pytest.raises(Refusal, match="'workflow_transition'"):
        agent.transition("split")
    with pytest.raises(Refusal, match="'workflow_fanout'"):
        agent.fanout("g", "each", ["a"], "join")
    with pytest.raises(Refusal, match="'workflow_run_node'"):
        agent.invocation("plan", "out")
    assert "It allows: Read" in project.refusal("read", path="a")
    moved = agent.goto("end").data
    assert (moved["currentNode"], moved["completed"]) == ("end", [])


@pytest.mark.parametrize("item", ["urn:x:1", "a 'b' \"c\"", "../../x", "{node}"])
def test_an_item_stays_one_argument(project, item):
    words = ["run", "{template}", "{runDir}", "{other} ${item}"]
    runner = {"type": "command", "command": words, "itemArgs": ["{item}"], "cwd": "sub"}
    agent = project.start(FAN, runner=runner)
    assert agent.invocation("plan", "out").argv == ("run", "plan", "out", "{other} ${item}")
    agent.fanout("g", "each", [item], "join")
    with pytest.raises(Refusal, match="Only the current node"):
        agent.invocation(f"each:{item}", "out")
    agent.transition(f"each:{item}")
    argv, cwd = agent.invocation(f"each:{item}", "{item}")
    assert argv == ("run", "each", "{item}", "{other} ${item}", item)
    assert cwd == str(project.root / "sub")


NAMES = ["a", "b", "c"]
names = st.sampled_from(NAMES)
nodes = st.builds(WorkflowNode, st.just(()), st.lists(names, unique=True).map(tuple))
fanouts = st.tuples(st.sampled_from("gh"), names, st.sampled_from(["x", "y", "xy"]), names)
transitions = st.sampled_from(NAMES * 2 + [f"{name}:{item}" for name in NAMES for item in "xy"])


@settings(max_examples=150)
@given(
    st.fixed_dictionaries(dict.fromkeys(NAMES, nodes)),
    st.lists(st.one_of(fanouts, transitions, st.integers(0, 9)), min_size=8, max_size=25),
)
def test_no_sequence_enters_a_join_with_a_branch_open(nodes, moves):
    workflow = Workflow("w", "a", nodes)
    state = machine.start(workflow)
    owed = {}  # the test's own account: for each group, its join and the branches not yet left
    for move in moves:
        legal = machine.targets(workflow, state)
        if isinstance(move, tuple):
            group, template, items, join = move
            branches = {f"{template}:{item}" for item in items}
            if state.current not in branches:
                state = machine.fanout(workflow, state, *move)
                owed[group] = (join, branches)
            continue
        target = move if isinstance(move, str) else (legal or NAMES)[move % len(legal or NAMES)]
        if target not in legal:
            with pytest.raises(Refusal):
                machine.transition(workflow, state, target)
            continue
        owed = {group: (join, left - {state.current}) for group, (join, left) in owed.items()}
        state = machine.transition(workflow, state, target)
        assert not any(left for join, left in owed.values() if join == target)
        # Nor is work ever stranded.
        assert set(state.open_branches()) >= {name for _, left in owed.values() for name in left}
