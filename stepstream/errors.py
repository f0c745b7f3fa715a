"""The errors that stepstream raises. Each message names what is at fault and the way out."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class StepstreamError(Exception):
    """The base of every error that stepstream raises."""

    retryable = False
    """Whether the default `Retry` tries a node again after this error."""


class GraphError(StepstreamError):
    """A graph is wired wrongly, a jump names no node, or a call has a wrong option."""


class UpdateError(StepstreamError):
    """An input or a node's update cannot be written to the state.

    The causes are an unknown field, a value of the wrong type or one that cannot be stored, two
    writes to a field without a reducer in one step, a reducer that raised, and a change in place.
    """


class StepLimitError(StepstreamError):
    """A run still had work to do after the `max_steps` that `compile` was given."""


class NodeTimeoutError(StepstreamError, TimeoutError):
    """One attempt of a node ran past its timeout. The default `Retry` tries the node again."""

    retryable = True


class ThreadConflictError(StepstreamError):
    """Another run holds the thread or has taken it over, or a fork's new id is in use.

    A thread has one writer at a time, across processes too.
    """


class ResumeError(StepstreamError):
    """A thread cannot be continued, answered or changed in the way that was asked.

    For example, the thread or checkpoint is unknown, an answer has the wrong id or type, or what
    is stored no longer fits the graph.
    """


class StoreError(StepstreamError):
    """A store cannot be opened, read or written, or holds a damaged record."""


def did_you_mean(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the closest of `choices`, or else lists them."""
    import difflib

    known, text = sorted(choices), str(word)
    # A word three times as long as a choice is never close to it, but difflib would read it all.
    is_comparable = len(text) <= 3 * max(map(len, known), default=0)
    close = difflib.get_close_matches(text, known, n=1) if is_comparable else []
    if close:
        return f"Did you mean {close[0]!r}?"
    more = ", ..." if len(known) > 12 else ""
    return f"The choices are: {', '.join(map(repr, known[:12])) or 'none'}{more}."


def missing_extra(feature: str, extra: str) -> StepstreamError:
    """The error for a feature whose optional packages are not installed."""
    return StepstreamError(
        f"{feature} needs the {extra!r} extra. "
        f"Install it from stepstream's folder with: pip install '.[{extra}]'"
    )


def message_of(error: BaseException) -> str:
    """The text of an exception, even of one whose `__str__` fails."""
    try:
        return str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


@contextmanager
def ungrouped() -> Iterator[None]:
    """Raise the first exception of a task group by itself, in place of the `ExceptionGroup`.

    Put this around a task group that callers do not know of, so that their `except` clauses match.
    """
    try:
        yield
    except BaseExceptionGroup as group:
        error = group.exceptions[0]
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context


def add_note(error: BaseException, note: str) -> None:
    """Add `note` to an exception, unless it has that note already.

    Unlike `BaseException.add_note`, this works on one that refuses assignment, as a frozen
    dataclass does.
    """
    notes = vars(error).setdefault("__notes__", [])
    if note not in notes:
        notes.append(note)
