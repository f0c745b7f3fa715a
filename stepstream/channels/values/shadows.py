"""Compares a frozen container with its `shadow`, the plain copy that it keeps of itself.

Code in C can write straight into a list or a dict: `heapq` does, and so does `eval` with the dict
that it is given for its globals. Nothing can stop that, so it is found afterwards, and undone.
"""

from operator import attrgetter
from typing import Any

from stepstream.channels.values.frozen import InPlaceError

shadow_of = attrgetter("shadow")


class TamperedError(InPlaceError):
    """A frozen container was found to have changed. Nothing says which task changed it."""


def tampered(where: str) -> TamperedError:
    """The error for a change that was found, and undone, in the place that `where` names."""
    return TamperedError(
        f"A list, dict or set in {where} was changed in place, by code such as heapq that gets "
        "past its methods. The change has been undone. Give that code a copy, such as "
        "list(value), and return the copy in the update."
    )


def check_intact(container: Any) -> None:
    """Raise if a frozen container itself, not counting what is inside its items, has changed."""
    if not are_equal(container, container.shadow):
        restore(container)
        raise tampered("the state")


def are_equal(ours: Any, shadows: Any) -> bool:
    """Items that are the same object are not compared, so this runs their code only on a change."""
    try:
        return bool(ours == shadows)
    except Exception:
        return False


def restore(container: Any) -> None:
    """Make a frozen container what its shadow says that it was."""
    shadow = container.shadow
    plain = type(shadow)
    plain.clear(container)
    (list.extend if plain is list else plain.update)(container, shadow)
