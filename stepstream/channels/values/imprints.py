"""Copies a model, and later tells whether the copy has changed, with one call to C for each.

An agent reads its whole chat in every round, and a message holds half a dozen small containers that
would each take calls in Python. So when a guarded model is first copied, what it holds is written
down with `marshal`, which tells 1 from True and a list from a tuple. That is its *imprint*. It
lives as long as the model, and is never stored or read from anywhere else.
"""

from marshal import dumps, loads
from typing import Any

from stepstream.channels.values.frozen import FOREIGN, OPAQUE, UNGUARDED
from stepstream.channels.values.shapes import shape_of
from stepstream.channels.values.traits import height

_VERSION = 2
"""The last that writes a value the same way however many references there are to its parts."""
_LONGEST = 4096
"""An imprint has the model's text, which other ways of copying share and do not read."""
_MOST_FLAT = 32
"""More models than this are quicker to copy by columns, if their containers hold only atoms."""
_NONE = b""


def imprints_suit(count: int, traits: int) -> bool:
    """Whether to copy so many models, with these traits, by their imprints."""
    if traits & (FOREIGN | OPAQUE | UNGUARDED):  # `marshal` would take a numpy scalar for its bytes
        return False
    return count <= _MOST_FLAT or height(traits) > 2


def take_imprint(original: Any, copy: Any) -> None:
    """Give `original` its imprint if it can have one, from a `copy` that nobody has seen yet."""
    attributes = original.__dict__
    if hasattr(attributes, "imprint"):
        return
    imprint = _imprint_of(copy, original)
    # Traits do not tell of a dict's keys, and one that is a numpy scalar would come back as bytes.
    is_usable = 0 < len(imprint) <= _LONGEST and loads(imprint) == tuple(copy.__dict__.values())
    attributes.imprint = imprint if is_usable else _NONE


def _imprint_of(copy: Any, original: Any) -> bytes:
    """The values of the copy's attributes. Their names, and all else, must be the original's."""
    shape: Any = shape_of(type(original))
    has_same_names = [*copy.__dict__] == [*original.__dict__]
    if not (has_same_names and shape.differ_only_in_attributes(copy, original)):
        return _NONE
    try:
        return dumps(tuple(copy.__dict__.values()), _VERSION)
    except ValueError:  # it holds a model, or itself
        return _NONE


def from_imprint(original: Any) -> Any:
    """A plain, deep copy of `original`, or None if that has no imprint."""
    attributes = original.__dict__
    imprint = getattr(attributes, "imprint", _NONE)
    if not imprint:
        return None
    shape: Any = shape_of(type(original))
    return shape.with_attributes(original, dict(zip(attributes, loads(imprint), strict=True)))


def matches_imprint(copy: Any, original: Any) -> bool:
    """Whether `copy` surely is as it was made. False if `original` has no imprint."""
    imprint = getattr(original.__dict__, "imprint", _NONE)
    return bool(imprint) and type(copy) is type(original) and _imprint_of(copy, original) == imprint
