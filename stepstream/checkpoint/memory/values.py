"""A value's stored bytes, and the text that stands for it in a search by meaning.

An item's body is a msgpack array: a copy of its numbers for filters, the packed value, and the text
that its writer gave, or null.
"""

import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec import DecodeError, Raw, msgpack

from stepstream.channels.types.shape import Shape
from stepstream.channels.values.freezing import freeze, too_large
from stepstream.checkpoint.format.codec import TAG, Packer, Unpacker, Unstorable, bare_name
from stepstream.checkpoint.format.stored_names import stored_name
from stepstream.checkpoint.memory.addresses import Address
from stepstream.checkpoint.memory.numbers import numbers_in
from stepstream.control import Codec
from stepstream.errors import GraphError, StoreError, UpdateError

_EXTRA_FIELDS = "$extra"
"""Where a packed model has the fields that its class does not declare."""
_SPECIAL_DICTS = ("dict", "Counter", "OrderedDict", "defaultdict")
_decode = msgpack.Decoder(tuple[Raw, Any, str | None]).decode
_classes_put: WeakValueDictionary[str, type] = WeakValueDictionary()
"""By their stored names, the classes that this process has put, even those made in a function."""


class ValuePacker(Packer):
    """Packs any model, and finds its class again among those that the process has loaded.

    Memory has no schema to list its classes, as a state has. A name still imports nothing, and
    stands only for a class that could have been stored: a model, an enum, or a kind of scalar.
    """

    def with_types(self, types: Iterable[type | Codec[Any]]) -> "ValuePacker":
        """A packer that also knows `types`."""
        return ValuePacker([*self.types, *types], open_ended=True)

    def view(self, value: Any) -> list[Any] | dict[str, Any] | None:
        """Unlike a log, memory keeps the fields that have their default, for filters to see."""
        view = super().view(value)
        if type(view) is dict and TAG in view:
            _, how = self._entries.get(type(value), ("", None))
            if isinstance(how, Shape) and how.omitted:
                return view | {k: v for k, v in how.omitted.items() if k not in view}
        return view

    def _learn(self, kind: type) -> bool:
        name = stored_name(kind)
        earlier = self._by_name.pop(name, None)  # as when a notebook has defined the class again
        if isinstance(earlier, Shape):
            self._entries.pop(earlier.cls, None)
        is_storable = super()._learn(kind)
        if is_storable:
            _classes_put[name] = kind
        return is_storable

    def lookup(self, name: str) -> Codec[Any] | Shape:
        if name not in self._by_name:
            loaded = _classes_put.get(name) or _loaded_class(name)
            if loaded is not None:
                super()._learn(loaded)
        try:
            return super().lookup(name)
        except Unstorable:
            raise Unstorable(
                f"it holds a {bare_name(name)}, and this process has no one class for {name}. "
                "Import its module. If it has moved, or needs a Codec, list it in "
                "compile(types=[...]) or memory.with_types([...])"
            ) from None

    def encode(self, value: Any, text: object, address: Address) -> bytes:
        """The body for a value. Raises `UpdateError` if it cannot be stored."""
        if text is not None and not isinstance(text, str):
            raise GraphError(f"text must be the text to embed, not {type(text).__name__}.")
        try:
            packed = self.pack(freeze(value))
            numbers = numbers_in(self.fields_of(packed))
            return msgpack.encode((numbers, packed, text and _printable(text)))
        except RecursionError as error:
            raise UpdateError(f"The value for {address.describe()} {too_large(error)}.") from None
        except Unstorable as error:
            raise UpdateError(
                f"The value for {address.describe()} cannot be stored: "
                f"{self.explain(error, value)}, or in memory.with_types."
            ) from error.__cause__

    def rebuild(self, packed: Any, address: Address) -> Any:
        """A new copy of a stored value. Raises `StoreError` if its class is unknown or unfit."""
        try:
            return Unpacker(self).unpack(packed)
        except Unstorable as error:
            raise StoreError(f"The item {address.describe()} cannot be read: {error}.") from error

    def rebuild_leniently(self, packed: Any) -> Any:
        """Like `rebuild`, but what has no class here stays packed."""
        return Unpacker(self, lenient=True).unpack(packed)

    def fields_of(self, packed: Any) -> dict[str, Any]:
        """The packed fields of a packed model or dict, by name. Anything else has none."""
        if type(packed) is not dict:
            return {}
        if TAG not in packed:
            return packed
        if packed[TAG] in _SPECIAL_DICTS:
            entries = self.rebuild_leniently(packed).items()
            return {key: self.pack(value) for key, value in entries if type(key) is str}
        return self.fields_of(packed.get(_EXTRA_FIELDS)) | packed


@cache
def default_packer() -> ValuePacker:
    """The packer for memory that is used outside any graph."""
    return ValuePacker(open_ended=True)


_for_graphs: WeakKeyDictionary[Packer, ValuePacker] = WeakKeyDictionary()


def packer_like(packer: Packer) -> ValuePacker:
    """The packer for memory that has the classes and codecs of a graph's `packer`."""
    if packer not in _for_graphs:
        _for_graphs[packer] = default_packer().with_types(packer.types)
    return _for_graphs[packer]


def _loaded_class(name: str) -> type | None:
    """The class with this stored name, if its module has been imported. This runs no code."""
    parts = name.split(".")
    for split in range(len(parts) - 1, 0, -1):
        found: object = sys.modules.get(".".join(parts[:split]))
        for attribute in parts[split:]:
            found = getattr(found, "__dict__", {}).get(attribute)
        if isinstance(found, type) and stored_name(found) == name:
            return found
    return None


def split_body(body: bytes, address: Address) -> tuple[Any, str | None]:
    """An item's packed value, and the text that its writer gave."""
    try:
        return _decode(body)[1:]
    except (DecodeError, TypeError):
        raise StoreError(
            f"The item {address.describe()} is damaged. Put it again, or delete it."
        ) from None


def text_of(packed: Any, text: str | None) -> str:
    """What to embed for an item. It is empty if the item is not to be found by meaning."""
    return ("\n".join(_lines(packed, "")) if text is None else text).strip()


def _lines(packed: Any, field: str) -> Iterator[str]:
    """A line for each text in a value, and for each number that has a field's name."""
    if type(packed) is dict:
        for name, part in packed.items():
            if name == _EXTRA_FIELDS or (name == "v" and TAG in packed):
                yield from _lines(part, field)
            elif not name.startswith(TAG):  # those are its class and its private attributes
                yield from _lines(part, name)
    elif type(packed) is list:
        for part in packed:
            if type(part) in (str, dict, list):  # a row of numbers would drown out the words
                yield from _lines(part, field)
    elif packed is not None and packed != "" and type(packed) is not bytes:
        if field:
            yield f"{field}: {packed}"
        elif type(packed) is str:
            yield packed


def _printable(text: str) -> str:
    """`text`, less the lone surrogates that neither msgpack nor a tokenizer takes."""
    return text.encode(errors="replace").decode()
