"""Guards the sets and dicts that are made from JSON against keys that were chosen to collide."""

from collections import defaultdict
from typing import Any

from stepstream.channels.types.misfit import Misfit

_SPARE_COMPARISONS = 500_000
_COMPARISONS_PER_KEY = 20


def check_hashes(keys: list[Any]) -> None:
    """Refuse keys of which a set or dict would take quadratic time to build, with no way to stop.

    Python salts the hash of text, but anyone can list numbers that have the same one.
    """
    if len(set(map(hash, keys))) == len(keys):
        return
    comparisons_left = _SPARE_COMPARISONS + _COMPARISONS_PER_KEY * len(keys)
    by_hash: defaultdict[int, set[Any]] = defaultdict(set)
    for key in keys:
        alike = by_hash[hash(key)]
        alike.add(key)
        comparisons_left -= len(alike)
        if comparisons_left < 0:
            raise Misfit(lambda: " has too many members with the same hash")
