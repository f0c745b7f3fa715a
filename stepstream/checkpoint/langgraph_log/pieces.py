"""The pieces that a thread has stored, and how a new value is written in terms of them."""

from bisect import bisect_left
from collections.abc import Callable, Iterable
from struct import iter_unpack
from typing import NamedTuple

from stepstream.checkpoint.langgraph_log.entries import StoredBranch, StoredLeaf
from stepstream.checkpoint.langgraph_log.values import ID_BYTES, Branch, Leaf, Value, leaf

Stored = StoredLeaf | StoredBranch

_LARGE_BYTES = 4096
"""A larger leaf is not kept in memory, so that a thread costs little more than its checkpoints."""
_MOST_BASES = 64
_SPARE_LINKS = 16


class _Location(NamedTuple):
    """Where a large leaf is: the position of its record, and its place among that one's pieces."""

    position: int
    place: int


class _Base(NamedTuple):
    """A branch that a new one can be written as a change of. `links` is its chain's length."""

    id: bytes
    ids: bytes
    links: int


class Pieces:
    """Raises `KeyError` for a value with a piece that it has not been given."""

    def __init__(self) -> None:
        self._known: dict[bytes, Leaf | StoredBranch | _Location] = {}
        self._bases: dict[tuple[str, bytes], _Base] = {}
        """The branches that were last read or written, by their kind and first child."""
        self.size = 0
        """About how many bytes it holds."""

    def add(self, position: int, pieces: Iterable[Stored]) -> None:
        """Take in the pieces of the record at `position`."""
        for place, piece in enumerate(pieces):
            if isinstance(piece, StoredBranch):
                self._known.setdefault(piece.id, piece)  # a second could have itself for a base
                self.size += len(piece.added)
                continue
            made = leaf(piece.type, piece.data)
            is_large = len(made.data) > _LARGE_BYTES
            self._known[made.id] = _Location(position, place) if is_large else made
            self.size += 0 if is_large else len(made.data)

    def __len__(self) -> int:
        return len(self._known)

    def value(self, id: bytes, pieces_at: Callable[[int], list[Stored]]) -> Value:
        """The value with this id. `pieces_at` reads the pieces of the record at a position."""
        piece = self._known[id]
        if isinstance(piece, Leaf):
            return piece
        if isinstance(piece, _Location):
            stored = pieces_at(piece.position)[piece.place]
            assert isinstance(stored, StoredLeaf)
            return Leaf(id, stored.type, stored.data)
        ids = self._expand(piece)
        children = [
            found if type(found := self._known[child]) is Leaf else self.value(child, pieces_at)
            for (child,) in iter_unpack(f"{ID_BYTES}s", ids)
        ]
        return Branch(id, piece.kind, ids, children)

    def _expand(self, piece: StoredBranch) -> bytes:
        """The ids of a branch's children."""
        chain = [piece]
        while chain[-1].base:
            base = self._known[chain[-1].base]
            assert isinstance(base, StoredBranch)
            chain.append(base)
        ids = bytearray()
        for link in reversed(chain):
            ids[link.kept :] = link.added
        self._note_base(piece.kind, _Base(piece.id, bytes(ids), len(chain)))
        return bytes(ids)

    def missing(self, values: Iterable[Value]) -> list[Stored]:
        """What has to be stored for `values`. They count as known only once they are `add`ed."""
        return list(self.missing_by_id(values).values())

    def missing_by_id(self, values: Iterable[Value]) -> dict[bytes, Stored]:
        found: dict[bytes, Stored] = {}
        for value in values:
            self._gather(value, found)
        return found

    def _has(self, id: bytes) -> bool:
        return id in self._known

    def _gather(self, value: Value, found: dict[bytes, Stored]) -> None:
        if self._has(value.id) or value.id in found:
            return
        if isinstance(value, Leaf):
            found[value.id] = StoredLeaf(value.type, value.data)
            return
        base = self._bases.get((value.kind, value.ids[:ID_BYTES]))
        # A chain that is much longer than its list would cost more to follow than it saves.
        is_short = base is not None and base.links < 2 * len(value.children) + _SPARE_LINKS
        if base is None or not is_short or not (self._has(base.id) or base.id in found):
            base = _Base(b"", b"", 0)
        kept = _common_start(base.ids, value.ids)
        self._note_base(value.kind, _Base(value.id, value.ids, base.links + 1))
        found[value.id] = StoredBranch(value.id, value.kind, value.ids[kept:], base.id, kept)
        for child in value.children[kept // ID_BYTES :]:
            self._gather(child, found)

    def _note_base(self, kind: str, base: _Base) -> None:
        key = (kind, base.ids[:ID_BYTES])
        self._bases.pop(key, None)
        self._bases[key] = base
        if len(self._bases) > _MOST_BASES:  # a `PiecesAhead` may be here too, in another thread
            self._bases.pop(next(iter(self._bases.copy())), None)


class PiecesAhead(Pieces):
    """A log's pieces, and those that one writer has stored since, which it need not read back.

    It can be used outside the store's thread, since pieces are only ever added to `read`. It holds
    for as long as the thread cannot be pruned, and only tells what is missing.
    """

    def __init__(self, read: Pieces) -> None:
        super().__init__()
        self._read, self._bases = read, read._bases.copy()
        self._stored: set[bytes] = set()

    def note_stored(self, ids: Iterable[bytes]) -> None:
        self._stored.update(ids)

    def _has(self, id: bytes) -> bool:
        return id in self._stored or self._read._has(id)

    def _note_base(self, kind: str, base: _Base) -> None:
        super()._note_base(kind, base)
        self._read._note_base(kind, base)  # for the thread's next writer


def _common_start(old: bytes, new: bytes) -> int:
    """How many bytes the whole ids take with which both begin."""
    if new.startswith(old):
        return len(old)
    ends = range(ID_BYTES, min(len(old), len(new)) + 1, ID_BYTES)
    return ID_BYTES * bisect_left(ends, True, key=lambda end: old[:end] != new[:end])
