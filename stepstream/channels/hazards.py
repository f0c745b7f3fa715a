"""Recognises the two shapes of JSON on which code that is not ours takes quadratic time.

Neither occurs by accident, and both would run in C or Rust, where nothing can interrupt them.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

MOST_EQUAL_HASHES = 1000
MOST_PATH_BYTES = 250_000_000


def hashes_collide(members: Sequence[Hashable]) -> bool:
    """Whether too many different `members` share a hash, so that a set of them is slow to build.

    Python salts the hash of text, but anyone can list numbers that have the same one.
    """
    if len(members) <= MOST_EQUAL_HASHES:
        return False
    if len(members) - len(set(map(hash, members))) < MOST_EQUAL_HASHES:
        return False
    by_hash: defaultdict[int, set[Hashable]] = defaultdict(set)
    for member in members:
        alike = by_hash[hash(member)]
        alike.add(member)
        if len(alike) > MOST_EQUAL_HASHES:
            return True
    return False


def paths_are_too_long(data: Any) -> bool:
    """Whether the paths to all the values in parsed JSON add up to too much text.

    pydantic reports every wrong value, each with its own copy of the keys above it.
    """
    total, pending = 0, [(data, 0)]
    while pending and total <= MOST_PATH_BYTES:
        value, length = pending.pop()
        if isinstance(value, dict):
            total += length * len(value)
            pending += [(v, length + len(str(k))) for k, v in value.items() if _has_items(v)]
        elif isinstance(value, list):
            total += length * len(value)
            pending += [(item, length) for item in value if _has_items(item)]
    return total > MOST_PATH_BYTES


def _has_items(value: Any) -> bool:
    return bool(value) and isinstance(value, dict | list)
