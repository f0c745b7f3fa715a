"""Works out which item of a list or dict a client has sent back, when it may have moved or changed.

A wrong guess would give one item another's password, so an item that could be either of two is
left without a counterpart.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec

from stepstream.channels.types.to_json import FOR_CLIENTS


def _number(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


_parse = msgspec.json.Decoder(float_hook=_number).decode
_write_sorted = msgspec.json.Encoder(order="sorted").encode


def canonical(data: Any) -> bytes:
    """Text that is equal for equal JSON, whatever a client did to the order of keys or to 1.0."""
    return _write_sorted(_parse(FOR_CLIENTS.write(data)))


def pair_items(sent: Mapping[Any, Any], shown: Mapping[Any, Any]) -> dict[Any, Any]:
    """For each place in `sent`, the place in `shown` of the item that it is or was made from.

    Both have parsed JSON by place, which is an index or a key.
    """
    pairs = _pair_unchanged(sent, shown)
    taken = set(pairs.values())
    edited = {place: item for place, item in sent.items() if place not in pairs}
    if edited and len(taken) < len(shown):
        pairs |= _pair_edited(edited, shown, taken)
    # Nothing has moved if one item is left on each side, in the same place.
    left_sent, left_shown = sent.keys() - pairs.keys(), shown.keys() - pairs.values()
    if len(left_sent) == 1 and left_sent == left_shown and len(sent) == len(shown):
        pairs |= {place: place for place in left_sent}
    return pairs


def _places_by_json(items: Mapping[Any, Any]) -> dict[bytes, list[Any]]:
    places = defaultdict(list)
    for place, item in items.items():
        places[canonical(item)].append(place)
    return places


def _pair_unchanged(sent: Mapping[Any, Any], shown: Mapping[Any, Any]) -> dict[Any, Any]:
    pairs: dict[Any, Any] = {}
    shown_places = _places_by_json(shown)
    for text, places in _places_by_json(sent).items():
        originals = shown_places.get(text, [])
        if len(places) == len(originals):
            pairs.update(zip(places, originals, strict=True))
        elif len(sent) == len(shown) or len(places) > len(originals):
            # Of several that look alike, some were replaced or added. The others are in place.
            pairs.update({place: place for place in set(places).intersection(originals)})
    return pairs


def _pair_edited(
    edited: Mapping[Any, Any], shown: Mapping[Any, Any], taken: set[Any]
) -> dict[Any, Any]:
    """An object is known by the entries, such as an id, that only one of those shown has."""
    owners = defaultdict(list)
    for place, item in shown.items():
        for entry in _entries(item):
            owners[entry].append(place)
    claims = defaultdict(list)
    for place, item in edited.items():
        found = {owners[e][0] for e in _entries(item) if len(owners.get(e, ())) == 1} - taken
        if len(found) == 1:
            claims[found.pop()].append(place)
    return {places[0]: original for original, places in claims.items() if len(places) == 1}


def _entries(item: Any) -> list[tuple[Any, bytes]]:
    entries = item.items() if isinstance(item, dict) else ()
    entries_or_places = enumerate(item) if isinstance(item, list) else entries
    return [(key, canonical(part)) for key, part in entries_or_places]
