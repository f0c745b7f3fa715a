"""A task's outcome as the bytes that a cache keeps, and back."""

import os
from collections.abc import Iterator
from typing import Any

from msgspec import DecodeError, Struct, msgpack

from stepstream.checkpoint.format.bodies import TaskResult
from stepstream.checkpoint.format.codec import TAG, Packer
from stepstream.checkpoint.format.fingerprint import generated_fields
from stepstream.engine.cache.keys import circumstances
from stepstream.engine.durable.restore import Restorer
from stepstream.engine.durable.whole_results import pack_outcome
from stepstream.engine.graph.plan import Outcome
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.errors import ResumeError

_SHORTEST_RANDOM_ID = 16
_RENEWED_BYTES = 6


class _Entry(Struct, array_like=True):
    result: bytes
    made_up_ids: list[bytes]
    """The ids of the messages that the node made. A hit gives those messages new ones, as running
    the node would. Otherwise a reducer would take the second for an edit of the first."""
    reads: frozenset[str]
    """What the node read. A hit depends on that too, which a cached node above it must know."""
    circumstances: bytes
    """The digest of what it read of where it ran, such as `rt.steps_left`. Often empty."""


_decode_entry = msgpack.Decoder(_Entry).decode
_decode_result = msgpack.Decoder(TaskResult).decode


def encode(attempt: Attempt, outcome: Outcome, packer: Packer) -> bytes | None:
    """None if there would be no telling whether it holds for another task."""
    reads = attempt.reads
    holds_for = circumstances(attempt, reads, packer)
    if holds_for is None:
        return None
    result = msgpack.encode(pack_outcome(attempt, outcome, packer))
    ids = {found.encode() for found in _random_ids(msgpack.decode(result), packer)}
    if ids:  # one that the node was given names a message that it edits, and must stay
        given = [*attempt.frame.progress.at.values.values()]
        given += [] if attempt.task.takes_state else [attempt.task.arg]
        held = msgpack.encode(packer.pack(given))
        ids = {each for each in ids if each not in held}
    return msgpack.encode(_Entry(result, list(ids), reads, holds_for))


def decode(attempt: Attempt, body: bytes, packer: Packer) -> Outcome | None:
    """None if it is damaged, no longer fits the graph, or was made in other circumstances."""
    frame = attempt.frame
    try:
        entry = _decode_entry(body)
        if entry.circumstances and entry.circumstances != circumstances(
            attempt, entry.reads, packer
        ):
            return None
        encoded = entry.result
        for old in entry.made_up_ids:  # of the same length, so the encoding stays valid
            new = old[: -2 * _RENEWED_BYTES] + os.urandom(_RENEWED_BYTES).hex().encode()
            encoded = encoded.replace(old, new)
        result = _decode_result(encoded)
        plan = frame.above[0] if result.parent and frame.above else frame.plan
        outcome = Restorer("", packer).outcome(plan, result)
    except (DecodeError, TypeError, ResumeError):
        return None
    for source in entry.reads:
        attempt.note_read(source)
    return outcome


def _random_ids(packed: Any, packer: Packer) -> Iterator[str]:
    """The ids of the messages in a packed value, less those that are too short to be random."""
    if type(packed) is dict and TAG in packed and "id" in generated_fields(packed[TAG], packer):
        found = packed.get("id")
        if type(found) is str and found.isascii() and len(found) >= _SHORTEST_RANDOM_ID:
            yield found
    if type(packed) in (dict, list):
        for item in packed.values() if type(packed) is dict else packed:
            yield from _random_ids(item, packer)
