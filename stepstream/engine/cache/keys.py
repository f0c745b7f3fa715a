"""The digest by which a cached result is found. It is the same in every process.

Unlike `checkpoint/format/fingerprint.py`, this passes over nothing that a node could act on, such
as the order of a dict or a message's id. Only the members of a set are put in order.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import Any

from msgspec import Raw, msgpack

from stepstream.channels.values.freezing import freeze, too_large
from stepstream.checkpoint.format.codec import TAG, Packer, Unstorable
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.errors import GraphError

_encode = msgpack.Encoder().encode
_SETS = ("set", "frozenset")
_SET_TAGS = [_encode(TAG) + _encode(name) for name in _SETS]

CIRCUMSTANCES: dict[str, Callable[[Attempt], Any]] = {
    "attempt": lambda attempt: attempt.number,
    "namespace": lambda attempt: [*attempt.frame.namespace, attempt.task.label],
    "state": lambda attempt: attempt.task.takes_state or dict(attempt.frame.progress.at.values),
    "step": lambda attempt: attempt.step,
    "steps_left": lambda attempt: attempt.frame.plan.max_steps - attempt.frame.steps_taken,
    "task_id": lambda attempt: attempt.id,
}
"""What a task may read of where it runs, by its name in `TaskHandle.reads`.

Few nodes do, so these are no part of the key. A result holds only while those that its task has
read are the same. A subgraph's tasks read their own, which follow from these and the input.
"""


def circumstances(attempt: Attempt, reads: frozenset[str], packer: Packer) -> bytes | None:
    """The digest of those `CIRCUMSTANCES` that are in `reads`, or None if one cannot be stored."""
    values = [read(attempt) for name, read in CIRCUMSTANCES.items() if name in reads]
    try:
        return digest(b"", values, packer, attempt.task.node.who) if values else b""
    except GraphError:
        return None


def input_of(attempt: Attempt) -> list[Any]:
    """The values on which a task's result may depend."""
    task, frame = attempt.task, attempt.frame
    values, subgraph = frame.progress.at.values, task.node.subgraph
    sent = [] if task.takes_state else [task.arg]
    if subgraph is not None:
        return [{name: values[name] for name in subgraph.schema.fields if name in values}, sent]
    # A node may return the state object that it was sent, and its update is then what differs.
    schema = frame.plan.schema
    needs_state = task.takes_state or (not schema.is_dict and isinstance(task.arg, schema.cls))
    return [dict(values) if needs_state else None, sent]


def digest(code: bytes, value: Any, packer: Packer, who: str) -> bytes:
    """The key for a node's `code` and a `value` that stands for all else."""
    try:
        packed = packer.pack(value)
    except (Unstorable, RecursionError) as error:
        fault = error if isinstance(error, Unstorable) else f"it {too_large(error)}"
        raise GraphError(
            f"{who} has a cache, and its input or key cannot be stored: {fault}. "
            "Or leave that value out, with Cache(key=lambda state: ...)."
        ) from None
    encoded = _encode(packed)
    if any(tag in encoded for tag in _SET_TAGS):
        encoded = _encode(_with_sorted_sets(packed))
    return sha256(code + encoded).digest()


def frozen_key(value: Any, who: str) -> Any:
    """What a key function has returned, in the form that a packer takes."""
    if value is None:
        raise GraphError(
            f"{who} has a cache whose key returned None. Return what tells inputs apart."
        )
    return freeze(value)


def _with_sorted_sets(packed: Any) -> Any:
    if type(packed) is list:
        return list(map(_with_sorted_sets, packed))
    if type(packed) is not dict:
        return packed
    parts = {key: _with_sorted_sets(item) for key, item in packed.items()}
    if parts.get(TAG) in _SETS:
        parts["v"] = list(map(Raw, sorted(map(_encode, parts["v"]))))
    return parts
