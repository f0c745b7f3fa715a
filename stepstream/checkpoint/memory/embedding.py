"""Calls the user's `embed` function, and turns its vectors into the bytes that are stored.

A stored vector has length 1, or is all zeros, and is little-endian 32-bit floats. So the cosine
similarity of two is their dot product.
"""

import math
import struct
from collections.abc import Awaitable, Callable, Iterable
from inspect import isawaitable, iscoroutinefunction
from typing import Any

from stepstream.concurrency.offload import off_loop
from stepstream.errors import GraphError

Embed = Callable[[list[str]], Iterable[Iterable[float]] | Awaitable[Iterable[Iterable[float]]]]
"""A plain or async function that gives a vector for each of some texts."""

MAX_DIMENSIONS = 16_000  # the most that pgvector takes
_FLOAT_BYTES = 4


async def vectors_for(embed: Embed, texts: list[str]) -> list[bytes]:
    """The stored form of each text's vector. A plain `embed` runs in a worker thread."""
    made: Any = embed(texts) if iscoroutinefunction(embed) else await off_loop(embed, texts)
    if isawaitable(made):
        made = await made
    try:
        vectors = [_stored(vector) for vector in made]
    except (TypeError, ValueError, OverflowError) as error:
        raise _bad_vectors(str(error)) from None
    if len(vectors) != len(texts):
        raise _bad_vectors(f"it gave {len(vectors)} for {len(texts)} texts")
    if len(set(map(len, vectors))) > 1:
        raise _bad_vectors("they differ in size")
    return vectors


def _stored(vector: Iterable[float]) -> bytes:
    numbers = list(map(float, vector))
    if not 0 < len(numbers) <= MAX_DIMENSIONS:
        raise ValueError(f"one has {len(numbers)} numbers, and not 1 to {MAX_DIMENSIONS:,}")
    length = math.hypot(*numbers) or 1.0
    if not math.isfinite(length):
        raise ValueError("one has a number that is not finite")
    return struct.pack(f"<{len(numbers)}f", *[number / length for number in numbers])


def dimensions_of(vector: bytes) -> int:
    return len(vector) // _FLOAT_BYTES


def numbers_of(vector: bytes) -> list[float]:
    return list(struct.unpack(f"<{dimensions_of(vector)}f", vector))


def _bad_vectors(fault: str) -> GraphError:
    return GraphError(
        "embed takes a list of texts, and must give a vector of numbers for each, as in "
        f"[[0.1, 0.7], [0.4, 0.2]] for two: {fault}."
    )
