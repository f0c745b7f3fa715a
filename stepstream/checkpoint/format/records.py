"""The records of a thread's log.

docs/storage.md describes this format. A change to it needs a new `FORMAT`, and an entry in
`stepstream.checkpoint.sql.tables.UPGRADES`.
"""

from typing import Literal

from msgspec import Struct

from stepstream.control import Status

FORMAT = 2

Kind = Literal[
    "input", "step", "update", "rewind",  # the checkpoints of the root graph
    "enter", "substep", "subupdate",  # those of a subgraph
    "result", "void", "interrupt", "answer", "once", "metadata", "migrate", "failure",
    "langgraph",  # checkpoints and writes of LangGraph's, which are no part of a head
    "base",  # stands for all the records up to its position, which were pruned
    "prune", "delete",  # only in a store's feed of changes
]  # fmt: skip
CHECKPOINT_KINDS = ("input", "step", "update", "rewind")
REMOVING_KINDS = ("base", "prune", "delete")
"""Applying one of these takes other records away."""


class Record(Struct, frozen=True, gc=False):
    """One record of a thread's log. Any store can `apply` it, without the graph's code.

    Attributes:
        thread: The thread's id.
        position: Its place in the log, counting from 1. A checkpoint's id is its record's position.
        kind: What it records, such as `"step"` or `"interrupt"`.
        status: The thread's status once this record is added.
        time: When it was made, in seconds since 1970.
        origin: Tells this thread from any that had its id before, and from its forks.
        digest: A hash of this record and all before it.
        body: What changed, in a form that depends on `kind`.
    """

    thread: str
    position: int
    kind: Kind
    status: Status
    time: float
    origin: str
    digest: str
    body: bytes
