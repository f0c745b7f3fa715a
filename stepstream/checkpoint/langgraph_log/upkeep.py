"""Drops some of a thread's LangGraph checkpoints, inside one transaction.

Later checkpoints share pieces with earlier ones, so no record can simply go. What stays is written
again as one record, and the log before that is pruned. Replicas follow both steps as usual.
"""

from collections.abc import Collection, Iterable

from stepstream.checkpoint.format.records import CHECKPOINT_KINDS
from stepstream.checkpoint.langgraph_log.entries import CheckpointEntry, Entry
from stepstream.checkpoint.langgraph_log.log import ThreadLog
from stepstream.checkpoint.langgraph_log.pieces import Pieces
from stepstream.checkpoint.sql import heads, saving, upkeep
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.extensions import ExtensionSet
from stepstream.checkpoint.sql.queries import ThreadRow


def keep_latest(
    sql: Transaction,
    extensions: ExtensionSet,
    row: ThreadRow,
    keep: int,
    keeps_all_tasks: bool = False,
) -> None:
    """Keep the last `keep` checkpoints of each namespace, and of our own graph if it has any.

    The namespace of a task goes with the step that it ran in, unless `keeps_all_tasks`. A graph
    that is a node of our unfinished step keeps every checkpoint, as it has yet to hand up writes.
    """
    if not heads.latest_position(sql, row, ["langgraph"], row.position):
        upkeep.keep_latest(sql, extensions, row, keep)
        return
    log = ThreadLog.load(sql, row)
    step = heads.load_head(sql, row).began
    latest = [
        checkpoints[id]
        for checkpoints in log.checkpoints.values()
        for age, id in enumerate(sorted(checkpoints, reverse=True))
        if age < keep or (step and checkpoints[id].scope == step)
    ]
    scopes = {"", step, *(c.id for c in latest if not c.scope)}
    kept = [each for each in latest if keeps_all_tasks or each.scope in scopes]
    has_own = heads.latest_position(sql, row, CHECKPOINT_KINDS, row.position)
    if _rewrite(sql, log, kept, is_needed=bool(has_own)) and not has_own:
        _prune_before_latest(sql, extensions, row)
    upkeep.keep_latest(sql, extensions, row, keep)


def drop_runs(
    sql: Transaction, extensions: ExtensionSet, row: ThreadRow, runs: Collection[str]
) -> None:
    """Drop the checkpoints that these runs made, but for those that a later one is built on."""
    log = ThreadLog.load(sql, row)
    every = (each for checkpoints in log.checkpoints.values() for each in checkpoints.values())
    if _rewrite(sql, log, [each for each in every if each.run not in runs]):
        _prune_before_latest(sql, extensions, row)


def _rewrite(
    sql: Transaction, log: ThreadLog, kept: list[CheckpointEntry], is_needed: bool = False
) -> bool:
    """Add a record with only `kept`. Returns False, instead, if that is all and not `is_needed`."""
    kept = _with_needed_ancestors(log, kept)
    if not is_needed and len(kept) == len(log.positions):
        return False
    writes = log.writes_of(kept)
    row, pieces = log.row, Pieces().missing(log.values_in(sql, kept, writes))
    entry = Entry(pieces, kept, writes, restarts=True)
    loses_latest = log.find("") not in (None, *kept)
    record = log.append(entry, row.updated, None if loses_latest else row.status)
    saving.save(sql, [record], [row])
    return True


def _with_needed_ancestors(
    log: ThreadLog, kept: Iterable[CheckpointEntry]
) -> list[CheckpointEntry]:
    """`kept`, with the checkpoints from whose writes LangGraph rebuilds their channels."""
    needed: dict[tuple[str, str], CheckpointEntry] = {}
    walked: set[tuple[str, str, str]] = set()
    for checkpoint in kept:
        needed[checkpoint.namespace, checkpoint.id] = checkpoint
        for channel in checkpoint.replayed:
            for ancestor in log.ancestors(checkpoint):
                needed[ancestor.namespace, ancestor.id] = ancestor
                if (
                    channel in ancestor.values
                    or (ancestor.namespace, ancestor.id, channel) in walked
                ):
                    break
                walked.add((ancestor.namespace, ancestor.id, channel))
    return [needed[key] for key in sorted(needed)]


def _prune_before_latest(sql: Transaction, extensions: ExtensionSet, row: ThreadRow) -> None:
    upkeep.prune(sql, extensions, row, heads.load_head(sql, row, row.position - 1), row.updated)
