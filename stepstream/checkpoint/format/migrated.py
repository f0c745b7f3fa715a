"""The record that stores what a graph's migrations have made of a thread.

Like a rewind, it holds where the graph now stands. So it folds, replicates and is pruned without
any of the user's code. It is no checkpoint: the step in progress, and the ids in it, stay the same.
"""

from typing import Self

from msgspec.structs import replace

from stepstream.checkpoint.format.bodies import Body, GraphPath
from stepstream.checkpoint.format.head import Head, Replay, StoredGraph
from stepstream.checkpoint.format.snapshots import seal, unseal


class Migrated(Body):
    """The graph at `path`, and all that is in progress inside it, after its migrations."""

    path: GraphPath
    snapshot: bytes
    """Its root is that graph. Its replay has only the entries that the migrations changed."""
    kept: list[str] = []
    """The fields that the snapshot leaves out, because their values are as they were."""

    @classmethod
    def between(cls, path: GraphPath, old: StoredGraph, new: StoredGraph, revised: Replay) -> Self:
        """The record for `new`, which shares with `old` the values that have not changed."""
        kept = [name for name, value in old.values.items() if new.values.get(name, cls) is value]
        changed = {name: value for name, value in new.values.items() if name not in kept}
        return cls(path, seal(Head(root=replace(new, values=changed), replay=revised)), kept)

    def contents(self) -> Head:
        """What the snapshot holds. Raises `ValueError` if it is damaged."""
        head = unseal(self.snapshot)
        if head is None:
            raise ValueError("the snapshot is damaged")
        return head
