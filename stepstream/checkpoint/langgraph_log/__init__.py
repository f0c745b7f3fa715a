"""LangGraph's checkpoints, as records in a thread's log. Nothing here imports LangGraph.

So a store can list, show and prune such threads without it. `stepstream.langgraph` has the saver.

values    a value as a tree of pieces, each known by a hash of its content
entries   the body of a record
pieces    the pieces that a thread has stored, and how a value is written in terms of them
log       a thread's checkpoints and writes, kept up to date with its records
upkeep    dropping checkpoints
showing   reads values without their classes, for people to look at
"""

from stepstream.checkpoint.langgraph_log.entries import (
    CheckpointEntry,
    Entry,
    NewEntry,
    Serialized,
    WritesEntry,
)
from stepstream.checkpoint.langgraph_log.log import (
    INTERRUPT,
    PrunedError,
    ThreadLog,
    append_entries,
    opened_log,
    threads_with_checkpoints,
)
from stepstream.checkpoint.langgraph_log.pieces import PiecesAhead
from stepstream.checkpoint.langgraph_log.showing import plain
from stepstream.checkpoint.langgraph_log.upkeep import drop_runs, keep_latest
from stepstream.checkpoint.langgraph_log.values import Branch, Leaf, Value, branch, leaf

__all__ = [
    "INTERRUPT",
    "Branch",
    "CheckpointEntry",
    "Entry",
    "Leaf",
    "NewEntry",
    "PiecesAhead",
    "PrunedError",
    "Serialized",
    "ThreadLog",
    "Value",
    "WritesEntry",
    "append_entries",
    "branch",
    "drop_runs",
    "keep_latest",
    "leaf",
    "opened_log",
    "plain",
    "threads_with_checkpoints",
]
