"""What a service can find out about a stored thread before it starts a run there."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from stepstream.checkpoint.format.bodies import Address
from stepstream.checkpoint.format.head import Replay, StoredGraph
from stepstream.checkpoint.sql import heads, queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.control import Resume
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.durable.interrupts import check_answers
from stepstream.engine.durable.restore import packer_of


async def check_resume(graph: CompiledGraph[Any], thread: str, resume: Resume) -> None:
    """Refuse answers that are stale or plainly wrong, as a run would, but without running.

    Args:
        graph: The thread's graph, with its store.
        thread: The thread's id.
        resume: The answers.

    Raises:
        ResumeError: If an answer is refused.
    """
    assert graph.store is not None
    replay = await graph.store.read(partial(_replay_of, thread))
    check_answers(resume.answers, replay, packer_of(graph.plan), thread)


def _replay_of(thread: str, sql: Transaction) -> Replay:
    row = queries.find_row(sql, thread)
    return heads.load_head(sql, row).replay if row else Replay()


def pauses_since(sql: Transaction, thread: ThreadRow, position: int) -> frozenset[int]:
    """The indexes of the root's tasks in which a subgraph has paused since a run began.

    A pause from before then is one that the run was started to pass.

    Args:
        sql: An open transaction.
        thread: The thread's row.
        position: The thread's position after the run's first commit.
    """
    pauses = set(_pauses_in(heads.load_head(sql, thread).root))
    if pauses:
        at_start = heads.load_head(sql, thread, max(position, thread.floor))
        pauses -= set(_pauses_in(at_start.root))
    return frozenset(address[1] for address in pauses)


def _pauses_in(graph: StoredGraph, above: Address = ()) -> Iterator[Address]:
    """The place and step of each subgraph that is paused, at any depth."""
    if above and graph.reason and graph.tasks:
        yield (*above, graph.step)
    for task, calls in graph.children.items():
        for call, child in calls.items():
            yield from _pauses_in(child, (*above, graph.step, task, call))
