"""Hashes a packed value by its meaning, so that every process gets the same hash for it.

The stored bytes will not do, because equal values can be packed in several ways. A set's order
differs from one process to the next, a dict that was filled from a set follows it, and a message
gets a new id each time that the code which makes it runs.
"""

from contextlib import suppress
from hashlib import blake2b
from typing import Any

from msgspec import Raw, msgpack

from stepstream.channels.types.registry import cached_by_class, load_plugins
from stepstream.channels.values.shapes import pairs
from stepstream.checkpoint.format.codec import TAG, Packer, Unstorable, bare_name

_SETS = ("set", "frozenset")
_UNORDERED_MAPPINGS = ("dict", "defaultdict", "Counter")

_encode = msgpack.Encoder(order="sorted").encode
_ENCODED_TAG = _encode(TAG)


def fingerprint(packed: Any, packer: Packer) -> str:
    """Sixteen hex digits that stand for `packed`, whose classes `packer` knows."""
    encoded = _encode(packed)
    if _ENCODED_TAG in encoded:  # plain JSON, the usual case, needs no walk in Python
        encoded = _encode(_normal_form(packed, packer))
    return blake2b(encoded, digest_size=8).hexdigest()


def _normal_form(packed: Any, packer: Packer) -> Any:
    if type(packed) is list:
        return [_normal_form(item, packer) for item in packed]
    if type(packed) is not dict:
        return packed
    normal = {key: _normal_form(item, packer) for key, item in packed.items()}
    name = normal.get(TAG)
    if name in _SETS:
        normal["v"] = _sorted(normal["v"])
    elif name in _UNORDERED_MAPPINGS:
        normal["v"] = _sorted(pairs(normal["v"]))
    elif name is not None:
        normal[TAG] = bare_name(name)  # a script's classes move when it is imported instead
        for field in generated_fields(name, packer):
            normal.pop(field, None)
    return normal


def _sorted(items: Any) -> list[Raw]:
    return [Raw(encoded) for encoded in sorted(map(_encode, items))]


def generated_fields(name: str, packer: Packer) -> tuple[str, ...]:
    """The fields that are made up afresh for each instance of the class stored as `name`."""
    with suppress(Unstorable):
        cls = packer.lookup(name).cls
        return _generated_in(cls)
    return ()


@cached_by_class
def _generated_in(cls: type) -> tuple[str, ...]:
    return tuple(field for plugin in load_plugins() for field in plugin.generated_fields(cls))
