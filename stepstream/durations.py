"""Lengths of time: as text, for the command line and HTTP, and as arguments in Python."""

from contextlib import suppress
from datetime import timedelta

from stepstream.errors import GraphError

_LONGEST_TEXT = 64


def parse_duration(text: str) -> timedelta:
    """Read a length of time, such as `"30d"`, `"12h"` or `"1h30m"`.

    Args:
        text: Numbers, each followed by its unit: `ms`, `s`, `m` (minutes), `h`, `d` or `w`.

    Returns:
        The length, which is more than zero.

    Raises:
        GraphError: If `text` is no such length. A bare number is refused, since it has no unit.
    """
    import durationpy

    if isinstance(text, str) and len(text) <= _LONGEST_TEXT:
        with suppress(durationpy.DurationError):
            duration: timedelta = durationpy.from_str(text)
            if duration > timedelta():
                return duration
    raise GraphError(
        f"{text!r:.{_LONGEST_TEXT}} is not a duration. Write a number above zero and a unit "
        "(s, m, h, d or w), such as 30d, 12h or 1h30m."
    )


def check_duration(duration: object, name: str) -> float:
    """Check an argument that takes a length of time.

    Args:
        duration: What the caller gave.
        name: The argument's name, for the error.

    Returns:
        Its seconds.

    Raises:
        GraphError: If it is not a `timedelta` above zero.
    """
    if not isinstance(duration, timedelta) or duration <= timedelta():
        raise GraphError(
            f"{name} must be a timedelta above zero, such as timedelta(days=30), "
            f"not {duration!r:.{_LONGEST_TEXT}}."
        )
    return duration.total_seconds()
