"""The work that waits across steps: joins, and deferred nodes.

Both go by what may still run, which is read from the declared edges. Like the rest of the
superstep, this is pure.
"""

from collections.abc import Iterable, Mapping, Sequence

from stepstream.engine.graph.plan import Join, Node, Plan, Task

Joins = Mapping[str, frozenset[str]]
"""For each join that is waiting, the sources that have run."""


def fire_joins(
    plan: Plan, before: Joins, ran: Iterable[Node], chosen: list[Task], deferred: Sequence[Task]
) -> Joins:
    """Add the target of each join that fires to `chosen`. Returns the joins that go on waiting.

    `deferred` has the tasks that earlier steps have put off.
    """
    waiting = dict(before)
    for node in ran:
        for join in node.joins:
            waiting[join.key] = waiting.get(join.key, frozenset()) | {node.name}

    def fire(joins: list[Join]) -> None:
        for join in joins:
            del waiting[join.key]
            chosen.extend(plan.tasks[join.target])

    def is_hopeless(join: Join, to_come: set[str]) -> bool:
        """Whether none of the sources that `join` lacks can follow from the nodes `to_come`."""
        return (join.sources - waiting[join.key]).isdisjoint(_reach(plan, to_come))

    def put_off(join: Join) -> set[str]:
        """The deferred nodes that are to come, but for the one that `join` itself leads to."""
        later = (*deferred, *(task for task in chosen if task.node.defer))
        return {task.node.name for task in later} - {join.target}

    fire(
        [plan.joins[key] for key, arrived in waiting.items() if arrived == plan.joins[key].sources]
    )
    live = [plan.joins[key] for key in waiting if plan.joins[key].wait == "live"]
    if not live:
        return waiting
    running = {task.node.name for task in chosen if not task.node.defer}
    # Another live join that is waiting is sure to fire in the end, so its target is to come too.
    fire(
        [
            join
            for join in live
            if is_hopeless(
                join, running | put_off(join) | {each.target for each in live if each is not join}
            )
        ]
    )
    if all(task.node.defer for task in chosen):  # the rest may be waiting only for each other
        fire([join for join in live if join.key in waiting and is_hopeless(join, put_off(join))])
    return waiting


def put_off_deferred(
    plan: Plan, before: Sequence[Task], chosen: Sequence[Task]
) -> tuple[list[Task], tuple[Task, ...]]:
    """Split the tasks that were `chosen`, and those deferred `before`, into now and later.

    A deferred node that is chosen by name again still has one task. Each `Send` has its own.
    """
    now, later = [], list(before)
    named = {task.node for task in before if task.takes_state}
    for task in chosen:
        if not task.node.defer:
            now.append(task)
        elif not task.takes_state:
            later.append(task)
        elif task.node not in named:
            named.add(task.node)
            later.append(task)
    if now or not later:
        return now, tuple(later)
    first = _first_of(plan, {task.node.name for task in later})
    return (
        [task for task in later if task.node.name in first],
        tuple(task for task in later if task.node.name not in first),
    )


def _first_of(plan: Plan, names: set[str]) -> set[str]:
    """Those of the deferred nodes `names` that do not come after another of them.

    One that does would otherwise run too early, and then again. Nodes that can lead to each other
    have no order, so there is always a first.
    """
    if len(names) == 1:
        return names
    ahead = {name: _reach(plan, {name}) for name in names}
    return {
        name
        for name in names
        if all(other in ahead[name] for other in names if name in ahead[other])
    }


def _reach(plan: Plan, names: set[str]) -> set[str]:
    """`names`, and every node that they can lead to along declared edges."""
    found = names & plan.nodes.keys()
    pending = list(found)
    while pending:
        new = plan.successors(plan.nodes[pending.pop()]) - found
        found |= new
        pending += new
    return found
