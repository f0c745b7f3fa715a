"""The superstep: from a step's outcomes to the next state and the next tasks.

A graph's `GraphProgress` is always at a barrier: a state, and the tasks that are to run on it. When
they all have an outcome, `advance` merges their updates in the order of the tasks, then follows
each task's jumps and its node's edges, routers and joins. New input goes through `restart`.

Nothing here does I/O, reads a clock or draws a random number, and a barrier is only returned: the
caller moves to it. So timing cannot change a result, and a failed barrier leaves no trace.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import Any

from msgspec import Struct

from stepstream.channels.merge import MergeError, merge
from stepstream.channels.reducers import each_write
from stepstream.channels.schema import Update, Values
from stepstream.channels.types.checks import NOTHING
from stepstream.engine.graph.plan import Join, Node, Outcome, Plan, Router, Task
from stepstream.errors import GraphError

Joins = Mapping[str, frozenset[str]]
"""For each join that is waiting, the sources that have run."""
Ask = Callable[[Node, Router, Values], tuple[Task, ...]]
"""Calls one of a node's routers on the state, and gives the tasks that it chose."""

NO_JOINS: Joins = {}
_NO_VALUES: Mapping[str, Any] = {}
_ENTERING = (Outcome({}),)
_label = attrgetter("label")


class ClashError(GraphError):
    """Two tasks of a step would have the same name.

    `at_fault` has the indexes of the tasks, in the step before, that sent a `Send` with a key.
    """

    at_fault: Sequence[int] = ()


class Checkpoint(Struct, frozen=True):
    """A graph between two steps, which is called a barrier.

    Attributes:
        step: The number of the step that has just ended.
        values: The state after that step.
        tasks: What is to run in the next step. If there is nothing, the graph has completed.
        joins: The joins that some of their sources have reached.
    """

    step: int
    values: Values
    tasks: tuple[Task, ...] = ()
    joins: Joins = {}


class GraphProgress:
    """How far the root graph or a subgraph has come: its barrier, and what has ended since."""

    __slots__ = (
        "at",
        "children",
        "exact",
        "exits",
        "handed",
        "inherited",
        "reason",
        "results",
        "stamp",
        "stored",
    )

    def __init__(self, at: Checkpoint) -> None:
        self.at = at
        self.results: dict[int, Outcome] = {}
        """The outcome of each task of the next step that has finished, by the task's index."""
        self.children: dict[int, dict[int, Any]] = {}
        """Subgraphs in progress, by task and call number: restored, or as the log has them."""
        self.handed: dict[str, list[Any]] = {}
        """For a subgraph: each field that it wrote, with the writes if its parent takes all."""
        self.inherited = _NO_VALUES
        """For a subgraph: the values that it began with, where its parent has a reducer."""
        self.exits: list[Outcome] = []
        """For a subgraph: the outcomes that are meant for its parent."""
        self.reason: str | None = None
        """Why it paused at this barrier."""
        self.stamp: Any = None
        """For a graph that a node has called: what identifies the call when the node runs again."""
        self.stored = _NO_VALUES
        """The values that the log is known to hold, exactly."""
        self.exact = True
        """False if loading it had to fill in a model's default, so the log holds something else."""

    def move_to(self, checkpoint: Checkpoint, reason: str | None = None) -> None:
        """Go on to the next barrier, and pause there if there is a `reason` to."""
        self.at, self.reason = checkpoint, reason
        if self.results or self.children:
            self.results, self.children = {}, {}

    def hand_up(self, outcomes: Sequence[Outcome], collect: Iterable[str]) -> None:
        """Note what a subgraph's step has written, to give to its parent when the subgraph ends.

        For the fields in `collect`, each write is kept. For the others, only the field's name is.
        """
        for outcome in outcomes:
            if outcome.parent:
                self.exits.append(outcome)
                continue
            for name, written in outcome.update.items():
                writes = self.handed.setdefault(name, [])
                if name in collect:
                    writes += each_write(written)


def advance(plan: Plan, at: Checkpoint, outcomes: Sequence[Outcome], ask: Ask) -> Checkpoint:
    """The barrier that follows `at`, given an outcome for each of its tasks.

    Raises `MergeError` if the updates do not merge, and whatever a router raises.
    """
    tasks, updates, ends = at.tasks, [], False
    for outcome in outcomes:
        ends |= outcome.parent
        updates.append({} if outcome.parent else outcome.update)
    values = merge(plan.schema, at.values, updates, lambda index: f"node {tasks[index].label!r}")
    if ends:
        return Checkpoint(at.step + 1, values, (), NO_JOINS)
    return _route(plan, at.step + 1, values, tasks, outcomes, at.joins, ask)


def restart(plan: Plan, at: Checkpoint, values: Values, ask: Ask) -> Checkpoint:
    """The barrier at which new input starts the graph from its entry, with the state `values`.

    The tasks and joins that were pending at `at` are dropped.
    """
    return _route(plan, next_number(at), values, (Task(plan.entry, ""),), _ENTERING, NO_JOINS, ask)


def next_number(at: Checkpoint) -> int:
    """The step number for a barrier that replaces `at`.

    A pending step that is dropped uses up its number, so that no two tasks of a thread share an id.
    """
    return at.step + bool(at.tasks)


def salvage(plan: Plan, progress: GraphProgress) -> tuple[Values, list[int]]:
    """Merge what can be merged of an unfinished step's results, before that step is dropped.

    Returns the state, and the indexes of the finished tasks whose results had to be left out.
    """
    kept = dict(sorted(progress.results.items()))
    while kept:
        updates = [outcome.update for outcome in kept.values()]
        try:
            values = merge(plan.schema, progress.at.values, updates, str)
            return values, sorted(progress.results.keys() - kept.keys())
        except MergeError as error:
            at_fault = set(error.at_fault)
            kept = {task: kept[task] for i, task in enumerate(kept) if i not in at_fault}
    return progress.at.values, sorted(progress.results)


def written(plan: Plan, values: Values, update: Update, who: str) -> Values:
    """`values` after a caller's update, which must leave no required field unset.

    `who` names the update in error messages, such as "The input".
    """
    merged = merge(plan.schema, values, (update,), lambda _: who[0].lower() + who[1:])
    return plan.schema.complete(merged, who)


def _route(
    plan: Plan,
    step: int,
    values: Values,
    ran: Sequence[Task],
    outcomes: Sequence[Outcome],
    joins: Joins,
    ask: Ask,
) -> Checkpoint:
    """Choose the next tasks, from the jumps, edges, routers and joins of the tasks that `ran`."""
    chosen: list[Task] = []
    fired: dict[Node, None] = {}
    for index, outcome in enumerate(outcomes):
        chosen += outcome.goto
        node = ran[index].node
        if outcome.follow_edges and node not in fired:
            fired[node] = None
            chosen += node.edges
            for router in node.routers:
                chosen += ask(node, router, values)
    if plan.joins:
        joins = _fire_joins(plan, joins, fired, chosen)
    if len(chosen) == 1 and chosen[0].label:  # one named node, which needs no ordering
        return Checkpoint(step, values, (chosen[0],), joins)
    try:
        return Checkpoint(step, values, in_order(chosen), joins)
    except ClashError as clash:
        senders = (
            i for i, outcome in enumerate(outcomes) if any(t.key is not None for t in outcome.goto)
        )
        clash.at_fault = list(senders)
        raise


def in_order(chosen: Iterable[Task]) -> tuple[Task, ...]:
    """Put a step's tasks in the order in which their updates will be merged.

    First comes each node that was chosen by name, once, in the order of the names. Then come the
    Sends, in the order in which they were issued, each labelled with its key or its index.
    """
    named: dict[str, Task] = {}
    sent: list[Task] = []
    for task in chosen:
        if task.arg is NOTHING:
            named[task.label] = task
        else:
            label = f"{task.node.name}:{len(sent) if task.key is None else task.key}"
            sent.append(Task(task.node, label, task.arg, task.key))
    tasks = (*sorted(named.values(), key=_label), *sent)
    if sent and len(set(map(_label, tasks))) < len(tasks):
        labels = sorted(map(_label, tasks))
        twice = next(a for a, b in pairwise(labels) if a == b)
        raise ClashError(f"Two tasks of one step are named {twice!r}. Give each Send its own key.")
    return tasks


def _fire_joins(plan: Plan, before: Joins, fired: Iterable[Node], chosen: list[Task]) -> Joins:
    """Add the target of each join that fires to `chosen`. Returns the joins that go on waiting."""
    waiting = dict(before)
    for node in fired:
        for join in node.joins:
            waiting[join.key] = waiting.get(join.key, frozenset()) | {node.name}

    def fire(joins: list[Join]) -> None:
        for join in joins:
            del waiting[join.key]
            chosen.extend(plan.tasks[join.target])

    fire(
        [plan.joins[key] for key, arrived in waiting.items() if arrived == plan.joins[key].sources]
    )
    live = [plan.joins[key] for key in waiting if plan.joins[key].wait == "live"]
    running = {task.node.name for task in chosen} if live else set()
    # Another live join that is waiting is sure to fire in the end, so its target is to come too.
    fire(
        [
            join
            for join in live
            if (join.sources - waiting[join.key]).isdisjoint(
                _reach(plan, running | {other.target for other in live if other is not join})
            )
        ]
    )
    if not chosen:
        fire([join for join in live if join.key in waiting])
    return waiting


def _reach(plan: Plan, names: set[str]) -> set[str]:
    """`names`, and every node that they can lead to along declared edges."""
    found = names & plan.nodes.keys()
    pending = list(found)
    while pending:
        new = plan.successors(plan.nodes[pending.pop()]) - found
        found |= new
        pending += new
    return found
