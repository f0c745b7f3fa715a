"""How parts are kept in a journal.

Most are kept as their JSON. A `values` part is kept as its difference from an earlier one, and the
first of a run on a large thread as the id of its checkpoint, so a journal grows with what changed.
"""

from collections import OrderedDict, deque
from typing import Any

from msgspec import UNSET, Raw, Struct, json, msgpack
from msgspec.structs import replace

from stepstream import ValuesPart, to_json
from stepstream.channels import NOTHING, fields_in_json, without_copies
from stepstream.checkpoint import Differ, Op, Packer, Put, Same, evaluate, is_clean

_REMEMBERED_NAMESPACES = 512
_BYTES_PER_VALUE = 32


class Event(Struct, frozen=True, gc=False):
    """One part of a run, as JSON.

    Attributes:
        seq: Its place among the run's parts, counting from 0. It may skip after a crash.
        type: The kind of part, such as `"updates"`.
        json: The whole part, in UTF-8.
    """

    seq: int
    type: str
    json: bytes


class _JournalEntry(Struct, array_like=True, gc=False, tag_field="entry"):
    pass


class Whole(_JournalEntry, tag=0):
    """A part as its JSON."""

    type: str
    json: bytes


class Changed(_JournalEntry, tag=1):
    """A values part less its data, and the op, as JSON, that makes that from the one at `base`."""

    shell: bytes
    namespace: bytes
    base: bytes | None
    op: bytes


class AtCheckpoint(_JournalEntry, tag=2):
    """The root's values part without its data, which is the thread's state at `position`."""

    shell: bytes
    position: int


class Settled(_JournalEntry, tag=3):
    """Not a part: the result of this task is stored, so its messages stand."""

    task: bytes


class Reserved(_JournalEntry, tag=4):
    """Not a part: until the next group, chunks with a `seq` below this may be sent unstored."""

    upto: int


JournalEntry = Whole | Changed | AtCheckpoint | Settled | Reserved

encode_entries = msgpack.Encoder().encode
decode_entries = msgpack.Decoder(list[JournalEntry]).decode
_decode_op = json.Decoder(Op).decode
ROOT = to_json(())


def size_of(entry: JournalEntry) -> int:
    """The bytes of an entry that can be many."""
    if isinstance(entry, Whole):
        return len(entry.json)
    return len(entry.op) if isinstance(entry, Changed) else 0


class _Latest(OrderedDict[bytes, Any]):
    """The latest state in each namespace. Writer and reader forget the same ones."""

    def remember(self, namespace: bytes, state: Any) -> None:
        self[namespace] = state
        self.move_to_end(namespace)
        if ROOT in self:
            self.move_to_end(ROOT)
        if len(self) > _REMEMBERED_NAMESPACES:
            self.popitem(last=False)


class _JsonPacker(Packer):
    """Lets `Differ` work on values as they look in JSON."""

    def view(self, value: Any) -> list[Any] | dict[str, Any] | None:
        value = without_copies(value)
        if isinstance(value, tuple) and type(value) is not tuple:
            return None  # a named tuple's fields may have serializers
        if isinstance(value, list | tuple | deque):
            return value if isinstance(value, list) else list(value)
        if isinstance(value, dict):
            entries = fields_in_json(value) or value  # and so may those of a TypedDict state
            if set(map(type, entries)) <= {str} and is_clean("".join(entries)):
                return entries
            keys = _keys_in_json(dict.fromkeys(entries))
            # A compound key may hold a set, and so be spelt otherwise once loaded from a store.
            if len(keys) < len(entries) or any(key.startswith(("[", "{")) for key in keys):
                return None
            return dict(zip(keys, entries.values(), strict=True))
        config, fields = getattr(value, "__struct_config__", None), fields_in_json(value)
        if fields is None or (config and config.array_like):
            return None
        if (config and config.omit_defaults) or any(item is UNSET for item in fields.values()):
            return {key: fields[key] for key in _keys_in_json(value)}
        return fields

    def pack(self, value: Any) -> Any:
        return Raw(to_json(value))


def _keys_in_json(value: Any) -> list[str]:
    return list(json.decode(to_json(value), type=dict[str, Raw]))


class _JsonDelta(Differ):
    __slots__ = ()

    def _leaf(self, old: Any, new: Any) -> Op:
        packed = self._packer.pack(new)
        is_copy = old is not NOTHING and old is not new and self._packer.pack(old) == packed
        return Same() if is_copy else Put(packed)

    def _text(self, old: Any, new: Any) -> Op:
        return super()._text(old, new) if isinstance(new, str) else self._leaf(old, new)


class ValuesWriter:
    """Turns one run's values parts into entries, each as its difference from an earlier one."""

    def __init__(self) -> None:
        self._latest = _Latest()

    def entry(self, part: ValuesPart[Any], checkpoint: int | None) -> JournalEntry:
        """The entry for `part`. The root's first only names `checkpoint`, if there is one."""
        shell, namespace = to_json(replace(part, data=None)), to_json(part.namespace)
        base = next((key for key in (namespace, ROOT) if key in self._latest), None)
        old = NOTHING if base is None else self._latest[base]
        self._latest.remember(namespace, part.data)
        if base is None and checkpoint is not None and not part.namespace:
            return AtCheckpoint(shell, checkpoint)
        return Changed(shell, namespace, base, to_json(_JsonDelta(_PACKER).between(old, part.data)))


_PACKER = _JsonPacker()


class ValuesReader:
    """Rebuilds the states of values parts, each from the one before."""

    def __init__(self) -> None:
        self._latest = _Latest()
        self._sizes = _Latest()
        self.size = 0
        """About how much memory the states that it remembers take."""

    def state_of(self, entry: Changed) -> Any:
        """The entry's state. This changes nothing: `remember` it before reading the next."""
        old = None if entry.base is None else self._latest[entry.base]
        return evaluate(_decode_op(entry.op), old, {})

    def remember(self, namespace: bytes, state: Any, added: int, whole: int | None) -> None:
        """`added` is the size of what is new in the state, and `whole` that of all, if known."""
        self._latest.remember(namespace, state)
        size = self._sizes.get(namespace, 0) + added
        self._sizes.remember(namespace, size if whole is None else min(size, whole))
        self.size = sum(self._sizes.values())


def parsed_size(text: bytes) -> int:
    """About how much memory JSON takes once parsed, where each value is an object of its own."""
    return len(text) + _BYTES_PER_VALUE * (text.count(b",") + text.count(b"[") + text.count(b"{"))


def with_data(shell: bytes, state: Any) -> bytes:
    """The JSON of a values part, from that of the part without its data and from its state."""
    return shell.replace(b'"data":null', b'"data":' + json.encode(state), 1)
