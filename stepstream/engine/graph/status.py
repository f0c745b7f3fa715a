"""The rule for the status of a thread, and so of a run that has ended on it."""

from stepstream.control import Status


def status_of(*, has_tasks: bool, has_questions: bool, is_new: bool = False) -> Status:
    """The status of a graph that is not running.

    Args:
        has_tasks: Whether its current step has tasks, so that there is something to continue.
        has_questions: Whether an interrupt is waiting for an answer.
        is_new: Whether it has no checkpoint yet.
    """
    if not has_tasks:
        return "new" if is_new else "completed"
    return "waiting" if has_questions else "paused"
