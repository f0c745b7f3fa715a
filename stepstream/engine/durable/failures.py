"""Describes a failed run for its thread's log, so that whoever looks later can learn the cause."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from stepstream.checkpoint.format.bodies import LastFailure
from stepstream.modes.parts import Failure, Part

_MOST_ERRORS = 8
_MOST_CHARACTERS = 4000


def last_failure(error: BaseException, where: Part[Any]) -> LastFailure:
    """The body of the record for `error`, which was raised at the place that `where` names."""
    failures = [Failure.of(each, None) for each in islice(_with_causes(error), _MOST_ERRORS)]
    errors = [(failure.kind, _storable(failure.message)) for failure in failures]
    namespace = tuple(map(_escaped, where.namespace))
    return LastFailure(errors, where.node, where.task and _escaped(where.task), namespace)


def _with_causes(error: BaseException) -> Iterator[BaseException]:
    """`error`, and then each exception that led to the one before. A group leads to its first."""
    seen: set[int] = set()
    current: BaseException | None = error
    while current is not None and id(current) not in seen:
        seen.add(id(current))
        yield current
        if isinstance(current, BaseExceptionGroup):
            current = current.exceptions[0]
        else:
            current = current.__cause__ if current.__suppress_context__ else current.__context__


def _storable(message: str) -> str:
    if len(message) > _MOST_CHARACTERS:
        half = _MOST_CHARACTERS // 2
        message = f"{message[:half]}...{message[-half:]}"
    return _escaped(message)


def _escaped(text: str) -> str:
    """MessagePack cannot hold a lone surrogate, which a file's name may have."""
    return text.encode(errors="backslashreplace").decode()
