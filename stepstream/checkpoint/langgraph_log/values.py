"""A value as a tree of pieces, each known by a hash of its content.

LangGraph hands a saver whole values, which its programs may have changed in place. Only their
content can tell what is new. A piece is stored once for each thread, wherever it occurs: in a later
checkpoint, a task's writes, a subgraph or a `Send`.
"""

from hashlib import blake2b
from operator import attrgetter
from typing import Literal

from msgspec import Struct

ID_BYTES = 16

BranchKind = Literal["list", "dict", "blocks", "send", "overwrite"]
"""A dict's children are its keys and values in turn. Blocks are texts or lists, to be joined. Those
of a `Send` are its node, its argument and its timeout. An `Overwrite` has its value."""

_id_of = attrgetter("id")


class Leaf(Struct, frozen=True, gc=False):
    """A piece that LangGraph's serializer has written, as `data` in the format `type`."""

    id: bytes
    type: str
    data: bytes


class Branch(Struct, frozen=True):
    """A piece that is made of others. `ids` has their ids, one after the other."""

    id: bytes
    kind: BranchKind
    ids: bytes
    children: "list[Value]"


Value = Leaf | Branch


def leaf(type: str, data: bytes) -> Leaf:
    data = bytes(data)
    return Leaf(_hash(b"leaf", type, data), type, data)


def branch(kind: BranchKind, children: list[Value]) -> Branch:
    ids = b"".join(map(_id_of, children))
    return Branch(_hash(b"branch", kind, ids), kind, ids, children)


def _hash(sort: bytes, label: str, data: bytes) -> bytes:
    hasher = blake2b(label.encode() + b"\0", digest_size=ID_BYTES, person=sort)
    hasher.update(data)
    return hasher.digest()
