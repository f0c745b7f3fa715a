"""Tells, in the debug mode, what the scheduler did."""

from collections.abc import Sequence
from typing import Any

from stepstream.engine.graph.plan import Node, Outcome, Task
from stepstream.engine.graph.step import Checkpoint
from stepstream.engine.scheduler.frame import Frame


def explain_barrier(frame: Frame, reached: Checkpoint, outcomes: Sequence[Outcome]) -> None:
    """Emit, in the debug mode, what a barrier did besides calling routers."""
    at, step = frame.progress.at, reached.step
    writers: dict[str, list[str]] = {}
    followed: dict[Node, None] = {}
    for task, outcome in zip(at.tasks, outcomes, strict=True):
        for name in outcome.update:
            writers.setdefault(name, []).append(task.label)
        if outcome.goto:
            frame.debug("route", step, task.node.name, by="command", to=_names(outcome.goto))
        if outcome.follow_edges and not outcome.parent:
            followed[task.node] = None
    for node in followed:
        if node.edges:
            frame.debug("route", step, node.name, by="edge", to=_names(node.edges))
    ran = {node.name for node in followed}
    for key, join in frame.plan.joins.items():
        arrived = at.joins.get(key, frozenset()) | (join.sources & ran)
        if arrived and (arrived != at.joins.get(key) or key not in reached.joins):
            detail: dict[str, Any] = {"arrived": sorted(arrived), "fired": key not in reached.joins}
            frame.debug("join", step, join.target, missing=sorted(join.sources - arrived), **detail)
    later: dict[str, Any] = {"deferred": _names(reached.deferred)} if reached.deferred else {}
    labels = [task.label for task in reached.tasks]
    frame.debug("barrier", step, writes=writers, next=labels, **later)


def _names(tasks: Sequence[Task]) -> list[str]:
    return [task.node.name for task in tasks]
