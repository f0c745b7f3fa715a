"""Closes the stores that nobody closed: when one is garbage, and when the process exits."""

import atexit
import time
import weakref

from stepstream.checkpoint.commit.queue import CloseJob, JobQueue

_EXIT_SECONDS = 2.0
_queues: weakref.WeakSet[JobQueue] = weakref.WeakSet()


def close_with(store: object, queue: JobQueue) -> None:
    """Have the database behind `queue` closed once `store` is gone, or else at exit."""
    _queues.add(queue)
    weakref.finalize(store, _close_soon, queue).atexit = False


def _close_soon(queue: JobQueue) -> CloseJob | None:
    if not queue.is_open:
        return None
    job = CloseJob(None)
    queue.submit(job)
    return job


@atexit.register
def _close_all() -> None:
    """Stores left open get a moment to finish their writes and remove their side files."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for job in filter(None, [_close_soon(queue) for queue in list(_queues)]):
        job.closed.wait(max(0, deadline - time.monotonic()))
