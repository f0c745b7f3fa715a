"""The errors of runs that outlive their caller."""

from stepstream.errors import StepstreamError, StoreError, UpdateError


class NotFoundError(StepstreamError):
    """There is no such graph, run or thread, or it is another user's."""


class TooManyRunsError(StepstreamError):
    """The store, or the user, has as many unfinished runs, or schedules, as it may."""


class RunDiedError(StepstreamError):
    """A run has killed its process, or raised a `BaseException`, too often to be tried again."""


class InputError(UpdateError):
    """A run's input or options are wrong. The message tells of nothing but these."""


class UnavailableError(StoreError):
    """Temporal cannot be reached, or refuses. As with a store that is away, try again later."""


class WorkerError(StepstreamError):
    """The worker that was given a run lacks its graph, or has another store."""


def no_thread(thread: str) -> NotFoundError:
    """The same words for a thread that is missing and for one that is another user's."""
    return NotFoundError(f"There is no thread {thread!r}.")
