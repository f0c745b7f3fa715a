"""The record that takes a thread back to a past checkpoint.

Its body is a snapshot of where the thread is to stand. So it folds, replicates and outlives a
pruning without any look at the records that it goes back over, and it costs what the state does.
"""

from msgspec.structs import replace

from stepstream.checkpoint.format.head import Head, Replay
from stepstream.checkpoint.format.snapshots import seal
from stepstream.control import Status

OUTLASTS_REWIND = "graph:"
"""Begins the id of a `once` record whose value is `[key]`, for a task with checkpoints of its own.
A rewind makes that `[key, position]`, and the task that takes its place goes on from there."""


def rewinding(latest: Head, target: Head) -> tuple[Status, bytes]:
    """The status and body of the record that takes a thread from `latest` back to `target`.

    The step number goes on from the latest, so the tasks that were pending at `target` become new
    tasks, with ids of their own. What the old ones asked, were answered and did once stays behind.
    Only a task that ran another library's graph leaves word of where that graph then was.
    """
    root = replace(target.root, step=latest.root.next_number, reason="rewound")
    done = {
        id: replace(once, value=[*once.value, target.position][:2])  # an earlier rewind's stands
        for id, once in target.replay.done.items()
        if id.startswith(OUTLASTS_REWIND)
    }
    replay = Replay(done=done, updates=target.replay.updates)
    head = Head(target.position, root=root, replay=replay)
    return "paused" if root.tasks else "completed", seal(head)
