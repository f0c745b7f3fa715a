"""A head as bytes, with its own checksum.

In a head, a thousand `Send`s or subgraphs may all hold one large value of the state. So values go
into a pool, each object once, and the head refers to them by their number there.
"""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from msgspec import msgpack
from msgspec.structs import replace

from stepstream.checkpoint.format.bodies import Target
from stepstream.checkpoint.format.head import Head, StoredGraph, value_of
from stepstream.checkpoint.format.ops import Op, Pick, Put, Take, evaluate

_CHECKSUM_BYTES = 8
_SEARCHED_DEPTH = 3
_SEARCHED_KEYS = 64

_decode = msgpack.Decoder(tuple[Head, list[Any]]).decode


def seal(head: Head) -> bytes:
    """The bytes of a snapshot of `head`. `unseal` reads them."""
    pool: list[Any] = []
    numbers: dict[int, int] = {}

    def number(value: Any) -> int:
        if id(value) not in numbers:
            numbers[id(value)] = len(pool)
            pool.append(value)
        return numbers[id(value)]

    def refer(value: Any, depth: int = 0) -> Op:
        is_small = type(value) is dict and len(value) <= _SEARCHED_KEYS
        if is_small and depth < _SEARCHED_DEPTH and id(value) not in numbers:
            return Pick({key: refer(item, depth + 1) for key, item in value.items()})
        return Take(number(value))

    root = _convert(head.root, number, lambda arg: refer(value_of(arg)))
    payload = msgpack.encode((replace(head, root=root), pool))
    return _checksum(payload) + payload


def unseal(snapshot: bytes) -> Head | None:
    """The head in `snapshot`, or None if that is damaged."""
    if not isinstance(snapshot, bytes):
        return None
    payload = memoryview(snapshot)[_CHECKSUM_BYTES:]
    if _checksum(payload) != snapshot[:_CHECKSUM_BYTES]:
        return None
    head, pool = _decode(payload)
    sources = dict(enumerate(pool))
    head.root = _convert(head.root, pool.__getitem__, lambda arg: Put(evaluate(arg, None, sources)))
    return head


def _checksum(payload: bytes | memoryview) -> bytes:
    return blake2b(payload, digest_size=_CHECKSUM_BYTES).digest()


def _convert(
    scope: StoredGraph, value: Callable[[Any], Any], arg: Callable[[Op], Op]
) -> StoredGraph:
    """`scope` with each value of its states and each argument of its Sends converted."""

    def targets(tasks: list[Target]) -> list[Target]:
        return [task if task.arg is None else replace(task, arg=arg(task.arg)) for task in tasks]

    return replace(
        scope,
        values={name: value(held) for name, held in scope.values.items()},
        inherited={name: value(held) for name, held in scope.inherited.items()},
        entered={name: value(held) for name, held in scope.entered.items()},
        tasks=targets(scope.tasks),
        deferred=targets(scope.deferred),
        results={i: replace(done, goto=targets(done.goto)) for i, done in scope.results.items()},
        children={
            task: {call: _convert(child, value, arg) for call, child in calls.items()}
            for task, calls in scope.children.items()
        },
    )
