"""The record that takes a thread back to a past checkpoint.

Its body is a snapshot of where the thread is to stand. So it folds, replicates and outlives a
pruning without any look at the records that it goes back over, and it costs what the state does.
"""

from msgspec.structs import replace

from stepstream.checkpoint.format.head import Head, Replay
from stepstream.checkpoint.format.snapshots import seal
from stepstream.control import Status


def rewinding(latest: Head, target: Head) -> tuple[Status, bytes]:
    """The status and body of the record that takes a thread from `latest` back to `target`.

    The step number goes on from the latest, so the tasks that were pending at `target` become new
    tasks, with ids of their own. What the old ones asked, were answered and did once stays behind.
    """
    root = replace(target.root, step=latest.root.next_number, reason="rewound")
    head = Head(target.position, root=root, replay=Replay(updates=target.replay.updates))
    return "paused" if root.tasks else "completed", seal(head)
