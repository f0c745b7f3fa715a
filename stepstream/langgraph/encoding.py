"""Turns LangGraph's values into trees of pieces, and back. Its own serializer writes each leaf.

Containers are taken apart, so that only what is new in them is stored. A chat still has to be gone
through whole for each checkpoint, since a program may have changed any message in place. So a
message is recognised by its *imprint*, its fields as `marshal` writes them. That is exact about
types, and several times quicker than serializing it or making it anew.
"""

import marshal
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain, repeat
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from langchain_core import messages
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.types import Overwrite, Send
from msgspec import to_builtins

from stepstream.checkpoint.langgraph_log import Leaf, Value, branch, leaf

_MESSAGES = frozenset(
    {messages.AIMessage, messages.HumanMessage, messages.SystemMessage, messages.ToolMessage}
)
_NUMBERS = frozenset({int, float, bool, type(None)})
_NUMBERS_PER_BLOCK = 256
_CHARACTERS_PER_BLOCK = 4000
_SHORT_TEXT = 256
_FEW_KEYS = 16
_DEEPEST_DICT = 4
_MARSHAL_VERSION = 2
"""The last that writes a value the same way however many references there are to its parts."""
_MOST_BYTES = 64 * 1024 * 1024
_fields_of, _extra_of = attrgetter("__dict__"), attrgetter("__pydantic_extra__")


class _Template(NamedTuple):
    """What it takes to make a message just as the serializer has made it from some leaf."""

    cls: Any
    imprint: bytes
    fields_set: frozenset[str]


class MessageCache:
    """The messages that were lately written or read. It starts afresh when it is full."""

    def __init__(self) -> None:
        self.leaves: dict[tuple[type, bytes], Leaf] = {}
        """By each message's class and imprint."""
        self.templates: dict[bytes, _Template] = {}
        """By each leaf's id."""
        self._size = 0

    def add(self, message: Any, imprint: bytes, stored: Leaf, is_loaded: bool) -> None:
        """Note that `message` is written as `stored`, and if it `is_loaded`, was read from it."""
        if _may_have_buffers(imprint):
            return
        self._size += len(imprint) + len(stored.data)
        if self._size > _MOST_BYTES:
            self.leaves, self.templates, self._size = {}, {}, 0
        self.leaves[type(message), imprint] = stored
        if is_loaded:
            template = _Template(type(message), imprint, frozenset(message.model_fields_set))
            self.templates[stored.id] = template


_caches: WeakKeyDictionary[SerializerProtocol, MessageCache] = WeakKeyDictionary()


def cache_for(serde: SerializerProtocol) -> MessageCache:
    """The cache that the savers with this serializer share, since a run makes one for each task."""
    try:
        return _caches.get(serde) or _caches.setdefault(serde, MessageCache())
    except TypeError:  # it cannot be a key
        return MessageCache()


class Encoding:
    """Writes and reads values with `serde`."""

    def __init__(self, serde: SerializerProtocol, cache: MessageCache) -> None:
        self._serde, self._cache = serde, cache

    def tree_of(self, value: Any, depth: int = 0) -> Value:
        kind = type(value)
        if kind is list and value:
            if _NUMBERS.issuperset(map(type, value)):
                return self._in_blocks(value, _NUMBERS_PER_BLOCK)
            pairs = zip(self._known_messages(value), value, strict=False)
            return branch("list", [known or self._item(item, depth) for known, item in pairs])
        if kind is dict and depth < _DEEPEST_DICT and _is_worth_splitting(value):
            parts = chain.from_iterable(value.items())
            return branch("dict", [self.tree_of(part, depth + 1) for part in parts])
        if kind is str:
            return self._in_blocks(value, _CHARACTERS_PER_BLOCK)
        if kind is Send:  # whose argument is often the whole state
            fields = (value.node, value.arg, value.timeout)
            return branch("send", [self.tree_of(field, depth + 1) for field in fields])
        if kind is Overwrite:  # in which a graph that is a node is given our state
            return branch("overwrite", [self.tree_of(value.value, depth + 1)])
        return self._leaf(value)

    def _known_messages(self, items: list[Any]) -> Iterable[Leaf | None]:
        """The leaf of each item that is a known message, all looked up at the speed of C."""
        kinds = list(map(type, items))
        if _MESSAGES.issuperset(kinds) and not any(map(_extra_of, items)):
            with suppress(ValueError):  # one has no imprint
                imprints = map(marshal.dumps, map(_fields_of, items), repeat(_MARSHAL_VERSION))
                return list(map(self._cache.leaves.get, zip(kinds, imprints, strict=True)))
        return repeat(None)

    def _item(self, item: Any, depth: int) -> Value:
        kind = type(item)
        if kind not in _MESSAGES:
            return self.tree_of(item, depth) if kind is Send else self._leaf(item)
        imprint = _imprint_of(item)
        known = self._cache.leaves.get((kind, imprint))
        if known is None:
            known = self._leaf(item)
            if imprint:
                self._cache.add(item, imprint, known, is_loaded=False)
        return known

    def _in_blocks(self, value: Any, size: int) -> Value:
        """Of a text or a list that grows, only the last block is stored again."""
        if len(value) <= size:
            return self._leaf(value)
        blocks = (value[start : start + size] for start in range(0, len(value), size))
        return branch("blocks", [self._leaf(block) for block in blocks])

    def _leaf(self, value: Any) -> Leaf:
        return leaf(*self._serde.dumps_typed(value))

    def value_of(self, tree: Value) -> Any:
        """A new value, which shares nothing with any other."""
        if isinstance(tree, Leaf):
            return self._from_leaf(tree)
        parts = list(map(self.value_of, tree.children))
        match tree.kind:
            case "dict":
                return dict(zip(parts[::2], parts[1::2], strict=True))
            case "send":
                return Send(parts[0], parts[1], timeout=parts[2])
            case "overwrite":
                return Overwrite(parts[0])
            case "blocks":
                return "".join(parts) if isinstance(parts[0], str) else list(chain(*parts))
        return parts

    def _from_leaf(self, stored: Leaf) -> Any:
        template = self._cache.templates.get(stored.id)
        if template is not None:
            return _message_from(template)
        value = self._serde.loads_typed((stored.type, stored.data))
        if type(value) in _MESSAGES and (imprint := _imprint_of(value)):
            self._cache.add(value, imprint, stored, is_loaded=True)
        return value


def _is_worth_splitting(mapping: dict[Any, Any]) -> bool:
    """Whether a dict is long, or has a value that may be large. Its keys have to be text."""
    if not all(type(key) is str for key in mapping):
        return False
    return len(mapping) > _FEW_KEYS or not all(
        type(item) in _NUMBERS or (type(item) is str and len(item) <= _SHORT_TEXT)
        for item in mapping.values()
    )


def _imprint_of(message: Any) -> bytes:
    """Empty for a message that holds anything but plain values in its declared fields."""
    try:
        return b"" if _extra_of(message) else marshal.dumps(message.__dict__, _MARSHAL_VERSION)
    except ValueError:
        return b""


def _may_have_buffers(imprint: bytes) -> bool:
    """`marshal` writes a numpy array as its bytes, so an imprint with bytes could be of either."""
    fields = marshal.loads(imprint)
    try:
        return bool(to_builtins(fields) != fields)
    except TypeError:
        return True


def _message_from(template: _Template) -> Any:
    message = template.cls.__new__(template.cls)
    message.__setstate__(
        {
            "__dict__": marshal.loads(template.imprint),
            "__pydantic_extra__": {},
            "__pydantic_fields_set__": set(template.fields_set),
            "__pydantic_private__": None,
        }
    )
    return message
