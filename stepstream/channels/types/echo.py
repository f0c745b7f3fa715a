"""Finds the parts of a held value that have come back unchanged in a client's JSON.

JSON does not show all of a value. A secret is masked, a serializer may shorten a field, and a field
may be left out. A client that edits what it was shown sends those parts back as it saw them.
"""

from collections import deque
from collections.abc import Container, Iterator, Mapping
from typing import Any

from msgspec import Struct

from stepstream.channels.types.hints import has_fields
from stepstream.channels.types.layout import is_array_like, keys_of, tag_of
from stepstream.channels.types.pairing import canonical, pair_items
from stepstream.channels.types.registry import plugin_of
from stepstream.channels.types.to_json import FOR_CLIENTS, UNMASKED, has_only_codec
from stepstream.channels.values.comparing import same
from stepstream.channels.values.shapes import shape_of


class Echo(Struct):
    """A part of the client's JSON, and the part of the held value that it was made from.

    Attributes:
        sent: The JSON.
        held: The part of the held value.
        is_unchanged: Whether `sent` is just what was shown for `held`.
        is_masked: Whether `sent`, or a part of it, stands for more than it shows.
        parts: The echoes among its entries or items, by their key or index in `sent`.
        is_edit: For a model or an array, whether this is the held one again rather than a new one.
    """

    sent: Any
    held: Any
    is_unchanged: bool
    is_masked: bool
    parts: dict[Any, "Echo"] = {}
    is_edit: bool = False

    @property
    def is_secret(self) -> bool:
        """Whether the held part is masked by its own type, and so is wherever it is put."""
        return canonical(FOR_CLIENTS.parsed(self.held)) == canonical(self.sent)

    @property
    def places(self) -> list[Any]:
        """The keys or indexes in `sent`, and then the keys of the parts that it lacks."""
        is_dict = isinstance(self.sent, dict)
        return list(self.sent | self.parts if is_dict else range(len(self.sent)))

    def masks(self) -> Iterator["Echo"]:
        """The smallest parts that are masked."""
        if self.is_masked and not self.parts:
            yield self
        for part in self.parts.values():
            yield from part.masks()

    def computed(self) -> Iterator[Any]:
        """The JSON of the computed fields of the models in it."""
        if isinstance(self.sent, dict) and is_object(self.held):
            yield from map(self.sent.get, keys_of(type(self.held)).computed)
        for part in self.parts.values():
            yield from part.computed()

    def unmasked(self, only_secrets: bool) -> Any:
        """The client's JSON, with that of the real values in place of the masks."""
        if not self.is_masked:
            return self.sent
        if not self.parts:
            return UNMASKED.parsed(self.held) if self.is_secret or not only_secrets else self.sent
        data = self.sent.copy()
        for place, part in self.parts.items():
            is_sent = isinstance(data, list) or place in data
            data[place] = part.unmasked(only_secrets and is_sent)
        return data


def find_echo(
    sent: Any, shown: Any, held: Any, classes: Container[type] | None, may_be_edit: bool = True
) -> Echo | None:
    """What of `held` has come back in `sent`. None if nothing has that its JSON does not tell.

    `shown` is the parsed JSON of `held`. With `classes`, only models of those are looked into.
    `may_be_edit` is false if `sent` is known to be a new value, which inherits no hidden field.
    """
    if same(held, shown):
        return None
    is_model = is_object(held)
    if is_model and classes is not None and type(held) not in classes:
        return None
    is_unchanged = sent == shown and canonical(sent) == canonical(shown)
    if has_only_codec(type(held)):  # its JSON cannot be read, and so counts as a mask
        return Echo(sent, held, True, True) if is_unchanged else None
    held_parts = _parts_of(held, shown)
    if not held_parts or not isinstance(sent, type(shown)):
        if not is_unchanged:
            is_edit = is_plugins_value(held) and _has_same_form(sent, shown)
            return Echo(sent, held, False, False, is_edit=True) if is_edit else None
        return Echo(sent, held, True, canonical(UNMASKED.parsed(held)) != canonical(shown))
    parts = {}
    for place, original in _counterparts(sent, shown, is_model, is_unchanged).items():
        if original in held_parts:
            part = find_echo(
                sent[place], shown[original], held_parts[original], classes, may_be_edit
            )
            if part is not None:
                parts[place] = part
    is_edit = is_model and (is_unchanged or _is_edit(sent, shown, type(held)))
    if may_be_edit and is_edit:
        parts |= _required_but_hidden(sent, held)
    if may_be_edit and isinstance(shown, dict):
        parts |= _left_out(sent, shown, held)
    is_masked = any(part.is_masked for part in parts.values())
    return Echo(sent, held, is_unchanged, is_masked, parts, is_edit)


def is_object(value: Any) -> bool:
    """Whether `value` is a model whose JSON has its fields by key."""
    cls = type(value)
    return not isinstance(value, Mapping) and has_fields(cls) and not is_array_like(cls)


def is_plugins_value(value: Any) -> bool:
    """Whether `value` is one, such as an array, that has no fields and a shape from a plugin."""
    cls = type(value)
    return plugin_of(cls).owns(cls) and shape_of(cls) is not None and not has_fields(cls)


def _has_same_form(sent: Any, shown: Any) -> bool:
    """Whether both are arrays, or objects with the same keys."""
    if isinstance(shown, dict):
        return isinstance(sent, dict) and sent.keys() == shown.keys()
    return isinstance(shown, list) and isinstance(sent, list)


def _parts_of(held: Any, shown: Any) -> dict[Any, Any]:
    """The parts of `held` by their key or index in `shown`, as far as they can be told."""
    if isinstance(shown, dict) and is_object(held):
        keys = keys_of(type(held))
        names = {key: name for name, key in keys.written.items() if key in shown}
        others = shown.keys() - names.keys() - keys.computed - tag_of(type(held)).keys()
        whole = UNMASKED.parsed(held) if others else None
        names |= {key: key for key in others if isinstance(whole, dict) and key in whole}
        return {key: getattr(held, name) for key, name in names.items() if hasattr(held, name)}
    if isinstance(shown, dict) and isinstance(held, Mapping):
        written = FOR_CLIENTS.parsed(dict.fromkeys(held))
        return dict(zip(written, held.values(), strict=True)) if len(written) == len(held) else {}
    if isinstance(shown, list) and isinstance(held, list | tuple | deque | set | frozenset):
        items, natural = list(held), FOR_CLIENTS.parsed(held)
        if natural == shown:
            return dict(enumerate(items))
        # A serializer has masked the items, and may have sorted them or left some out.
        pairs = pair_items(dict(enumerate(shown)), dict(enumerate(natural)))
        if len(items) == len(shown) and all(place == own for place, own in pairs.items()):
            return dict(enumerate(items))
        return {place: items[own] for place, own in pairs.items()}
    return {}


def _counterparts(sent: Any, shown: Any, is_model: bool, is_unchanged: bool) -> dict[Any, Any]:
    """For each key or index in `sent`, the one in `shown` that it was made from."""
    if isinstance(sent, list):
        if is_unchanged:
            return {index: index for index in range(len(sent))}
        return pair_items(dict(enumerate(sent)), dict(enumerate(shown)))
    pairs = {key: key for key in sent if key in shown}
    if is_model or len(pairs) == len(sent):
        return pairs
    # An entry that has lost its key and one that is new may be the same, or may be strangers.
    # Only an object has enough in it to tell.
    added = {key: item for key, item in sent.items() if key not in shown and isinstance(item, dict)}
    gone = {key: item for key, item in shown.items() if key not in sent}
    renamed = pair_items(added, gone)
    return pairs | {new: old for new, old in renamed.items() if added[new] == gone[old]}


def _is_edit(sent: dict[str, Any], shown: dict[str, Any], cls: type) -> bool:
    """Whether all that was shown of a model has come back, and some of it unchanged."""
    keys = shown.keys() - (keys_of(cls).computed if has_fields(cls) else ())
    return keys <= sent.keys() and any(sent[key] == shown[key] for key in keys)


def _required_but_hidden(sent: dict[str, Any], held: Any) -> dict[str, Echo]:
    """The fields that JSON leaves out, and without which the model cannot be made again."""
    keys, shape = keys_of(type(held)), shape_of(type(held))
    given = {keys.read.get(key) for key in sent}
    return {
        name: Echo(None, getattr(held, name), True, True)
        for name, default in ((shape and shape.fields()) or {}).items()
        if default is None and name not in keys.written and name not in given
    }


def _left_out(sent: dict[str, Any], shown: dict[str, Any], held: Any) -> dict[str, Echo]:
    """The entries of an edited dict or plain model that an annotation keeps out of its JSON."""
    cls = type(held)
    if plugin_of(cls).owns(cls):  # its plugin keeps those
        return {}
    whole = UNMASKED.parsed(held) if is_object(held) else held
    if not (shown.keys() < whole.keys() and (sent == shown or _is_edit(sent, shown, cls))):
        return {}
    hidden = _parts_of(held, whole).items()
    return {key: Echo(None, part, True, True) for key, part in hidden if key not in sent}
