"""What a graph means, in the plainest code that could say it: no concurrency, and no store."""

from dataclasses import dataclass, field

from stepstream import START, Send

from .graphs import Graph


class TwoWrites(Exception):
    """Two tasks of one step wrote the last-value field."""


@dataclass
class Outcome:
    updates: list[dict] = field(default_factory=list)
    goto: list = field(default_factory=list)
    follow_edges: bool = True
    parent: bool = False


def states_of(graph, state):
    """The state before the first step and after each."""
    return [state, *(after for after, _ in steps(graph, state))]


def steps(graph, state):
    """For each step, the state after it and the outcomes of its tasks."""
    arrived = {join.target: set() for join in graph.joins}
    later = []
    tasks = next_tasks(graph, state, [(START, Outcome())], arrived, later)
    while tasks:
        ran = [(name_of(task), run_task(graph, task, state)) for task in tasks]
        outcomes = [outcome for _, outcome in ran]
        state = merge(state, [outcome for outcome in outcomes if not outcome.parent])
        yield state, outcomes
        if any(outcome.parent for outcome in outcomes):
            return
        tasks = next_tasks(graph, state, ran, arrived, later)


def name_of(task):
    return task.node if isinstance(task, Send) else task


def run_task(graph, task, state):
    node, arg = graph.nodes[name_of(task)], getattr(task, "arg", {})
    if isinstance(node, Graph):
        return run_subgraph(node, state | arg)
    update = node.update(name_of(task), arg or state)
    goto = node.goto(update) if node.goto else []
    return Outcome([update], goto, node.follow_edges, node.parent)


def run_subgraph(graph, state):
    """A subgraph hands back what it wrote, and then what was meant for its parent."""
    outcomes = [outcome for _, step in steps(graph, state) for outcome in step]
    exits = [outcome for outcome in outcomes if outcome.parent]
    refuse_two_writes(exits)
    own = [outcome for outcome in outcomes if not outcome.parent]
    return Outcome(
        [update for outcome in own + exits for update in outcome.updates],
        [task for outcome in exits for task in outcome.goto],
        all(outcome.follow_edges for outcome in exits),
    )


def merge(state, outcomes):
    refuse_two_writes(outcomes)
    for outcome in outcomes:
        for update in outcome.updates:
            state = {
                "trail": state["trail"] + update["trail"],
                "tick": max(state["tick"], update["tick"]),
                "note": update.get("note", state["note"]),
            }
    return state


def refuse_two_writes(outcomes):
    if sum(any("note" in update for update in outcome.updates) for outcome in outcomes) > 1:
        raise TwoWrites


def next_tasks(graph, state, ran, arrived, later):
    """Nodes by name, then Sends as issued.

    `arrived` has the sources that each join holds, and `later` the deferred tasks that wait.
    """
    chosen, left = [], set()
    for name, outcome in ran:
        chosen += outcome.goto
        if outcome.follow_edges and name not in left:
            left.add(name)
            chosen += [target for source, target in graph.edges if source == name]
            chosen += graph.routers[name](state) if name in graph.routers else []
    for join in graph.joins:
        arrived[join.target] |= left & set(join.sources)
    chosen += fire_joins(graph, arrived, {name_of(task) for task in chosen + later})
    later += [task for task in chosen if name_of(task) in graph.deferred]
    chosen = [task for task in chosen if name_of(task) not in graph.deferred]
    chosen = chosen or release(graph, later)
    names = sorted({task for task in chosen if isinstance(task, str)})
    return names + [task for task in chosen if isinstance(task, Send)]


def release(graph, later):
    """Take out of `later` the tasks whose node does not come after another one there."""

    def leads(source, target):
        return name_of(target) in reachable(graph, {name_of(source)})

    def must_wait(task):
        return any(leads(other, task) and not leads(task, other) for other in later)

    first = [task for task in later if not must_wait(task)]
    later[:] = [task for task in later if must_wait(task)]
    return first


def fire_joins(graph, arrived, to_come):
    missing = {
        j.target: set(j.sources) - arrived[j.target] for j in graph.joins if arrived[j.target]
    }
    fired = {target for target in missing if not missing[target]}
    live = {j.target for j in graph.joins if j.wait == "live" and missing.get(j.target)}

    def is_hopeless(target, sure_to_run):
        sure_to_run -= {target} & graph.deferred
        return not missing[target] & reachable(graph, sure_to_run)

    # A live join that holds a source will fire some day, so what follows it can still be reached.
    fired |= {target for target in live if is_hopeless(target, to_come | fired | live - {target})}
    if to_come | fired <= graph.deferred:
        fired |= {target for target in live if is_hopeless(target, to_come | fired)}
    for target in fired:
        arrived[target].clear()
    return sorted(fired)


def reachable(graph, names):
    further = names.union(*(declared_targets(graph, name) for name in names))
    return names if further == names else reachable(graph, further)


def declared_targets(graph, name):
    targets = {target for source, target in graph.edges if source == name}
    targets |= {join.target for join in graph.joins if name in join.sources}
    if router := graph.routers.get(name):
        targets |= router.targets() if router.is_declared else set(graph.nodes)
    node = graph.nodes[name]
    if not isinstance(node, Graph) and node.goto and node.goto.is_declared and not node.parent:
        targets |= node.goto.targets()
    return targets
